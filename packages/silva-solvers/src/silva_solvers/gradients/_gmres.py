"""Restarted GMRES, run for all systems at once and stopped for each on its own."""

from __future__ import annotations

import torch
from torch import Tensor

from silva_solvers._loop import FlatMap
from silva_solvers._stopping import Stopping
from silva_solvers.systems import Systems

RESTART = 20


def gmres(
    product: FlatMap, rhs: Tensor, systems: Systems, stopping: Stopping
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Solve ``u = rhs + product(u)`` with at most ``RESTART + 1`` states of memory.

    Returns:
        The solution and, per system, its true residual, its iterations and whether it stalled.
    """
    u, residual = torch.zeros_like(rhs), rhs
    norm = systems.norm(rhs)
    target = stopping.threshold(norm, stopping.precision.target)
    going = norm > target
    idle = torch.zeros_like(going)
    iterations = torch.zeros_like(going, dtype=torch.int64)
    basis = rhs.new_empty((min(RESTART, stopping.budget) + 1, *rhs.shape))
    spent = 0
    while spent < stopping.budget and going.any():
        room = basis[: stopping.budget - spent + 1]
        # One cycle cannot gain more digits than the products have.
        aim = torch.maximum(target, norm * (stopping.precision.eps / 8))
        update, steps = _cycle(product, residual, norm, aim, going, room, systems)
        iterations += steps
        spent += int(steps.max())
        u = systems.where(going, u + update, u)
        residual = rhs + product(u) - u
        before, norm = norm, systems.norm(residual)
        size = systems.norm(u)
        target = stopping.threshold(size, stopping.precision.target)
        going &= norm > target
        noise = norm <= stopping.threshold(size, stopping.precision.plateau)
        short = (norm > 2 * aim) & (steps < len(room) - 1)  # of what the cycle believed it reached
        idle |= going & ((norm > 0.99 * before) | (noise & short))
        going &= ~idle
    return u, norm, iterations, idle


def _cycle(
    product: FlatMap,
    residual: Tensor,
    norm: Tensor,
    target: Tensor,
    going: Tensor,
    basis: Tensor,
    systems: Systems,
) -> tuple[Tensor, Tensor]:
    """One Arnoldi cycle. Returns the update that minimises each residual, and the steps taken."""
    length = len(basis) - 1
    eps = torch.finfo(residual.dtype).eps
    identity = torch.eye(length + 1, dtype=residual.dtype, device=residual.device)
    # The QR factors of the Hessenberg matrix; `rotations` is the transpose of Q.
    rotations = identity.repeat(systems.count, 1, 1)
    triangle = identity.repeat(systems.count, 1, 1)
    steps = torch.zeros_like(going, dtype=torch.int64)
    torch.mul(residual, systems.expand(torch.where(going, 1 / norm, 0)), out=basis[0])
    for j in range(length):
        # I - J and J span the same Krylov space, and J's vectors cancel less when orthogonalised.
        vector, column, below = _orthogonalise(product(basis[j]), basis[: j + 1], going, systems)
        column = identity[j, : j + 1] - column
        column = (rotations[:, : j + 1, : j + 1] * column.unsqueeze(1)).sum(2)
        pivot = torch.hypot(column[:, j], below)
        going = going & ~(pivot <= eps)  # I - J is singular along this direction
        cos = torch.where(going, column[:, j] / pivot, 1).unsqueeze(1)
        sin = torch.where(going, -below / pivot, 0).unsqueeze(1)
        upper, lower = rotations[:, j], rotations[:, j + 1]
        rotations[:, j], rotations[:, j + 1] = cos * upper + sin * lower, cos * lower - sin * upper
        column[:, j] = pivot
        triangle[:, : j + 1, j] = torch.where(going.unsqueeze(1), column, identity[j, : j + 1])
        steps += going
        going = going & (rotations[:, j + 1, 0].abs() * norm > target)
        if not going.any():
            break
        torch.mul(vector, systems.expand(torch.where(going, 1 / below, 0)), out=basis[j + 1])
    used = j + 1
    taken = torch.arange(used, device=steps.device) < steps.unsqueeze(1)
    reduced = torch.where(taken, rotations[:, :used, 0] * norm.unsqueeze(1), 0).unsqueeze(2)
    weights = torch.linalg.solve_triangular(triangle[:, :used, :used], reduced, upper=True)
    return systems.combine(basis[:used], weights.squeeze(2)), steps


def _orthogonalise(
    vector: Tensor, basis: Tensor, going: Tensor, systems: Systems
) -> tuple[Tensor, Tensor, Tensor]:
    """The part of ``vector`` outside the basis, its coordinates in it, and that part's norm."""
    inside = systems.project(basis, vector)
    vector = vector - systems.combine(basis, inside)
    norm = systems.norm(vector)
    # Gram-Schmidt needs a second pass only where much of the vector cancelled.
    if (going & (2 * norm.square() < inside.square().sum(1))).any():
        leftover = systems.project(basis, vector)
        vector -= systems.combine(basis, leftover)
        inside, norm = inside + leftover, systems.norm(vector)
    return vector, inside, norm
