"""Losses that make equilibria easier to reach."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from silva_solvers._checks import check_integer, check_number
from silva_solvers._scope import open_scope
from silva_solvers._state import Layout, Structure
from silva_solvers.gradients.jacobian import Jacobian
from silva_solvers.protocols import State, Transition
from silva_solvers.result import SolverResult


def jacobian_penalty(
    f: Transition[State], z: State, *, samples: int = 1, generator: torch.Generator | None = None
) -> Tensor:
    r"""An unbiased estimate of :math:`\|J\|_F^2 / n`, for the :math:`n` entries of the state.

    It averages :math:`\|J^T v\|^2 / n` over random sign vectors :math:`v` (Bai, Koltun and
    Kolter, 2021). The gradient reaches whatever ``f`` uses, and ``z`` unless it is detached.

    Args:
        f: The transition.
        z: The state at which :math:`J = \partial f / \partial z` is taken.
        samples: How many vectors to average over.
        generator: The source of the vectors, on the state's device.

    Returns:
        A scalar.
    """
    samples = check_integer("samples", samples, 1)
    layout = Layout(Structure(z), 0, None, None)
    differentiable = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        # A copy of its own: J must not count other routes by which f's inputs depend on z.
        state = layout.flatten(z).clone().requires_grad_()
        jacobian = Jacobian(layout.flat_transition(f, open_scope())(state), state)
        total = state.new_zeros(())
        for _ in range(samples):
            signs = torch.empty_like(state).bernoulli_(0.5, generator=generator) * 2 - 1
            total = total + jacobian.vjp(signs, create_graph=differentiable).square().sum()
    return total / (samples * max(state.numel(), 1))


def correction_loss(
    result: SolverResult[Any], loss: Callable[[Any], Tensor], *, gamma: float = 0.8
) -> Tensor:
    r"""The fixed-point correction loss :math:`\sum_{i=1}^n \gamma^{n-i+1} \ell(z_i)`.

    It supervises the :math:`n` states that ``indexing`` kept, so that the solver's path heads for
    the answer early (Bai et al., 2022). Add it to the loss on ``result.z``.

    Args:
        result: A solve made with ``SolverConfig(indexing=...)``, in increasing order.
        loss: The task's loss :math:`\ell` as a function of a state.
        gamma: The discount of earlier states, in (0, 1].
    """
    gamma = check_number("gamma", gamma, positive=True, maximum=1)
    if not result.states:
        raise ValueError(
            "result.states is empty. Choose iterations to supervise, for example with "
            "SolverConfig(indexing=(5, 10))."
        )
    count = len(result.states)
    terms = [gamma ** (count - i) * loss(state) for i, state in enumerate(result.states)]
    return torch.stack(terms).sum(0)
