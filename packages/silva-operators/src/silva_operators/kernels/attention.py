"""Graph attention, from the signal to the aggregated messages."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import Gradients, fuse
from silva_operators.kernels.library import call
from silva_operators.kernels.memory import empty
from silva_operators.kernels.product import (
    add_product,
    add_weight_gradients,
    matrix_gradient,
    product,
    whole_vector,
)
from silva_operators.kernels.sparse import aggregate
from silva_operators.kernels.terms import Kept, Term, Totals


@dataclass(frozen=True)
class FoldedAttention(Term):
    """Graph attention with everything that does not depend on the signal folded into matrices."""

    arguments: tuple[Any, ...]
    """What the kernel takes after the signal."""
    signal_shape: tuple[int, int]

    @classmethod
    def of(
        cls,
        adjacency: Adjacency,
        values: Tensor | None,
        source_scores: Tensor,
        target_scores: Tensor,
        edge_scores: Tensor | None,
        features: Tensor | None,
        output: Tensor | None,
        slope: float,
    ) -> Self:
        """Lay the parts out for the kernel.

        Args:
            adjacency: A square pattern.
            values: (heads * channels, width) projection, or None for every head to aggregate the
                signal itself.
            source_scores: (heads, width), from the signal to a node's score as a source.
            target_scores: (heads, width), the same as a target.
            edge_scores: (edges, heads) in slot order, or None.
            features: (edges, count) edge features that each head aggregates too, or None.
            output: Projects the aggregates, laid out as heads x channels and then heads x count;
                None returns them as they are.
            slope: Of the LeakyReLU.
        """
        heads, width = source_scores.shape
        spare = -heads % 4
        parts = [functional.pad(part, (0, 0, 0, spare)) for part in (source_scores, target_scores)]
        projection = torch.cat(parts if values is None else [values, *parts])
        if values is not None:
            projection = functional.pad(projection, (0, 0, 0, -len(projection) % whole_vector()))
        if edge_scores is not None:
            edge_scores = functional.pad(edge_scores, (0, spare))
        matrices = (projection.T, edge_scores, features, None if output is None else output.T)
        laid_out = [None if matrix is None else matrix.contiguous() for matrix in matrices]
        sizes = (heads, 0 if values is None else values.shape[0])
        return cls((*laid_out, *adjacency, *sizes, float(slope)), (adjacency.num_targets, width))

    @property
    def vanishes_at_zero(self) -> bool:
        return self.arguments[2] is None  # edge features send messages even then

    def __call__(self, y: Tensor) -> Tensor:
        return _attend(self._checked(y), *self.arguments)

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        return _graph_attention_forward(self._checked(y), *self.arguments), ()

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        projection, edge_scores, features, output = self.arguments[:4]
        run, (to_signal, to_sums) = _Pass(y, *self.arguments), self._transposes
        if to_sums is not None:
            if totals.wants(output):
                add_weight_gradients(run.sums(), grad, output, None, totals)
            grad = product(grad, to_sums)
        of_edges = (totals.buffer(edge_scores), totals.buffer(features))
        grad_nodes, grad_shared = run.backward(grad, *of_edges)
        add_weight_gradients(y, grad_nodes, projection, None, totals)
        return add_product(grad_shared, grad_nodes, to_signal)

    @cached_property
    def _transposes(self) -> tuple[Tensor, Tensor | None]:
        projection, _, _, output = self.arguments[:4]
        return projection.T.contiguous(), None if output is None else output.T.contiguous()

    def _checked(self, y: Tensor) -> Tensor:
        if y.shape != self.signal_shape:
            raise ValueError(
                f"Expected a signal of shape {self.signal_shape}, not {tuple(y.shape)}."
            )
        return y


def attention_weights(
    adjacency: Adjacency, source: Tensor, target: Tensor, edge: Tensor | None, slope: float
) -> Tensor:
    """(edges, heads) softmax weights, from (nodes, heads) and (edges, heads) scores."""
    scores = source.index_select(0, adjacency.source) + target.index_select(0, adjacency.target)
    return adjacency.softmax(
        functional.leaky_relu(scores if edge is None else scores + edge, slope)
    )


def aggregate_features(weights: Tensor, features: Tensor, adjacency: Adjacency) -> Tensor:
    """Each head's weighted sum of (edges, count) features, as (targets, heads * count)."""
    slots = torch.arange(adjacency.num_edges + 1, dtype=torch.int32, device=weights.device)
    table = torch.stack([slots[:-1], adjacency.target, slots[:-1], adjacency.order])
    by_edge = Adjacency(adjacency.row_starts, slots, table)
    sums = [
        aggregate(head, features[:, None], by_edge)[:, 0] for head in torch.split(weights, 1, dim=1)
    ]
    return torch.cat(sums, dim=1)


