"""Matrix-free questions about the Jacobian of a transition."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from silva_solvers._checks import check_integer, check_number
from silva_solvers._loop import FlatMap
from silva_solvers._precision import without_autocast
from silva_solvers._scope import open_scope
from silva_solvers._state import Layout, Structure
from silva_solvers.config import SolverConfig
from silva_solvers.failure import ConvergenceWarning
from silva_solvers.gradients.jacobian import Jacobian
from silva_solvers.gradients.linear import LinearSolver
from silva_solvers.protocols import State, Transition
from silva_solvers.result import AdjointSlot

_KRYLOV_SIZE = 40


def spectral_radius(
    f: Transition[State], z: State, *, max_iter: int = 1000, tol: float = 1e-3
) -> float:
    r"""The largest modulus of an eigenvalue of :math:`J = \partial f / \partial z` at ``z``.

    Below 1, Picard iteration converges near ``z``. Restarted Arnoldi iteration finds it, complex
    pairs included. It works under ``no_grad`` and leaves the global random generator alone. For
    a batch it is the largest radius of any system.

    Args:
        f: The transition.
        z: The state, usually an equilibrium.
        max_iter: The most vector-Jacobian products to spend. Running out issues a
            :class:`ConvergenceWarning`.
        tol: The relative accuracy to aim for.

    Returns:
        The radius, or NaN if the Jacobian is not finite.
    """
    max_iter = check_integer("max_iter", max_iter, 1)
    tol = check_number("tol", tol, positive=True)
    layout = Layout(Structure(z), 0, None, None)
    with torch.inference_mode(False):
        jacobian, state = _linearise(f, z, layout)
        if state.numel() == 0:
            return 0.0
        start = torch.randn(state.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        with torch.no_grad():
            search = without_autocast(_largest_eigenvalue, state.device)
            tol = max(tol, layout.precision.eps)
            return search(jacobian.vjp, start.to(state), max_iter, tol)


def linear_response(
    f: Transition[State],
    z: State,
    v: State,
    config: SolverConfig | None = None,
    *,
    batch: Tensor | State | None = None,
    num_systems: int | None = None,
) -> State:
    r"""How far the equilibrium moves when ``v`` is added to ``f``: :math:`(I - J)^{-1} v`.

    Args:
        f: The transition. Its backward must be differentiable.
        z: The equilibrium.
        v: The perturbation, with the structure of ``z``.
        config: Supplies the ``backward_*`` settings, ``anderson_batch_dims`` and
            ``on_unconverged``. An unset budget is large enough to converge.
        batch: Each row's system, as in :func:`solve_equilibrium`.
        num_systems: How many systems there are.

    Returns:
        The response, with the structure of ``z``. It carries no gradient.

    Raises:
        ConvergenceError: If the linear solve fails.
    """
    config = (config or SolverConfig()).replace(backward_mode="implicit", indexing=())
    layout = Layout(Structure(z), config.anderson_batch_dims, batch, num_systems)
    policy = config.on_unconverged
    solver = LinearSolver(
        layout.systems, layout.precision, config, policy, AdjointSlot(), "linear response"
    )
    with torch.inference_mode(False):
        jacobian, _ = _linearise(f, z, layout)
        response: State = layout.unflatten(solver(jacobian.jvp, layout.flatten(v, "v").detach()))
    return response


def _linearise(f: Transition[Any], z: Any, layout: Layout) -> tuple[Jacobian, Tensor]:
    with torch.enable_grad():
        state = layout.flatten(z).detach().clone().requires_grad_()
        return Jacobian(layout.flat_transition(f, open_scope())(state), state), state


def _largest_eigenvalue(product: FlatMap, start: Tensor, budget: int, tol: float) -> float:
    """Arnoldi iteration that restarts from the invariant subspace of its largest Ritz values."""
    size = min(_KRYLOV_SIZE, start.numel(), budget)
    basis = start.new_zeros(size + 1, start.numel())
    basis[0] = start.flatten() / start.norm()
    projected = torch.zeros(size + 1, size, dtype=torch.float64, device="cpu")
    kept = spent = 0
    while True:
        used = size
        for j in range(kept, size):
            vector = product(basis[j].view_as(start)).flatten()
            length = float(vector.norm())
            for _ in range(2):
                overlap = basis[: j + 1] @ vector
                vector = vector - overlap @ basis[: j + 1]
                projected[: j + 1, j] += overlap.cpu()
            projected[j + 1, j] = remainder = float(vector.norm())
            spent += 1
            if not remainder > 8 * torch.finfo(start.dtype).eps * length or spent == budget:
                used = j + 1
                break
            basis[j + 1] = vector / remainder
        if not projected.isfinite().all():
            return float("nan")
        values, vectors = torch.linalg.eig(projected[:used, :used])
        order = values.abs().argsort(descending=True)
        radius = float(values[order[0]].abs())
        # The runners-up must settle too: the first value to converge may not be the largest.
        error = remainder * float(vectors[used - 1, order[:4]].abs().max())
        if error <= tol * radius or (spent < budget and used < size) or used == start.numel():
            return radius
        if spent == budget:
            warnings.warn(
                f"spectral_radius reached {radius:.4g} with an uncertainty of {error:.2g} after "
                f"max_iter={budget} products. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
            return radius
        leading = vectors[:, order[: size // 2]]
        left, weights, _ = torch.linalg.svd(torch.cat([leading.real, leading.imag], 1))
        subspace = left[:, : min(int((weights > 1e-12 * weights[0]).sum()), size - 1)]
        kept = subspace.shape[1]
        basis[:kept], basis[kept] = subspace.T.to(basis) @ basis[:size], basis[size]
        square, last = subspace.T @ projected[:size] @ subspace, projected[size] @ subspace
        projected.zero_()
        projected[:kept, :kept], projected[kept, :kept] = square, last
