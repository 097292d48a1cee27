"""Dropout whose mask is made from a seed, in both passes."""

from typing import Any

import torch
from torch import Tensor

from silva_operators.kernels.library import call


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: int, rate: float) -> Tensor:
        ctx.seed, ctx.rate = seed, rate
        x = x.contiguous()
        out = torch.empty_like(x)
        call("dropout", x.dtype, x, x.numel(), seed, rate, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return drop(grad, ctx.seed, ctx.rate), None, None


def draw_seed() -> int:
    """A seed from torch's generator."""
    return int(torch.randint(2**62, (), device="cpu"))


def drop(x: Tensor, seed: int, rate: float) -> Tensor:
    """Zero a share ``rate`` of the entries and scale up the rest, on the compiled backend."""
    return _Drop.apply(x, seed, float(rate))  # type: ignore[no-any-return]
