"""Damped fixed-point iteration."""

import torch
from torch import Tensor

from silva_solvers.config import SolverConfig
from silva_solvers.rules._secants import Setting


def damped(z: Tensor, fz: Tensor, alpha: float) -> Tensor:
    """``(1 - alpha) * z + alpha * fz``."""
    return fz if alpha == 1 else torch.lerp(z, fz, alpha)


class Picard:
    """The plain step, which remembers nothing."""

    def __init__(self, setting: Setting, config: SolverConfig) -> None:
        self._alpha, self._traced = config.alpha, setting.traced

    def __call__(self, z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        if self._traced or self._alpha == 1:
            return damped(z, fz, self._alpha)
        # The loop is done with the residual, whose memory is still in the cache.
        return torch.add(z, residual, alpha=self._alpha, out=residual)
