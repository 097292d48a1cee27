"""Operators over each node's best matches within its graph."""

import math

from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.binding import Bound, Context, GlobalTerm, LocalTerm
from silva_operators.contraction import sparse_gain, spectral_bound
from silva_operators.kernels.dispatch import widened
from silva_operators.kernels.matches import MatchAttention, Matches, recomputed
from silva_operators.kernels.product import Affine
from silva_operators.kernels.top_k import top_k
from silva_operators.structure import Structure


def _gain(matches: Matches, weights: Tensor, context: Context) -> Tensor:
    return sparse_gain(weights.reshape(-1, 1), matches.adjacency, context)[:, 0]


def _capped(k: int, structure: Structure) -> int:
    return max(1, min(k, structure.num_nodes))


class TopKLocal(LocalTerm):
    """:math:`W` times the mean of the k nearest other rows of the graph; the local ``"topk"``.

    Distance is Euclidean. k is capped at the rows there are, and a lone row uses itself. The choice
    of neighbours carries no gradient.

    Args:
        dim: The signal's width.
        k: The number of neighbours.
        bias: Whether :math:`W` has a bias.
    """

    discrete = True

    def __init__(self, dim: int, k: int = 4, bias: bool = False) -> None:
        super().__init__(dim)
        check_positive(k=k)
        self.k = k
        self.proj = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        structure, (weight, bias) = context.structure, self.read(self.proj, context)
        project = Affine.of(weight, bias)
        mean = structure.reducer(widened(context.like), mean=True)

        def find(y: Tensor) -> Tensor:
            # Distances come from dot products, which cancel badly far from the origin.
            y = widened(y.detach())
            y = y - structure.to_rows(mean(y))
            offset = -0.5 * y.square().sum(1)
            return top_k(y, y, offset, structure.batch, _capped(self.k, structure), True)

        def shares(matches: Matches) -> Tensor:
            present = widened(matches.present.to(context.like.dtype))
            return present / present.sum(1, keepdim=True)

        def average(y: Tensor, found: Tensor) -> Tensor:
            matches = Matches.of(found)
            return project(matches.sum(shares(matches), y))

        chooser = context.frozen if context.anchor is None else context.anchor
        if chooser is None:
            return Bound(lambda y: recomputed(average, y, find(y)))
        matches = Matches.of(find(chooser))
        weights, gain = shares(matches), None
        if context.anchor is not None:
            gain = _gain(matches, weights, context) * spectral_bound(weight)
        return Bound(lambda y: project(matches.sum(weights, y)), gain)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight]

    def extra_repr(self) -> str:
        return f"k={self.k}"


class TopKGlobalAttention(GlobalTerm):
    r"""Attention over each node's k best matches in its graph; the global ``"topk"``.

    The softmax of the k largest :math:`W_q y_i \cdot W_k y_j / \sqrt d`, the node itself included,
    weighs :math:`W_v y_j`. Time is quadratic in a graph's nodes, and memory linear.

    Args:
        dim: The signal's width.
        k: The number of matches, capped at the graph's nodes.
        bias: Whether the three projections have biases.
    """

    discrete = True

    def __init__(self, dim: int, k: int = 16, bias: bool = True) -> None:
        super().__init__(dim)
        check_positive(k=k)
        self.k = k
        self.W_q = nn.Linear(dim, dim, bias=bias)
        self.W_k = nn.Linear(dim, dim, bias=bias)
        self.W_v = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        term = self._folded(context)
        chooser = context.frozen if context.anchor is None else context.anchor
        if chooser is None:
            return Bound(term)
        matches = Matches.of(term.find(chooser))
        if context.anchor is None:
            return Bound(lambda y: term.attend(y, matches))
        weights = matches.softmax(term.query(context.anchor), context.anchor)
        gain = _gain(matches, weights, context) * spectral_bound(term.value.matrix.T)
        return Bound(lambda y: term.value(matches.sum(weights, y)), gain)

    def attention_weights(self, z: Tensor, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each node's matches and their weights, both (nodes, k); spare places hold -1 and 0."""
        self.check_signal(z)
        term = self._folded(Context(Structure(z, batch=batch), z))
        found = term.find(z)
        return found.long(), Matches.of(found).softmax(term.query(z), z)

    def output_weights(self) -> list[Tensor]:
        return [self.W_v.weight]

    def extra_repr(self) -> str:
        return f"k={self.k}"

    def _folded(self, context: Context) -> MatchAttention:
        """The key's map is folded into the query's, whose image is dotted with the signal."""
        weight, bias = self.read_scaled(self.W_q, context, 1 / math.sqrt(self.dim))
        key_weight, key_bias = self.read(self.W_k, context)
        weight = key_weight.T @ weight
        if key_bias is not None:
            # It shifts a row's scores alike, so its gradient is zero; DDP still expects one.
            weight = weight + 0 * key_bias
        query = Affine.of(weight, None if bias is None else bias @ key_weight)
        value, structure = Affine.of(*self.read(self.W_v, context)), context.structure
        return MatchAttention(query, value, structure.batch, _capped(self.k, structure))
