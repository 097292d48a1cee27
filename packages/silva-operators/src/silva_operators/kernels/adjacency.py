"""The sparse pattern that every edge kernel walks."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import opaque
from silva_operators.kernels.library import call, is_native

MAX_ITEMS = 2**31 - 2


def can_read(tensor: Tensor) -> bool:
    """False while a CUDA graph is being captured, which forbids reading values on the host."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


class Adjacency(NamedTuple):
    """Edges sorted by target, with a second order by source for transposed products.

    A *slot* is an edge's position in the order by target; per-edge tensors are in slot order.
    Always build one with :meth:`from_edges`, which validates what compiled code will trust.
    """

    row_starts: Tensor
    """(targets + 1,): the first slot of each target."""
    column_starts: Tensor
    """(sources + 1,): where each source begins in :attr:`column_slots`."""
    table: Tensor
    """(4, edges): :attr:`source`, :attr:`target`, :attr:`column_slots` and :attr:`order`."""

    @classmethod
    def from_edges(
        cls,
        source: Tensor,
        target: Tensor,
        num_sources: int,
        num_targets: int,
        *,
        in_range: bool = False,
    ) -> Self:
        """Sort edges, keeping duplicates and the given order within each target.

        ``in_range`` vouches for the ends, which spares a device a read by the host. Compiled code
        never takes that on trust.
        """
        packed = _sort_edges(source, target, num_sources, num_targets, in_range)
        sizes = [num_targets + 1, num_sources + 1, 4 * source.shape[0]]
        row_starts, column_starts, table = packed.split_with_sizes(sizes)
        return cls(row_starts, column_starts, table.view(4, source.shape[0]))

    @property
    def num_targets(self) -> int:
        return self.row_starts.shape[0] - 1

    @property
    def num_sources(self) -> int:
        return self.column_starts.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.table.shape[1]

    @property
    def source(self) -> Tensor:
        return self.table[0]

    @property
    def target(self) -> Tensor:
        return self.table[1]

    @property
    def column_slots(self) -> Tensor:
        """The slots, sorted by source."""
        return self.table[2]

    @property
    def order(self) -> Tensor:
        """Each slot's position in the edge list that was given."""
        return self.table[3]

    def sum_by_target(self, weights: Tensor) -> Tensor:
        """(edges, heads) to (targets, heads)."""
        return _sum_by(self.target, weights, self.num_targets)

    def sum_by_source(self, weights: Tensor) -> Tensor:
        """(edges, heads) to (sources, heads)."""
        return _sum_by(self.source, weights, self.num_sources)

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalise (edges, heads) scores over each target's edges."""
        index = self.target.long()[:, None].expand_as(scores)
        largest = scores.new_zeros(self.num_targets, scores.shape[1]).scatter_reduce(
            0, index, scores.detach(), "amax", include_self=False
        )
        powers = (scores - largest.gather(0, index)).exp()
        return powers / self.sum_by_target(powers).gather(0, index)

    def in_given_order(self, values: Tensor) -> Tensor:
        """Per-slot values, in the order of the edge list that was given."""
        return torch.empty_like(values).index_copy(0, self.order.long(), values)


def _sum_by(index: Tensor, weights: Tensor, size: int) -> Tensor:
    index = index.long()[:, None].expand_as(weights)
    return weights.new_zeros(size, weights.shape[1]).scatter_add(0, index, weights)


def check_endpoints(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> None:
    """Raise, naming the first edge that points outside the nodes."""
    if source.numel() == 0 or not can_read(source):
        return
    for ends, count in ((source, num_sources), (target, num_targets)):
        lowest, highest = torch.aminmax(ends)
        if lowest < 0 or highest >= count:
            edge = int(((ends < 0) | (ends >= count)).nonzero()[0])
            raise ValueError(
                f"Edge {edge} ({int(source[edge])} -> {int(target[edge])}) is out of range: there "
                f"are {count} nodes. Number the nodes from 0 to {count - 1}, in row order."
            )


def _packed(source: Tensor, target: Tensor, num_sources: int, num_targets: int, *_: bool) -> Tensor:
    size = num_targets + num_sources + 2 + 4 * source.shape[0]
    return source.new_empty(size, dtype=torch.int32)


@opaque(_packed)
def _sort_edges(
    source: Tensor, target: Tensor, num_sources: int, num_targets: int, in_range: bool
) -> Tensor:
    if source.dim() != 1 or source.shape != target.shape:
        raise ValueError(
            f"Sources {tuple(source.shape)} and targets {tuple(target.shape)} must be two lists "
            "of one length."
        )
    if (size := max(len(source), num_sources, num_targets)) > MAX_ITEMS:
        raise ValueError(f"{size} nodes or edges exceed the limit of {MAX_ITEMS}; split the batch.")
    if is_native(source) or not in_range:
        check_endpoints(source, target, num_sources, num_targets)
    source, target = source.int().contiguous(), target.int().contiguous()
    if is_native(source):
        packed = _packed(source, target, num_sources, num_targets)
        sizes = (len(source), num_sources, num_targets)
        call("sort_edges", torch.float32, source, target, *sizes, packed)
        return packed
    target, order = target.sort(stable=True)
    source = source[order]
    columns, column_slots = source.sort(stable=True)
    starts = [
        torch.searchsorted(ids, torch.arange(count + 1, dtype=ids.dtype, device=ids.device))
        for ids, count in ((target, num_targets), (columns, num_sources))
    ]
    return torch.cat([part.int() for part in (*starts, source, target, column_slots, order)])
