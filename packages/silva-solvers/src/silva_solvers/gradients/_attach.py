"""Giving a solved state its gradient, and refusing derivatives that would be wrong."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from silva_solvers._loop import FlatMap


@dataclass(frozen=True)
class Limit:
    """How many more times a gradient may be differentiated, and what to say after that."""

    remaining: int
    message: str


def attach(value: Tensor, source: Tensor, pull_back: FlatMap, limit: Limit | None) -> Tensor:
    """A copy of ``value`` that sends its gradient ``g`` on to ``source`` as ``pull_back(g)``."""
    attached: Tensor = _Attach.apply(source, value, pull_back, limit)
    return attached


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, source: Tensor, value: Tensor, pull_back: FlatMap, limit: Limit | None
    ) -> Tensor:
        ctx.pull_back, ctx.limit = pull_back, limit
        ctx.save_for_backward(source)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (source,) = ctx.saved_tensors
        gradient = ctx.pull_back(gradient)
        if ctx.limit is not None and torch.is_grad_enabled():
            gradient = gradient + _Tripwire.apply(source, ctx.limit)
        return gradient, None, None, None


class _Tripwire(torch.autograd.Function):
    """Zeros that depend on all that the transition uses, and count how often they are derived.

    ``once_differentiable`` would not do: ``autograd.grad`` skips its error when the incoming
    gradient is constant.
    """

    @staticmethod
    def forward(ctx: Any, source: Tensor, limit: Limit) -> Tensor:
        ctx.limit = limit
        ctx.save_for_backward(source)
        return torch.zeros_like(source)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if ctx.limit.remaining == 0:
            raise RuntimeError(ctx.limit.message)
        limit = Limit(ctx.limit.remaining - 1, ctx.limit.message)
        return _Tripwire.apply(*ctx.saved_tensors, limit), None
