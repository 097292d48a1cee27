"""Anderson acceleration."""

import torch
from torch import Tensor

from silva_solvers._precision import Precision
from silva_solvers.config import SolverConfig
from silva_solvers.rules._memory import Ring, reciprocal
from silva_solvers.systems import Systems


class Anderson:
    def __init__(self, systems: Systems, config: SolverConfig, precision: Precision) -> None:
        self._systems = systems
        self._mixing = config.alpha * config.beta
        self._ridge = max(config.ridge, 8 * torch.finfo(precision.dtype).eps)
        self._changes = Ring(config.history)
        self._moves = Ring(config.history)
        self._previous: tuple[Tensor, Tensor] | None = None

    def __call__(self, z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        systems = self._systems
        plain = torch.lerp(z, fz, self._mixing)
        previous, self._previous = self._previous, (plain, residual)
        if previous is None:
            return plain
        change = residual - previous[1]
        square = systems.dot(change, change)
        usable = square > 1e-30
        scale = systems.expand(reciprocal(torch.where(usable, square, 1.0).sqrt(), usable))
        changes = self._changes.push(change * scale)
        moves = self._moves.push((plain - previous[0]) * scale)
        gram = torch.stack([systems.project(changes, c) for c in changes], 1)
        gram = gram + self._ridge * torch.eye(len(changes), dtype=z.dtype, device=z.device)
        weights = torch.linalg.solve_ex(gram, systems.project(changes, residual)[..., None])[0]
        return plain - systems.combine(moves, weights[..., 0])
