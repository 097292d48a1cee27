"""Graph attention, from the signal to the aggregated messages."""

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import Gradients, fuse
from silva_operators.kernels.library import call
from silva_operators.kernels.product import product, transposed_product, whole_vector
from silva_operators.kernels.sparse import aggregate


class FoldedAttention:
    """Graph attention with everything that does not depend on the signal folded into matrices.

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

    def __init__(
        self,
        adjacency: Adjacency,
        values: Tensor | None,
        source_scores: Tensor,
        target_scores: Tensor,
        edge_scores: Tensor | None,
        features: Tensor | None,
        output: Tensor | None,
        slope: float,
    ) -> None:
        heads, self.width = source_scores.shape
        spare = -heads % 4
        parts = [functional.pad(part, (0, 0, 0, spare)) for part in (source_scores, target_scores)]
        projection = torch.cat(parts if values is None else [values, *parts])
        if values is not None:
            projection = functional.pad(projection, (0, 0, 0, -len(projection) % whole_vector()))
        if edge_scores is not None:
            edge_scores = functional.pad(edge_scores, (0, spare))
        value_width = 0 if values is None else values.shape[0]
        self.num_nodes = adjacency.num_targets
        self.arguments = (
            projection.T.contiguous(),
            edge_scores,
            features,
            None if output is None else output.T.contiguous(),
            *adjacency,
            heads,
            value_width,
            float(slope),
        )

    def __call__(self, y: Tensor) -> Tensor:
        if y.shape != (self.num_nodes, self.width):
            raise ValueError(
                f"Expected a signal of shape {(self.num_nodes, self.width)}, not {tuple(y.shape)}."
            )
        return _attend(y, *self.arguments)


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
        rows: Tensor,
        table: Tensor,
        heads: int,
        value_width: int,
        slope: float,
    ) -> None:
        self.nodes = product(y, projection)
        channels = value_width // heads or y.shape[1]
        count = 0 if features is None else features.shape[1]
        self.width = heads * (channels + count)
        tensors = (None if value_width else y, edge_scores, features, rows, table)
        sizes = (y.shape[0], table.shape[1], heads, channels, count)
        self.arguments = (self.nodes, projection.shape[1], value_width, *tensors, *sizes, slope)

    def sums(self) -> Tensor:
        out = self.nodes.new_empty(self.nodes.shape[0], self.width)
        call("attention_forward", out.dtype, *self.arguments, out)
        return out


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
    sums = _Pass(
        y, projection, edge_scores, features, rows, table, heads, value_width, slope
    ).sums()
    return sums if output is None else product(sums, output)


def _graph_attention_backward(
    grad: Tensor,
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
) -> Gradients:
    run = _Pass(y, projection, edge_scores, features, rows, table, heads, value_width, slope)
    grad_sums = grad if output is None else product(grad, output.T)
    grad_nodes = torch.zeros_like(run.nodes)
    grad_shared = None if value_width else torch.zeros_like(y)
    grad_scores = None if edge_scores is None else torch.empty_like(edge_scores)
    grad_features = None if features is None else torch.zeros_like(features)
    results = (grad_nodes, grad_shared, grad_scores, grad_features)
    scratch = y.new_empty(table.shape[1], 8)
    call("attention_backward", y.dtype, *run.arguments, columns, grad_sums, scratch, *results)
    grad_y = product(grad_nodes, projection.T)
    if grad_shared is not None:
        grad_y += grad_shared
    grads: Gradients = [grad_y, lambda: transposed_product(y, grad_nodes)]
    grads += [g for g in (grad_scores, grad_features) if g is not None]
    return grads if output is None else [*grads, lambda: transposed_product(run.sums(), grad)]


def _fake(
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
    width = (value_width or heads * y.shape[1]) + (
        0 if features is None else heads * features.shape[1]
    )
    return y.new_empty(y.shape[0], width if output is None else output.shape[1])


_attend = fuse(
    _graph_attention_twin, _graph_attention_forward, _graph_attention_backward, fake=_fake
)
