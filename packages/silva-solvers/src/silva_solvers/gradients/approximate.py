"""Gradients that approximate the implicit one at a fixed, small cost."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Protocol, cast

import torch
from torch import Tensor

from silva_solvers._loop import FlatMap, Solution
from silva_solvers._precision import without_autocast
from silva_solvers.gradients._attach import Limit, attach
from silva_solvers.gradients.jacobian import Jacobian, linearise
from silva_solvers.gradients.linear import LinearSolver
from silva_solvers.result import AdjointSlot
from silva_solvers.rules.picard import damped

_FIRST_ORDER_ONLY = Limit(
    0,
    "An approximate gradient (backward_mode 'phantom', 'neumann', 'jfb' or 'shine', or an "
    "indexing state outside unrolled mode) has no second derivative. Differentiate the final "
    "state with backward_mode='implicit' and derivative_order=2, or use backward_mode='unrolled'.",
)


class _InverseEstimate(Protocol):
    def transposed_inverse(self, vector: Tensor, /) -> Tensor: ...


def phantom_steps(f: FlatMap, value: Tensor, steps: int, tau: float) -> Tensor:
    """``value``, with the gradient of a few damped steps taken from it."""
    z = value
    for _ in range(steps):
        z = damped(z, f(z), tau)
    return attach(value, z, lambda g: g, _FIRST_ORDER_ONLY) if z.requires_grad else value


def phantom(f: FlatMap, solution: Solution, solver: LinearSolver) -> Tensor:
    return phantom_steps(f, solution.z, solver.config.phantom_steps, solver.config.phantom_tau)


def jfb(f: FlatMap, solution: Solution, solver: LinearSolver) -> Tensor:
    return phantom_steps(f, solution.z, 1, 1.0)


def neumann(f: FlatMap, solution: Solution, solver: LinearSolver) -> Tensor:
    alpha, terms = solver.config.alpha, solver.config.neumann_terms

    def adjoint(jacobian: Jacobian, gradient: Tensor) -> Tensor:
        total = term = gradient
        for _ in range(terms - 1):
            term = damped(term, jacobian.vjp(term), alpha)
            total = total + term
        return alpha * total

    return _with_adjoint(f, solution.z, adjoint)


def shine(f: FlatMap, solution: Solution, solver: LinearSolver) -> Tensor:
    estimate = cast(_InverseEstimate, solution.step).transposed_inverse
    steps = solver.config.shine_refine_steps

    def adjoint(jacobian: Jacobian, gradient: Tensor) -> Tensor:
        u = estimate(gradient)
        if steps == 0:
            return u
        config = solver.config.replace(backward_max_iter=steps)
        refine = dataclasses.replace(solver, config=config, policy="ignore", slot=AdjointSlot())
        return u + refine(jacobian.vjp, gradient + jacobian.vjp(u) - u)

    return _with_adjoint(f, solution.z, adjoint)


def _with_adjoint(
    f: FlatMap, value: Tensor, adjoint: Callable[[Jacobian, Tensor], Tensor]
) -> Tensor:
    if (linearised := linearise(f, value)) is None:
        return value
    output, jacobian = linearised

    def pull_back(gradient: Tensor) -> Tensor:
        with torch.no_grad():
            u = without_autocast(adjoint, gradient.device)(jacobian, gradient.detach())
        if not gradient.requires_grad:
            return u
        return attach(u, gradient, _refuse, None)

    return attach(value, output, pull_back, _FIRST_ORDER_ONLY)


def _refuse(gradient: Tensor) -> Tensor:
    raise RuntimeError(_FIRST_ORDER_ONLY.message)
