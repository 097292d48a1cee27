"""Global terms in which one sample's channels attend to each other."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.arguments import check_heads
from silva_operators.binding import Bound, Context, GlobalTerm
from silva_operators.kernels.channel_attention import (
    ChannelAttention,
    attend_channels,
    channel_weights,
)
from silva_operators.kernels.dispatch import widened
from silva_operators.kernels.product import Affine
from silva_operators.structure import Structure

_Factors = Callable[[Tensor], tuple[Tensor, Tensor]]


class _ChannelAttention(GlobalTerm):
    """The output y A, where A is the row softmax of a rank-one matrix."""

    def _factors(self, context: Context) -> _Factors:
        """A function from the signal to the scaled query and the key."""
        raise NotImplementedError

    def bind(self, context: Context) -> Bound:
        factors = self._factors(context)
        if context.anchor is None:
            return Bound(lambda y: attend_channels(y, *factors(y)))
        query, key = factors(context.anchor)
        # Rows of A sum to 1, so by Schur's test its gain is the root of its largest column sum.
        column_sums = attend_channels(widened(torch.ones_like(key)), widened(query), widened(key))
        largest = context.structure.largest_per_graph(column_sums.amax(1, keepdim=True))
        return Bound(lambda y: attend_channels(y, query, key), largest[:, 0].clamp(min=1).sqrt())

    def attention_weights(self, z: Tensor) -> Tensor:
        """The (samples, dim, dim) matrices A."""
        self.check_signal(z)
        return channel_weights(*self._factors(Context(Structure(z), z))(z))


class ChannelSelfAttentionGlobal(_ChannelAttention):
    r"""Per sample :math:`y A`, named ``"channel_attention"``.

    :math:`A` is the row softmax of :math:`q k^T / \sqrt d`, with :math:`q = W_q y` and
    :math:`k = W_k y`. On the compiled backend it is never stored.

    Args:
        dim: The signal's width.
        bias: Whether the projections have biases.
    """

    def __init__(self, dim: int, bias: bool = True) -> None:
        super().__init__(dim)
        self.W_q = nn.Linear(dim, dim, bias=bias)
        self.W_k = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        return Bound(self._folded(context)) if context.anchor is None else super().bind(context)

    def _factors(self, context: Context) -> _Factors:
        term = self._folded(context)
        return lambda y: (term.query(y), term.key(y))

    def _folded(self, context: Context) -> ChannelAttention:
        query = self.read_scaled(self.W_q, context, 1 / math.sqrt(self.dim))
        return ChannelAttention(Affine.of(*query), Affine.of(*self.read(self.W_k, context)))


class MultiHeadChannelAttentionGlobal(_ChannelAttention):
    r"""Per sample :math:`y A`, named ``"multi_head_channel_attention"``.

    :math:`W_q y`, :math:`W_k y` and :math:`W_v y` are split into ``heads`` tokens that attend to
    each other. With :math:`m` the result projected by :math:`W_o`, :math:`A` is the row softmax of
    :math:`m m^T / \sqrt d`.

    Args:
        dim: The signal's width.
        heads: The number of tokens; it divides ``dim``.
        bias: Whether the projections have biases.
    """

    def __init__(self, dim: int, heads: int = 4, bias: bool = True) -> None:
        super().__init__(dim)
        check_heads(dim, heads)
        self.heads = heads
        self.W_q = nn.Linear(dim, dim, bias=bias)
        self.W_k = nn.Linear(dim, dim, bias=bias)
        self.W_v = nn.Linear(dim, dim, bias=bias)
        self.W_o = nn.Linear(dim, dim, bias=bias)

    def _factors(self, context: Context) -> _Factors:
        tokens = (self.heads, self.dim // self.heads)
        query = self.read_scaled(self.W_q, context, 1 / math.sqrt(tokens[1]))
        key, value, output = (self.read(part, context) for part in (self.W_k, self.W_v, self.W_o))

        def factors(y: Tensor) -> tuple[Tensor, Tensor]:
            parts = (functional.linear(y, *projection) for projection in (query, key, value))
            q, k, v = (torch.unflatten(part, 1, tokens) for part in parts)
            mixed = functional.linear(((q @ k.mT).softmax(2) @ v).flatten(1), *output)
            return mixed / math.sqrt(self.dim), mixed

        return factors
