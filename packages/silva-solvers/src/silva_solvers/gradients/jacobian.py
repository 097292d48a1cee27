"""The Jacobian of a transition at one state, as matrix-free products."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from silva_solvers._loop import FlatMap


class Jacobian:
    """Products with the Jacobian of one recorded call ``output = f(state)``.

    It holds graph nodes and no tensors, so backward frees the call's memory as usual.
    """

    def __init__(self, output: Tensor, state: Tensor) -> None:
        self._output = get_gradient_edge(output) if output.requires_grad else None
        self._state = get_gradient_edge(state)
        self._transposed: tuple[Tensor, Tensor] | None = None

    def vjp(self, vector: Tensor, *, create_graph: bool = False) -> Tensor:
        """:math:`J^T v`."""
        return _pull_back(self._output, self._state, vector, create_graph)

    def jvp(self, vector: Tensor) -> Tensor:
        """:math:`J v`, as the derivative of :meth:`vjp`, so ``f`` needs no forward-mode rule."""
        if self._transposed is None:
            with torch.enable_grad():
                probe = torch.zeros_like(vector, requires_grad=True)
                self._transposed = (self.vjp(probe, create_graph=True), probe)
            self._check_jvp(probe)
        image, probe = self._transposed
        return _pull_back(image if image.requires_grad else None, probe, vector, False)

    def _check_jvp(self, like: Tensor) -> None:
        """Autograd silently drops a backward that it cannot differentiate, so test the products."""
        v = torch.arange(like.numel(), dtype=like.dtype, device=like.device).cos().view_as(like)
        pulled = self.vjp(v)
        expected = pulled.square().sum()
        if ((v * self.jvp(pulled)).sum() - expected).abs() > 0.02 * expected:
            raise RuntimeError(
                "Second derivatives and the linear response need a transition whose backward is "
                "differentiable. Look for a custom autograd Function that is once_differentiable."
            )


def _pull_back(
    output: Tensor | GradientEdge | None,
    source: Tensor | GradientEdge,
    vector: Tensor,
    create_graph: bool,
) -> Tensor:
    if output is None:
        return torch.zeros_like(vector)
    (gradient,) = torch.autograd.grad(
        [output],  # type: ignore[arg-type]
        [source],  # type: ignore[arg-type]
        [vector],
        retain_graph=True,
        create_graph=create_graph,
        allow_unused=True,
    )
    return torch.zeros_like(vector) if gradient is None else gradient


def linearise(f: FlatMap, value: Tensor) -> tuple[Tensor, Jacobian] | None:
    """One recorded call ``f(value)`` and its Jacobian; ``None`` if nothing needs a gradient."""
    state = value.detach().requires_grad_()
    output = f(state)
    return (output, Jacobian(output, state)) if _needs_gradient(output, state) else None


def _needs_gradient(output: Tensor, state: Tensor) -> bool:
    """Whether ``output`` depends on anything that requires a gradient, ``state`` apart."""
    if output.grad_fn is None:
        return output.requires_grad and output is not state
    pending, seen = [output.grad_fn], {output.grad_fn}
    for node in pending:
        if getattr(node, "variable", state) is not state:
            return True
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return False
