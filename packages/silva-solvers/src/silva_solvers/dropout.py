"""Dropout that leaves a transition deterministic for the length of a solve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from silva_solvers._checks import check_number
from silva_solvers._scope import solve_mask


class SILVAVariationalDropout(nn.Module):
    """Dropout with one mask per solve, so that the transition has a fixed point.

    Use it anywhere inside a transition; there is nothing to reset. The mask belongs to the solve
    and not to the module, and each place that calls the module gets its own. Outside a solve,
    every call draws a new mask.

    Args:
        dropout: The probability of zeroing an entry, in [0, 1).
    """

    def __init__(self, dropout: float = 0.5) -> None:
        super().__init__()
        self.dropout = check_number("dropout", dropout, positive=False, maximum=1)
        if self.dropout == 1:
            raise ValueError("dropout must be a number in [0, 1); got 1.")

    def forward(self, x: Tensor) -> Tensor:
        """Zero entries of ``x``, of any shape, and divide the others by ``1 - dropout``."""
        if not self.training or self.dropout == 0:
            return x

        def draw() -> Tensor:
            return nn.functional.dropout(torch.ones_like(x), self.dropout)

        return x * solve_mask(id(self), x.shape, draw)

    if TYPE_CHECKING:
        __call__ = forward

    def extra_repr(self) -> str:
        return f"dropout={self.dropout}"
