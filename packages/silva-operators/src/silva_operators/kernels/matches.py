"""Sums and attention over each row's best matches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import is_transformed
from silva_operators.kernels.product import Affine
from silva_operators.kernels.sparse import aggregate, edge_dot, spread
from silva_operators.kernels.terms import Kept, Term, Totals
from silva_operators.kernels.top_k import top_k


class Matches(NamedTuple):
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

    def spread(self, weights: Tensor, grad: Tensor) -> Tensor:
        """The transpose of :meth:`sum`."""
        return spread(weights.reshape(-1, 1), grad.unsqueeze(1), self.adjacency).squeeze(1)

    def dots(self, queries: Tensor, y: Tensor) -> Tensor:
        return edge_dot(queries.unsqueeze(1), y.unsqueeze(1), self.adjacency).view_as(self.present)

    def softmax(self, queries: Tensor, y: Tensor) -> Tensor:
        return torch.where(self.present, self.dots(queries, y), -math.inf).softmax(1)


def recomputed(step: Callable[[Tensor, Tensor], Tensor], y: Tensor, found: Tensor) -> Tensor:
    """Keep only the signal and the choices for backward."""
    if not torch.is_grad_enabled() or is_transformed() or torch.compiler.is_compiling():
        return step(y, found)
    out: Tensor = checkpoint(step, y, found, use_reentrant=False, preserve_rng_state=False)
    return out


@dataclass(frozen=True)
class MatchAttention(Term):
    """``value`` of the softmax-weighted sum over the k largest ``query(y)[i] . y[j]``."""

    query: Affine
    value: Affine
    batch: Tensor | None
    k: int

    def find(self, y: Tensor) -> Tensor:
        with torch.no_grad():
            queries = self.query(y).detach()
        return top_k(queries, y.detach(), None, self.batch, self.k, False)

    def attend(self, y: Tensor, matches: Matches) -> Tensor:
        return self.value(matches.sum(matches.softmax(self.query(y), y), y))

    def __call__(self, y: Tensor) -> Tensor:
        return recomputed(lambda y, found: self.replay(y, (found,)), y, self.find(y))

    def replay(self, y: Tensor, kept: Kept) -> Tensor:
        return self.attend(y, Matches.of(kept[0]))

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        queries = self.query.apply(y)
        found = top_k(queries, y, None, self.batch, self.k, False)
        matches = Matches.of(found)
        weights = matches.softmax(queries, y)
        return self.value.apply(matches.sum(weights, y)), (found, weights)

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        matches, weights = Matches.of(kept[0]), kept[1]
        grad_sums = self.value.backward(grad, matches.sum(weights, y), (), totals)
        pulls = weights * matches.dots(grad_sums, y)
        grad_scores = pulls - weights * pulls.sum(1, keepdim=True)
        grad_y = self.query.backward(matches.sum(grad_scores, y), y, (), totals)
        grad_y += matches.spread(weights, grad_sums)
        return grad_y.add_(matches.spread(grad_scores, self.query.apply(y)))
