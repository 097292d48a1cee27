"""Global terms that depend on each graph's mean signal."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.binding import Bound, Context, GlobalTerm
from silva_operators.contraction import spectral_bound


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
        mean = context.structure.reducer(context.like, mean=True)
        weight, bias = self.read(self.proj, context)
        gain = None if context.anchor is None else spectral_bound(weight)
        return Bound(lambda y: functional.linear(mean(y), weight, bias), gain, per_graph=True)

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
            fixed = _gate(functional.linear(g, *query), functional.linear(g, *key))
            gain = fixed[:, 0] * spectral_bound(value[0])
            return Bound(lambda y: fixed * functional.linear(mean(y), *value), gain, per_graph=True)

        # The products are tiny, so their cost is in the calls, and one does all three.
        parts = (query, key, value)
        matrix = torch.cat([weight for weight, _ in parts]).T.contiguous()
        biases = torch.cat([w.new_zeros(self.dim) if bias is None else bias for w, bias in parts])

        def step(y: Tensor) -> Tensor:
            q, k, v = torch.addmm(biases, mean(y), matrix).chunk(3, dim=1)
            return _gate(q, k) * v

        return Bound(step, per_graph=True)

    def output_weights(self) -> list[Tensor]:
        return [self.W_global.weight]


def _gate(query: Tensor, key: Tensor) -> Tensor:
    return torch.sigmoid((query * key).sum(1, keepdim=True))
