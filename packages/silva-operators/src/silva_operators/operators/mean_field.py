"""Global terms that depend on each graph's mean signal."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.binding import Bound, Context, GlobalTerm
from silva_operators.contraction import spectral_bound
from silva_operators.kernels.gate import Gated, gate
from silva_operators.kernels.product import Affine
from silva_operators.kernels.terms import OfMean


def bind_mean_field(weight: Tensor, bias: Tensor | None, context: Context) -> Bound:
    """The term that maps each graph's mean signal by this weight and bias."""
    mean = context.structure.reducer(context.like, mean=True)
    gain = None if context.anchor is None else spectral_bound(weight)
    return Bound(OfMean(mean, Affine.of(weight, bias)), gain, per_graph=True)


class MeanFieldGlobal(GlobalTerm):
    """The global term :math:`W_g g`, with :math:`g` the graph's mean signal; named ``"mean"``.

    Args:
        dim: The signal's width.
        bias: Whether :math:`W_g` has a bias.
    """

    def __init__(self, dim: int, bias: bool = True) -> None:
        super().__init__(dim)
        self.proj = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        return bind_mean_field(*self.read(self.proj, context), context)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight]


class StaticMeanFieldGlobal(MeanFieldGlobal):
    """:class:`MeanFieldGlobal` under the name ``"static"``, the paper's ablation of the gate."""


class GatedMeanFieldGlobal(GlobalTerm):
    r"""The global term :math:`\beta W_g g`, named ``"simple"`` or ``"gated_mean"``.

    :math:`g` is the graph's mean signal, and :math:`\beta = \sigma(W_q g \cdot W_k g / \sqrt d)`.

    Args:
        dim: The signal's width.
        bias: Whether the three projections have biases.
    """

    def __init__(self, dim: int, bias: bool = True) -> None:
        super().__init__(dim)
        self.W_gate_q = nn.Linear(dim, dim, bias=bias)
        self.W_gate_k = nn.Linear(dim, dim, bias=bias)
        self.W_global = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        mean = context.structure.reducer(context.like, mean=True)
        query = self.read_scaled(self.W_gate_q, context, 1 / math.sqrt(self.dim))
        key, value = self.read(self.W_gate_k, context), self.read(self.W_global, context)

        if context.anchor is not None:
            g = mean(context.anchor)
            fixed = gate(functional.linear(g, *query), functional.linear(g, *key))
            gain = fixed[:, 0] * spectral_bound(value[0])
            return Bound(lambda y: fixed * functional.linear(mean(y), *value), gain, per_graph=True)

        parts = (query, key, value)
        weights = torch.cat([weight for weight, _ in parts])
        biases = torch.cat([w.new_zeros(self.dim) if bias is None else bias for w, bias in parts])
        return Bound(OfMean(mean, Gated(Affine.of(weights, biases))), per_graph=True)

    def output_weights(self) -> list[Tensor]:
        return [self.W_global.weight]
