r"""Exact derivatives of an equilibrium, to any chosen order.

With :math:`J` held constant, each correction :math:`z + (I - J)^{-1} (f(z) - z)` leaves the value
at the equilibrium and makes one more order of its derivatives exact.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from silva_solvers._loop import FlatMap, Solution
from silva_solvers.gradients._attach import Limit, attach
from silva_solvers.gradients.jacobian import linearise
from silva_solvers.gradients.linear import LinearSolver


def implicit(f: FlatMap, solution: Solution, solver: LinearSolver) -> Tensor:
    value, order = solution.z, solver.config.derivative_order
    if (linearised := linearise(f, value)) is None:
        return value
    output, jacobian = linearised

    def pull_back(gradient: Tensor) -> Tensor:
        adjoint: Tensor = _Solve.apply(gradient, solver, jacobian.vjp, jacobian.jvp)
        return adjoint

    limit = Limit(
        order - 1,
        f"This equilibrium was differentiated {order + 1} times, but derivative_order={order}. "
        f"Set derivative_order={order + 1} in its SolverConfig to make that derivative exact.",
    )
    # Several solves need the Jacobian's graph, so it must be one that backward does not free.
    z = attach(value, output if order == 1 else f(value), pull_back, limit)
    for _ in range(order - 1):
        z = z + attach(torch.zeros_like(value), f(z) - z, pull_back, None)
    return z


class _Solve(torch.autograd.Function):
    """A linear solve, whose derivative is the transposed solve."""

    @staticmethod
    def forward(
        ctx: Any, rhs: Tensor, solver: LinearSolver, product: FlatMap, transposed: FlatMap
    ) -> Tensor:
        ctx.transposed_solve = (solver, transposed, product)
        return solver(product, rhs.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _Solve.apply(gradient, *ctx.transposed_solve), None, None, None
