"""Dropout that is cheap enough to run on every step of a solve."""

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_probability
from silva_operators.kernels.dispatch import is_transformed
from silva_operators.kernels.dropout import draw_seed, drop
from silva_operators.kernels.library import is_native


class StepDropout(nn.Dropout):
    """``nn.Dropout`` that, on the compiled backend, keeps a seed for backward instead of a mask.

    The seed comes from torch's generator, so ``torch.manual_seed`` fixes the masks.

    Args:
        p: The probability of zeroing an entry, in [0, 1).
    """

    def __init__(self, p: float = 0.5) -> None:
        check_probability("dropout", p)
        super().__init__(p)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        compiled = is_native(input) and input.dtype in (torch.float32, torch.float64)
        if torch.compiler.is_compiling() or not compiled or is_transformed():
            return super().forward(input)
        return drop(input, draw_seed(), self.p)