def _graph_attention_twin(
    y: Tensor,
    projection: Tensor,
    edge_scores: Tensor | None,
    features: Tensor | None,
    output: Tensor | None,
    rows: Tensor,
    columns: Tensor,
    table: Tensor,
    heads: int,
    value_width: int,
    slope: float,
) -> Tensor:
    adjacency = Adjacency(rows, columns, table)
    nodes = y @ projection
    source, target = (nodes.narrow(1, value_width + at, heads) for at in (0, heads + -heads % 4))
    edge = None if edge_scores is None else edge_scores[:, :heads]
    weights = attention_weights(adjacency, source, target, edge, slope)
    if value_width:
        values = torch.unflatten(nodes[:, :value_width], 1, (heads, value_width // heads))
    else:
        values = y[:, None].expand(-1, heads, -1)
    sums = aggregate(weights, values, adjacency).flatten(1)
    if features is not None:
        sums = torch.cat([sums, aggregate_features(weights, features, adjacency)], dim=1)
    return sums if output is None else sums @ output


class _Pass:
    """The projected nodes, and the arguments that both compiled passes start with."""

    def __init__(
        self,
        y: Tensor,
        projection: Tensor,
        edge_scores: Tensor | None,
        features: Tensor | None,
        output: Tensor | None,
        rows: Tensor,
        columns: Tensor,
        table: Tensor,
        heads: int,
        value_width: int,
        slope: float,
    ) -> None:
        self.nodes, self.shared = product(y, projection), None if value_width else y
        channels = value_width // heads or y.shape[1]
        count = 0 if features is None else features.shape[1]
        self.width, self.edges, self.columns = heads * (channels + count), table.shape[1], columns
        tensors = (self.shared, edge_scores, features, rows, table)
        sizes = (y.shape[0], self.edges, heads, channels, count)
        self.arguments = (self.nodes, projection.shape[1], value_width, *tensors, *sizes, slope)

    def sums(self) -> Tensor:
        out = empty(self.nodes, self.nodes.shape[0], self.width)
        call("attention_forward", out.dtype, *self.arguments, out)
        return out

    def backward(self, grad: Tensor, *of_edges: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The gradients of the nodes and the shared signal; it adds to those of the edges."""
        deferred = empty(grad, self.edges, 8)
        of_nodes = empty(grad, *self.nodes.shape)
        of_shared = None if self.shared is None else empty(grad, *self.shared.shape)
        results = (of_nodes, of_shared, *of_edges)
        call(
            "attention_backward",
            grad.dtype,
            *self.arguments,
            self.columns,
            grad,
            deferred,
            *results,
        )
        return of_nodes, of_shared


def _graph_attention_forward(
    y: Tensor,
    projection: Tensor,
    edge_scores: Tensor | None,
    features: Tensor | None,
    output: Tensor | None,
    rows: Tensor,
    columns: Tensor,
    table: Tensor,
    heads: int,
    value_width: int,
    slope: float,
) -> Tensor:
    matrices = (projection, edge_scores, features, output)
    sums = _Pass(y, *matrices, rows, columns, table, heads, value_width, slope).sums()
    return sums if output is None else product(sums, output)


def _graph_attention_backward(grad: Tensor, y: Tensor, *arguments: Any) -> Gradients:
    run, (projection, edge_scores, features, output) = _Pass(y, *arguments), arguments[:4]
    of_edges = [
        None if part is None else torch.zeros_like(part) for part in (edge_scores, features)
    ]
    grad_sums = grad if output is None else product(grad, output.T)
    grad_nodes, grad_shared = run.backward(grad_sums, *of_edges)
    grads: Gradients = [
        add_product(grad_shared, grad_nodes, projection.T),
        lambda: matrix_gradient(y, grad_nodes, projection),
        *(gradient for gradient in of_edges if gradient is not None),
    ]
    return grads if output is None else [*grads, lambda: matrix_gradient(run.sums(), grad, output)]


def _fake(y: Tensor, *arguments: Any) -> Tensor:
    _, _, features, output, *_, heads, value_width, _ = arguments
    count = 0 if features is None else features.shape[1]
    width = (value_width or heads * y.shape[1]) + heads * count
    return y.new_empty(y.shape[0], width if output is None else output.shape[1])


_attend = fuse(
    _graph_attention_twin, _graph_attention_forward, _graph_attention_backward, fake=_fake
)
