"""Operators over each node's best matches within its graph."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from silva_operators.arguments import check_positive
from silva_operators.binding import Bound, Context, GlobalTerm, LocalTerm
from silva_operators.contraction import sparse_gain, spectral_bound
from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import is_transformed, widened
from silva_operators.kernels.product import affine
from silva_operators.kernels.sparse import aggregate, edge_dot
from silva_operators.kernels.top_k import top_k
from silva_operators.structure import Structure

_Map = Callable[[Tensor], Tensor]


class _Matches(NamedTuple):
    """k edges for every node. Where a graph is too small, the spare ones are loops."""

    adjacency: Adjacency
    present: Tensor

    @classmethod
    def of(cls, found: Tensor) -> Self:
        rows = found.shape[0]
        own = torch.arange(rows, dtype=found.dtype, device=found.device)[:, None].expand_as(found)
        sources = torch.where(found < 0, own, found)
        adjacency = Adjacency.from_edges(
            sources.flatten(), own.flatten(), rows, rows, in_range=True
        )
        # A row that found nobody uses itself.
        is_first = torch.arange(found.shape[1], device=found.device) == 0
        return cls(adjacency, (found >= 0) | is_first)

    def sum(self, weights: Tensor, y: Tensor) -> Tensor:
        return aggregate(weights.reshape(-1, 1), y.unsqueeze(1), self.adjacency).squeeze(1)

    def gain(self, weights: Tensor, context: Context) -> Tensor:
        return sparse_gain(weights.reshape(-1, 1), self.adjacency, context)[:, 0]


def _recomputed(step: Callable[[Tensor, Tensor], Tensor], y: Tensor, found: Tensor) -> Tensor:
    """Keep only the signal and the choices for backward."""
    if not torch.is_grad_enabled() or is_transformed() or torch.compiler.is_compiling():
        return step(y, found)
    out: Tensor = checkpoint(step, y, found, use_reentrant=False, preserve_rng_state=False)
    return out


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
        project = affine(weight, bias, context.like)
        mean = structure.reducer(widened(context.like), mean=True)

        def find(y: Tensor) -> Tensor:
            # Distances come from dot products, which cancel badly far from the origin.
            y = widened(y.detach())
            y = y - structure.to_rows(mean(y))
            offset = -0.5 * y.square().sum(1)
            return top_k(y, y, offset, structure.batch, _capped(self.k, structure), True)

        def shares(matches: _Matches) -> Tensor:
            present = widened(matches.present.to(context.like.dtype))
            return present / present.sum(1, keepdim=True)

        def average(y: Tensor, found: Tensor) -> Tensor:
            matches = _Matches.of(found)
            return project(matches.sum(shares(matches), y))

        chooser = context.frozen if context.anchor is None else context.anchor
        if chooser is None:
            return Bound(lambda y: _recomputed(average, y, find(y)))
        matches = _Matches.of(find(chooser))
        weights, gain = shares(matches), None
        if context.anchor is not None:
            gain = matches.gain(weights, context) * spectral_bound(weight)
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
        query, value = self._folded_query(context), self.read(self.W_v, context)
        project = affine(*value, context.like)

        def attend(y: Tensor, matches: _Matches, weights: Tensor | None = None) -> Tensor:
            weights = self._weights(y, query, matches) if weights is None else weights
            return project(matches.sum(weights, y))

        def step(y: Tensor) -> Tensor:
            found = self._find(y, query, context.structure)
            return _recomputed(lambda y, found: attend(y, _Matches.of(found)), y, found)

        chooser = context.frozen if context.anchor is None else context.anchor
        if chooser is None:
            return Bound(step)
        matches = _Matches.of(self._find(chooser, query, context.structure))
        if context.anchor is None:
            return Bound(lambda y: attend(y, matches))
        weights = self._weights(context.anchor, query, matches)
        gain = matches.gain(weights, context) * spectral_bound(value[0])
        return Bound(lambda y: attend(y, matches, weights), gain)

    def attention_weights(self, z: Tensor, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each node's matches and their weights, both (nodes, k); spare places hold -1 and 0."""
        self.check_signal(z)
        context = Context(Structure(z, batch=batch), z)
        query = self._folded_query(context)
        found = self._find(z, query, context.structure)
        return found.long(), self._weights(z, query, _Matches.of(found))

    def output_weights(self) -> list[Tensor]:
        return [self.W_v.weight]

    def extra_repr(self) -> str:
        return f"k={self.k}"

    def _folded_query(self, context: Context) -> _Map:
        """One map whose image, dotted with the signal itself, gives the scores."""
        weight, bias = self.read_scaled(self.W_q, context, 1 / math.sqrt(self.dim))
        key_weight, key_bias = self.read(self.W_k, context)
        weight = key_weight.T @ weight
        if key_bias is not None:
            # It shifts a row's scores alike, so its gradient is zero; DDP still expects one.
            weight = weight + 0 * key_bias
        return affine(weight, None if bias is None else bias @ key_weight, context.like)

    def _find(self, y: Tensor, query: _Map, structure: Structure) -> Tensor:
        with torch.no_grad():
            queries = query(y).detach()
        return top_k(queries, y.detach(), None, structure.batch, _capped(self.k, structure), False)

    def _weights(self, y: Tensor, query: _Map, matches: _Matches) -> Tensor:
        queries = query(y)
        scores = edge_dot(queries.unsqueeze(1), y.unsqueeze(1), matches.adjacency)
        return torch.where(matches.present, scores.view_as(matches.present), -math.inf).softmax(1)
