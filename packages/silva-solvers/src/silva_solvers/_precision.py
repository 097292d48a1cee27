"""What rounding allows a solve to achieve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

T = TypeVar("T")


def autocast_enabled(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(function: Callable[..., T], device: torch.device) -> Callable[..., T]:
    """``function``, kept in its arguments' dtype even if autocast is on now."""
    if not autocast_enabled(device):
        return function

    def wrapped(*args: object) -> T:
        with torch.autocast(device.type, enabled=False):
            return function(*args)

    return wrapped


@dataclass(frozen=True)
class Precision:
    """Residual levels, relative to the norm of ``f(z)``, that are due to rounding."""

    dtype: torch.dtype  # of the solver's own arithmetic: float32 at least
    state_eps: float  # of the state's coarsest dtype
    eps: float  # of the coarsest dtype that f may compute in

    @staticmethod
    def of(dtypes: list[torch.dtype], device: torch.device) -> Precision:
        dtype = torch.float64 if torch.float64 in dtypes else torch.float32
        eps = state_eps = max([torch.finfo(each).eps for each in dtypes])
        if autocast_enabled(device) and dtypes != [torch.float64] * len(dtypes):
            eps = max(eps, torch.finfo(torch.get_autocast_dtype(device.type)).eps)
        return Precision(dtype, state_eps, eps)

    @property
    def target(self) -> float:
        """Where to stop at once. Under autocast ``f`` may well be exact, so that has no say."""
        return max(4 * torch.finfo(self.dtype).eps, self.state_eps / 8)

    @property
    def noise(self) -> float:
        """A difference of two residuals this small says nothing about ``f``."""
        return max(2 * torch.finfo(self.dtype).eps, self.state_eps / 2)

    @property
    def floor(self) -> float:
        """A residual this small may be rounding error, and counts as converged."""
        return max(4 * torch.finfo(self.dtype).eps, self.eps)

    @property
    def plateau(self) -> float:
        """A residual this small is rounding error if it has stopped shrinking."""
        return max(64 * torch.finfo(self.dtype).eps, 4 * self.eps)

    @property
    def failure_tol(self) -> float:
        return max(1e-3, 8 * self.eps)
