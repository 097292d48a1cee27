"""Anderson acceleration."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from silva_solvers.config import SolverConfig
from silva_solvers.rules._secants import Ring, Secant, Secants, Setting, inverse_root
from silva_solvers.rules._trust import TrustRegion
from silva_solvers.rules.picard import damped

# A change with less than this share of its squared norm outside the basis is not independent.
_INDEPENDENT = 1e-3
# Orthogonalising carries old pairs along in new ones, so start afresh after this many histories.
_LIFETIME = 4


class Anderson:
    """Anderson acceleration with truncated Gram-Schmidt (Tang et al., 2024).

    Each change of the residual is orthogonalised against the last few, so the least-squares
    problem is a projection and no matrix is inverted. Where the Jacobian is symmetric, a short
    history then does as well as a full one. A system forgets its basis when the new change
    depends on it, or when the least-squares misfit grows, a sign that old pairs mislead.
    """

    def __init__(self, setting: Setting, config: SolverConfig) -> None:
        self._systems, self._history, self._ridge = setting.systems, config.history, config.ridge
        self._mixing = config.alpha * config.beta
        self._secants = Secants(setting)
        self._change_ring = Ring(config.history, setting.traced)
        self._move_ring = Ring(config.history, setting.traced)
        self._pairs = 0

    def __call__(self, z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        systems, plain = self._systems, damped(z, fz, self._mixing)
        norm = systems.norm(residual.detach())
        secant = self._secants.advance(plain, residual)
        if secant is None:
            self._trust = TrustRegion(systems, norm)
            self._misfit, self._improved = norm.square(), torch.ones_like(norm, dtype=torch.bool)
            return plain
        self._remember(secant)
        overlap = systems.project(self._changes, residual)
        weights = overlap * self._shrinkage
        misfit = norm.square() - (overlap * weights).detach().sum(1)
        self._misfit, self._improved = misfit, misfit <= self._misfit
        return self._trust.step(plain, systems.combine(self._moves, weights), norm)

    def _remember(self, secant: Secant) -> None:
        systems, slot = self._systems, self._pairs % self._history
        change, move, square = secant.change, secant.move, secant.square
        newest = torch.arange(min(self._pairs + 1, self._history), device=change.device) == slot
        older: Tensor | float = 0.0
        if self._pairs % (_LIFETIME * self._history):
            known = len(self._changes)
            in_basis = (self._shrinkage > 0) & ~newest[:known]
            overlap = systems.project(self._changes, change) * in_basis
            outside = square - overlap.square().sum(1)
            extend = (outside > _INDEPENDENT * square) & self._improved & secant.usable
            overlap = overlap * extend.unsqueeze(1)
            change = change - systems.combine(self._changes, overlap)
            move = move - systems.combine(self._moves, overlap)
            square = torch.where(extend, outside, square)
            older = pad(self._shrinkage * extend.unsqueeze(1), (0, len(newest) - known))

        scale = inverse_root(square, secant.usable)
        # Ridge regression shrinks each direction's weight; 0 marks a slot that is not in use.
        shrinkage = secant.usable / (1 + self._ridge * (secant.square * scale * scale))
        self._shrinkage: Tensor = torch.where(newest, shrinkage.unsqueeze(1), older)
        scale = systems.expand(scale)
        self._changes: Tensor = self._change_ring.write(slot, change, scale)
        self._moves: Tensor = self._move_ring.write(slot, move, scale)
        self._pairs += 1
