"""Affine maps whose weight is divided by its spectral norm.

The norm is computed from the weight alone, so it is right from the first call, the same in training
and evaluation, and constant within a solve.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import Bound, Context, GlobalTerm, spectral_bound
from silva_operators.toolkit import bind_mean_field


def normalised(weight: Tensor) -> Tensor:
    """The matrix with a largest singular value of just under 1; zero stays zero."""
    bound = spectral_bound(weight)
    return weight / torch.where(bound == 0, 1, bound).to(weight.dtype)


class SpectralLinear(nn.Linear):
    """A Linear with a normalised weight."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, normalised(self.weight), self.bias)


class MoleculeMean(GlobalTerm):
    """The global term :math:`W_g g + b`, with :math:`g` the molecule's mean state."""

    def __init__(self, dim: int, spectral_norm: bool) -> None:
        super().__init__(dim)
        self.spectral_norm = spectral_norm
        start = nn.Linear(dim, dim)
        self.weight, self.bias = start.weight, start.bias

    def bind(self, context: Context) -> Bound:
        weight = normalised(self.weight) if self.spectral_norm else self.weight
        return bind_mean_field(weight, self.bias, context)

    def output_weights(self) -> list[Tensor]:
        return [] if self.spectral_norm else [self.weight]

    def extra_repr(self) -> str:
        return f"{self.dim}, spectral_norm={self.spectral_norm}"
