"""When a system is done, and with what status."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from silva_solvers._budget import UnsetBudget
from silva_solvers._precision import Precision
from silva_solvers.config import SolverConfig
from silva_solvers.result import Status

# Undamped steps without progress after which a solve with an unset budget gives up.
_PATIENCE = 256


def failure_tol(config: SolverConfig, precision: Precision) -> float:
    return precision.failure_tol if config.failure_tol is None else config.failure_tol


def patience(budget: int, alpha: float) -> int | None:
    return math.ceil(_PATIENCE / alpha) if isinstance(budget, UnsetBudget) else None


@dataclass(frozen=True)
class Stopping:
    """A budget, and a tolerance on ``residual = |f(z) - z|`` given ``size = |f(z)|``."""

    budget: int
    precision: Precision
    absolute: float | Tensor = 0.0
    relative: float = 0.0
    relative_eps: float = 0.0
    # An absolute tolerance says nothing of a tiny state, so an equilibrium must meet this too.
    ceiling: float | None = None
    patience: int | None = None

    @staticmethod
    def of(config: SolverConfig, precision: Precision) -> Stopping:
        budget, eps = int(config.max_iter), config.relative_eps
        tols = (config.tol, 0.0) if config.stop_mode == "absolute" else (0.0, config.tol)
        if not config.assumes_equilibrium:
            return Stopping(budget, precision, *tols, eps)
        wait = patience(config.max_iter, config.alpha)
        return Stopping(budget, precision, *tols, eps, failure_tol(config, precision), wait)

    def threshold(self, size: Tensor, floor: float) -> Tensor:
        """The residual at or below which a system has converged."""
        tolerance = (size + self.relative_eps) * self.relative if self.relative else self.absolute
        threshold = (size * floor).clamp(min=tolerance)
        if self.ceiling is None:
            return threshold
        return torch.minimum(threshold, (size + self.relative_eps) * self.ceiling)

    def status(
        self, end: tuple[Tensor, Tensor], start: tuple[Tensor, Tensor], idle: Tensor
    ) -> Tensor:
        """Judge the ``(residual, size)`` pairs; ``idle`` marks those that stopped improving."""
        residual, size = end
        met = residual <= self.threshold(size, self.precision.floor)
        met |= idle & (residual <= self.threshold(size, self.precision.plateau))
        status = torch.where(idle, int(Status.STALLED), int(Status.MAX_ITER))
        status = status.masked_fill(met, int(Status.CONVERGED))
        # Under z + 1 the relative residual falls below any tolerance, with no fixed point near.
        resolved = torch.maximum(residual, size * self.precision.target)
        runaway = (size > 16 * start[1]) & (resolved > 0.9 * start[0])
        status = status.masked_fill(runaway, int(Status.DIVERGED))
        return status.masked_fill(~(residual + size).isfinite(), int(Status.NON_FINITE))


@dataclass
class _Watch:
    """A system stops if ``steps`` steps leave its lowest residual above ``ratio`` of what it was.

    With a ``level``, only once its relative residual is that small.
    """

    steps: int
    ratio: float
    level: float | None


class Progress:
    """Which systems are still going, and when the others stopped."""

    def __init__(self, stopping: Stopping, count: int, device: torch.device) -> None:
        self._stopping, self._remaining = stopping, count
        self.going = torch.ones(count, dtype=torch.bool, device=device)
        self.idle = ~self.going
        self.iterations = torch.full_like(self.going, stopping.budget, dtype=torch.int64)
        self.any_done = False
        precision = stopping.precision
        self._watches = [_Watch(8, 1.0, precision.plateau)]
        if precision.floor > precision.target:  # half precision
            self._watches.append(_Watch(4, 0.99, precision.floor))
        if stopping.patience is not None:
            self._watches.append(_Watch(stopping.patience, 0.99, None))

    def all_done(self, iteration: int, residual: Tensor, size: Tensor) -> bool:
        """Stop the systems that are finished. This is the loop's one read from the device."""
        # A comparison with NaN is false, so a non-finite system stops here too.
        going = residual > self._stopping.threshold(size, self._stopping.precision.target)
        if self.any_done:
            going &= self.going
        if (idle := self._not_improving(iteration, residual, size)) is not None:
            self.idle |= idle & going
            going &= ~idle
        if (remaining := int(going.count_nonzero())) < self._remaining:
            self.iterations.masked_fill_(self.going & ~going, iteration + 1)
            self.going, self._remaining, self.any_done = going, remaining, True
        return remaining == 0

    def _not_improving(self, iteration: int, residual: Tensor, size: Tensor) -> Tensor | None:
        if iteration == 0:
            self._lowest = residual
            self._earlier = [residual] * len(self._watches)
            return None
        self._lowest = torch.minimum(self._lowest, residual)
        idle = None
        for i, watch in enumerate(self._watches):
            if iteration % watch.steps == 0:
                found = self._lowest >= watch.ratio * self._earlier[i]
                if watch.level is not None:
                    found &= residual <= self._stopping.threshold(size, watch.level)
                idle = found if idle is None else idle | found
                self._earlier[i] = self._lowest
        return idle
