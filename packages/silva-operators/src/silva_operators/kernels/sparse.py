"""The two sparse products: weights times values, and a dot product per edge.

Each is the other's derivative. Neither makes a tensor of size edges x width, except in its twin,
which runs only for double backward and under ``torch.func``.
"""

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import Gradients, fuse
from silva_operators.kernels.library import call, is_native


def aggregate(weights: Tensor, values: Tensor, adjacency: Adjacency) -> Tensor:
    """Sum each target's weighted sources, per head.

    Args:
        weights: (edges, heads), in slot order.
        values: (sources, heads, channels).
        adjacency: The pattern.

    Returns:
        (targets, heads, channels).
    """
    _check_shape("values", values, (adjacency.num_sources, *values.shape[-2:]))
    _check_shape("weights", weights, (adjacency.num_edges, values.shape[1]))
    return _aggregate(values, weights, *adjacency)


def spread(weights: Tensor, grad: Tensor, adjacency: Adjacency) -> Tensor:
    """The transpose of :func:`aggregate`, from targets to sources, with no gradient."""
    _check_shape("grad", grad, (adjacency.num_targets, *grad.shape[-2:]))
    _check_shape("weights", weights, (adjacency.num_edges, grad.shape[1]))
    by_source = (adjacency.column_starts, adjacency.target, adjacency.column_slots)
    return _weighted_sum(grad, weights, *by_source)


def edge_dot(targets: Tensor, sources: Tensor, adjacency: Adjacency) -> Tensor:
    """Dot each edge's two ends, both (nodes, heads, channels), giving (edges, heads)."""
    _check_shape("targets", targets, (adjacency.num_targets, *targets.shape[-2:]))
    _check_shape("sources", sources, (adjacency.num_sources, *targets.shape[1:]))
    return _edge_dot(targets, sources, *adjacency)


def _check_shape(name: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
    if not torch.compiler.is_compiling() and tensor.shape != expected:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but the edges need {expected}.")


def _aggregate_twin(
    values: Tensor, weights: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Tensor:
    messages = weights[:, :, None] * values.index_select(0, table[0])
    return messages.new_zeros(rows.shape[0] - 1, *values.shape[1:]).index_add(0, table[1], messages)


def _edge_dot_twin(
    targets: Tensor, sources: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Tensor:
    return (targets.index_select(0, table[1]) * sources.index_select(0, table[0])).sum(2)


def _bags(starts: Tensor, ends: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """One embedding bag per head and row, over a table with one line per node and head."""
    head = torch.arange(heads, device=ends.device)[:, None]
    return (ends.long() * heads + head).flatten(), (starts[:-1] + head * len(ends)).flatten()


def _weighted_sum(
    values: Tensor, weights: Tensor, starts: Tensor, ends: Tensor, slots: Tensor | None
) -> Tensor:
    """Row r sums ``weights[slot] * values[ends[slot]]`` over its share of ``slots``."""
    rows, (_, heads, channels) = len(starts) - 1, values.shape
    if len(ends) == 0 or values.numel() == 0:
        return values.new_zeros(rows, heads, channels)
    if is_native(values):
        out = values.new_empty(rows, heads, channels)
        sizes = (rows, heads, channels)
        call("aggregate", values.dtype, values, weights, starts, ends, slots, *sizes, out)
        return out
    if slots is not None:
        weights, ends = weights.index_select(0, slots), ends.index_select(0, slots)
    lines, offsets = _bags(starts, ends, heads)
    sums = functional.embedding_bag(
        lines, values.flatten(0, 1), offsets, mode="sum", per_sample_weights=weights.T.flatten()
    )
    return sums.view(heads, rows, channels).transpose(0, 1).contiguous()


def _aggregate_forward(
    values: Tensor, weights: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Tensor:
    return _weighted_sum(values, weights, rows, table[0], None)


def _edge_dot_forward(
    targets: Tensor, sources: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Tensor:
    edges, (count, heads, _) = table.shape[1], targets.shape
    if edges == 0 or targets.numel() == 0:
        return targets.new_zeros(edges, heads)
    if is_native(targets):
        out = targets.new_empty(edges, heads)
        call("edge_dot", targets.dtype, targets, sources, rows, table, *targets.shape, out)
        return out
    lines, offsets = _bags(rows, table[0], heads)
    bag = (table[1] + count * torch.arange(heads, device=table.device)[:, None]).flatten()
    # The gradient of a bag's weights is this very product, on every device.
    dots: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        targets.transpose(0, 1).flatten(0, 1), sources.flatten(0, 1), lines, offsets, bag, 0
    )
    return dots.view(heads, edges).T.contiguous()


def _aggregate_backward(
    grad: Tensor, values: Tensor, weights: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Gradients:
    return [
        lambda: _weighted_sum(grad, weights, columns, table[1], table[2]),
        lambda: _edge_dot_forward(grad, values, rows, columns, table),
    ]


def _edge_dot_backward(
    grad: Tensor, targets: Tensor, sources: Tensor, rows: Tensor, columns: Tensor, table: Tensor
) -> Gradients:
    return [
        lambda: _weighted_sum(sources, grad, rows, table[0], None),
        lambda: _weighted_sum(targets, grad, columns, table[1], table[2]),
    ]


_aggregate = fuse(
    _aggregate_twin,
    _aggregate_forward,
    _aggregate_backward,
    fake=lambda values, _, rows, *__: values.new_empty(rows.shape[0] - 1, *values.shape[1:]),
    portable=True,
)
_edge_dot = fuse(
    _edge_dot_twin,
    _edge_dot_forward,
    _edge_dot_backward,
    fake=lambda targets, *rest: targets.new_empty(rest[-1].shape[1], targets.shape[1]),
    portable=True,
)
