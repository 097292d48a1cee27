"""Limited-memory Broyden."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from silva_solvers.config import SolverConfig
from silva_solvers.rules._secants import Ring, Secant, Secants, Setting, inverse_root
from silva_solvers.rules._trust import TrustRegion
from silva_solvers.rules.picard import damped


class Broyden:
    r"""Broyden's second method, rebuilt at every step from the last ``history`` secant pairs.

    The step is :math:`z + H r`, where :math:`H` estimates :math:`(I - J)^{-1}`. In compact form
    :math:`H = \alpha I - M T^{-1} C^T`: the columns of :math:`C` are unit changes of the residual,
    :math:`M` holds the matching moves, and :math:`T` is the triangle of :math:`C^T C` that pairs
    each change with newer ones. Its diagonal is 1, so no step is singular.
    """

    def __init__(self, setting: Setting, config: SolverConfig) -> None:
        self._systems, self._alpha, self._history = setting.systems, config.alpha, config.history
        self._secants = Secants(setting)
        self._change_ring = Ring(config.history, setting.traced)
        self._move_ring = Ring(config.history, setting.traced)
        self._pairs = 0

    def __call__(self, z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        systems, plain = self._systems, damped(z, fz, self._alpha)
        norm = systems.norm(residual.detach())
        secant = self._secants.advance(plain, residual)
        if secant is None:
            self._trust = TrustRegion(systems, norm)
            self._triangle = z.new_zeros((systems.count, 0, 0))
            return plain
        self._remember(secant)
        weights = _solve(self._triangle, systems.project(self._changes, residual))
        return self._trust.step(plain, systems.combine(self._moves, weights), norm)

    def transposed_inverse(self, vector: Tensor) -> Tensor:
        """:math:`H^T v`, which SHINE takes for the adjoint."""
        if self._pairs == 0:
            return self._alpha * vector
        weights = _solve(self._triangle.mT, self._systems.project(self._moves, vector))
        return self._alpha * vector - self._systems.combine(self._changes, weights)

    def _remember(self, secant: Secant) -> None:
        """Overwrite the oldest pair. A system with nothing new keeps what it has."""
        systems, slot = self._systems, self._pairs % self._history
        scale = systems.expand(inverse_root(secant.square, secant.usable))
        keep = systems.expand((~secant.usable).to(scale.dtype))
        self._changes = self._change_ring.write(slot, secant.change, scale, keep)
        self._moves = self._move_ring.write(slot, secant.move, scale, keep)
        self._pairs += 1

        change = self._changes[slot]
        identity = torch.eye(len(self._changes), dtype=change.dtype, device=change.device)
        newest = identity[slot] == 1
        old = self._triangle
        if self._pairs <= self._history:
            old = pad(old, (0, 1, 0, 1)) + identity * newest
        new = torch.where(newest, systems.project(self._changes, change).unsqueeze(2), old)
        new = torch.where(newest.unsqueeze(1), identity, new)
        self._triangle = torch.where(secant.usable[:, None, None], new, old)


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    # The triangle is in slot order, and the _ex form neither reads the device nor raises on NaN.
    solution: Tensor = torch.linalg.solve_ex(matrix, vector.unsqueeze(2))[0]
    return solution.squeeze(2)
