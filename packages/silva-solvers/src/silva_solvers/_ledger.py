"""What the solver loop remembers: the first, last and best iterates, and the trace."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from silva_solvers._stopping import Progress
from silva_solvers.config import SolverConfig
from silva_solvers.systems import Systems


@dataclass
class Iterate:
    """A state, with each system's norm of ``f(z) - z`` and of ``f(z)``."""

    z: Tensor
    residual: Tensor
    size: Tensor

    def merged(self, chosen: Tensor, other: Iterate, z: Tensor) -> Iterate:
        residual = torch.where(chosen, self.residual, other.residual)
        return Iterate(z, residual, torch.where(chosen, self.size, other.size))


class Ledger:
    """The record of one solve."""

    def __init__(self, systems: Systems, config: SolverConfig, fixed_budget: bool) -> None:
        self._systems, self._config, self._fixed_budget = systems, config, fixed_budget
        self._rows: list[Tensor] = []
        self.kept: dict[int, Tensor] = {}

    def add(self, iteration: int, now: Iterate, progress: Progress) -> None:
        config = self._config
        if iteration == 0:
            self._first = self._last = self._best = now
            self._peak = now.residual
        self._last = now.merged(progress.going, self._last, now.z) if progress.any_done else now
        self._peak = torch.maximum(self._peak, self._last.residual)
        if config.return_best:
            better = self._last.residual < self._best.residual
            z = self._systems.where(better, now.z, self._best.z)
            self._best = self._last.merged(better, self._best, z)
        if config.track_residuals:
            self._add_to_trace(iteration, self._last.residual)
        if iteration in config.indexing:
            self.kept[iteration] = now.z

    def _add_to_trace(self, iteration: int, residual: Tensor) -> None:
        if self._fixed_budget:
            self._rows.append(residual)
            return
        # A small tensor kept from every step would fragment the heap that the states come from.
        if iteration == 0:
            self._buffer = residual.new_empty((64, len(residual)))
        elif iteration == len(self._buffer):
            self._buffer = torch.cat([self._buffer, torch.empty_like(self._buffer)])
        self._buffer[iteration] = residual

    def start(self) -> tuple[Tensor, Tensor]:
        """The residual that a solve must improve on, and the size that it began with."""
        # Next to an unstable point the first residual is tiny, and says nothing of the problem.
        return torch.maximum(self._first.residual, self._peak / 100), self._first.size

    def trace(self, iterations: int) -> Tensor | None:
        if not self._config.track_residuals:
            return None
        return (torch.stack(self._rows) if self._fixed_budget else self._buffer)[:iterations]

    def close(self) -> tuple[Tensor, Iterate]:
        """The last state and the iterate to return. A non-finite system is so in both."""
        systems, last = self._systems, self._last
        broken = ~(last.residual + last.size).isfinite()
        if not self._fixed_budget and broken.any():  # frozen at its last finite state until now
            last.z = systems.where(~broken, last.z, torch.nan)
        if not self._config.return_best:
            return last.z, last
        return last.z, last.merged(broken, self._best, systems.where(broken, last.z, self._best.z))
