"""Operators that map each row on its own."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.binding import Bound, Context, GlobalTerm, Operator
from silva_operators.contraction import spectral_bound
from silva_operators.kernels.product import Affine
from silva_operators.shortcuts import apply_linear, skippable
from silva_operators.structure import Structure


class StimulusEncoder(nn.Module):
    """The stimulus :math:`S(x) = W x + b`, from (rows, in_dim) to (rows, hidden_dim).

    Args:
        in_dim: The input's width.
        hidden_dim: The state's width.
        normalize: Whether a LayerNorm follows.
    """

    def __init__(self, in_dim: int, hidden_dim: int, normalize: bool = False) -> None:
        super().__init__()
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        self.in_features = in_dim
        self.linear = nn.Linear(in_dim, hidden_dim)
        self.norm = nn.LayerNorm(hidden_dim) if normalize else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        stimulus: Tensor = self.norm(apply_linear(self.linear, x))
        return stimulus


def _bind_affine(weight: Tensor, bias: Tensor | None, context: Context) -> Bound:
    gain = None if context.anchor is None else spectral_bound(weight)
    return Bound(Affine.of(weight, bias), gain)


class SelfInteraction(Operator):
    """The self term :math:`W y`, named ``"linear"``.

    Args:
        dim: The signal's width.
        bias: Whether to add a bias.
    """

    def __init__(self, dim: int, bias: bool = False) -> None:
        super().__init__(dim)
        self.proj = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        return _bind_affine(*self.read(self.proj, context), context)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight]

    @skippable
    def forward(self, z: Tensor) -> Tensor:
        """Apply the operator to a (rows, dim) signal."""
        return self.run_once(z, Structure(z))

    if TYPE_CHECKING:
        __call__ = forward


class StaticChannelGlobal(GlobalTerm):
    """A learned mixing :math:`M y` of each sample's channels, named ``"static_channel"``.

    Args:
        dim: The signal's width.
    """

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.matrix = nn.Parameter(torch.empty(dim, dim).uniform_(-0.1, 0.1))

    def bind(self, context: Context) -> Bound:
        return _bind_affine(self.matrix, None, context)

    def output_weights(self) -> list[Tensor]:
        return [self.matrix]
