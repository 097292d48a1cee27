"""A batch's edges and graphs: validated and sorted once, then shared by every layer and step."""

import copy
from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException

from silva_operators.kernels.adjacency import Adjacency, can_read, check_endpoints
from silva_operators.kernels.dispatch import opaque, widened
from silva_operators.kernels.sparse import aggregate

T = TypeVar("T")


class Structure:
    """Which rows are linked, and which belong to the same graph.

    Args:
        rows: Any tensor with one row per node, on the device to use.
        edge_index: (2, edges) integers, sources in row 0. None means no edges.
        edge_attr: (edges, features) or (edges,).
        batch: (nodes,) each row's graph, in any order. None means one graph.
        num_graphs: Counts trailing empty graphs, and saves a read from the device.
    """

    def __init__(
        self,
        rows: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
    ) -> None:
        if not isinstance(rows, Tensor) or rows.dim() == 0:
            raise TypeError(f"x must be a tensor with one row per node, not {_describe(rows)}.")
        self.num_nodes, self.device = rows.shape[0], rows.device
        if batch is None and num_graphs not in (None, 1):
            raise ValueError(
                f"num_graphs={num_graphs} needs `batch`, which gives each row's graph."
            )
        self.num_graphs = 1
        if batch is not None:
            self._check_ids("batch", batch)
            if batch.shape != (self.num_nodes,):
                raise ValueError(
                    f"batch has shape {tuple(batch.shape)}, but x has {self.num_nodes} rows; "
                    "give one graph id per row."
                )
            self.num_graphs = _count_graphs(batch).shape[0] if num_graphs is None else num_graphs
            batch = _checked_batch(batch, self.num_graphs)
        self.batch = batch
        self.edge_index = self._checked(edge_index)
        self._set_edge_attr(edge_attr, None)
        self._cache: dict[str, Any] = {}

    @classmethod
    def of_samples(cls, rows: Tensor) -> Self:
        """Each row is a system of its own, and nothing is linked."""
        count = rows.shape[0]
        return cls(rows, batch=torch.arange(count, device=rows.device), num_graphs=count)

    def with_edge_attr(self, features: Tensor, basis: Tensor | None = None) -> Self:
        """The same graphs with the edge attributes ``features @ basis``.

        Attention never forms that product, so a few one-hot bond types times an embedding table
        cost far less than the embeddings would.
        """
        other = copy.copy(self)
        other._set_edge_attr(features, basis)
        return other

    def cached(self, key: str, build: Callable[[], T]) -> T:
        """Build something that depends on the edges and graphs alone, once."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]  # type: ignore[no-any-return]

    def inputs(self) -> dict[str, Any]:
        """The structure as the keyword arguments of a module's ``forward``."""
        edge_attr = self.edge_features
        if edge_attr is not None and self.edge_basis is not None:
            edge_attr = edge_attr @ self.edge_basis
        batch = self.batch
        if batch is None:
            batch = torch.zeros(self.num_nodes, dtype=torch.long, device=self.device)
        return {"edge_index": self.edge_index, "edge_attr": edge_attr, "batch": batch}

    def adjacency(self, self_loops: bool = False) -> Adjacency:
        """The sorted edges; ``self_loops`` appends a loop for every node."""

        def build() -> Adjacency:
            edges = self.edge_index
            if self_loops:
                loops = torch.arange(self.num_nodes, device=self.device)
                edges = torch.cat([edges, loops.expand(2, -1)], dim=1)
            count = self.num_nodes
            return Adjacency.from_edges(edges[0], edges[1], count, count, in_range=True)

        return self.cached(f"adjacency {self_loops}", build)

    def in_slot_order(self, values: Tensor, self_loops: bool, loop_value: float) -> Tensor:
        """(edges, columns) values in the order of :meth:`adjacency`."""
        if self_loops:
            values = torch.cat(
                [values, values.new_full((self.num_nodes, values.shape[1]), loop_value)]
            )
        return values.index_select(0, self.adjacency(self_loops).order)

    def reducer(self, like: Tensor, mean: bool) -> Callable[[Tensor], Tensor]:
        """A function from (nodes, width) to each graph's sum or mean; 0 for an empty graph."""
        batch = self.batch
        if batch is None:
            if not mean or self.num_nodes == 0:
                return lambda y: y.sum(0, keepdim=True)
            if like.dtype == torch.float16:  # the sum could overflow
                return lambda y: y.mean(0, keepdim=True)
            # Unlike that of mean, this gradient divides one row instead of all.
            return lambda y: y.sum(0, keepdim=True) / self.num_nodes
        nodes = torch.arange(self.num_nodes, device=self.device)
        members = self.cached(
            "members", lambda: Adjacency.from_edges(nodes, batch, self.num_nodes, self.num_graphs)
        )
        weights = widened(like.new_ones(self.num_nodes, 1))
        if mean:
            weights = weights / members.row_starts.diff().index_select(0, members.target)[:, None]
        return lambda y: aggregate(weights, y.unsqueeze(1), members).squeeze(1)

    def graph_sizes(self) -> Tensor:
        """The (graphs,) counts of rows."""
        if self.batch is None:
            return torch.tensor([self.num_nodes], device=self.device)
        return self.batch.bincount(minlength=self.num_graphs)

    def largest_per_graph(self, values: Tensor) -> Tensor:
        """(nodes, columns) to each graph's maxima; 0 for an empty graph."""
        index = self.inputs()["batch"][:, None].expand_as(values)
        zeros = values.new_zeros(self.num_graphs, values.shape[1])
        # The start takes part in the gradient of a tie, so it must not equal any value.
        largest = (zeros - torch.inf).scatter_reduce(0, index, values, "amax")
        return torch.where(torch.ones_like(zeros).scatter(0, index, 0.0) > 0, zeros, largest)

    def to_rows(self, per_graph: Tensor) -> Tensor:
        """Give each row its graph's entry."""
        if self.batch is None:
            return per_graph.expand(self.num_nodes, *per_graph.shape[1:])
        return per_graph.index_select(0, self.batch)

    def _check_ids(self, name: str, ids: object) -> None:
        if not isinstance(ids, Tensor) or ids.dtype not in _ID_DTYPES:
            raise TypeError(
                f"{name} must be a tensor of integers, not {_describe(ids)}; convert it with "
                f"torch.as_tensor({name}).long()."
            )
        if ids.device != self.device:
            raise ValueError(f"{name} is on {ids.device} but x is on {self.device}; move it there.")

    def _checked(self, edge_index: Tensor | None) -> Tensor:
        if edge_index is None:
            return torch.empty(2, 0, dtype=torch.long, device=self.device)
        self._check_ids("edge_index", edge_index)
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            raise ValueError(
                f"edge_index has shape {tuple(edge_index.shape)}, but must be (2, edges) with the "
                "sources in row 0; transpose a list of pairs."
            )
        return _checked_edges(edge_index, self.batch, self.num_nodes)

    def _set_edge_attr(self, features: Tensor | None, basis: Tensor | None) -> None:
        edges = self.edge_index.shape[1]
        if features is not None and (features.dim() == 0 or features.shape[0] != edges):
            raise ValueError(
                f"edge_attr has shape {tuple(features.shape)}, but there are {edges} edges; give "
                "one row per column of edge_index."
            )
        self.edge_features, self.edge_basis = features, basis


_ID_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return type(value).__name__


def _unknown_count(batch: Tensor) -> Tensor:
    try:
        return batch.new_empty(torch.library.get_ctx().new_dynamic_size())
    except DynamicOutputShapeException:
        raise  # the compiler's cue to run this part eagerly
    except RuntimeError as error:
        raise ValueError("The graphs cannot be counted without data; pass num_graphs.") from error


@opaque(_unknown_count)
def _count_graphs(batch: Tensor) -> Tensor:
    """The count travels as a size, which the compiler can follow."""
    return batch.new_empty(max(int(batch.max()) + 1, 0) if len(batch) else 0)


def _like_ids(ids: Tensor, *_: object) -> Tensor:
    return ids.new_empty(ids.shape, dtype=torch.long)


@opaque(_like_ids)
def _checked_batch(batch: Tensor, num_graphs: int) -> Tensor:
    batch = batch.to(torch.long, copy=True, memory_format=torch.contiguous_format)
    if can_read(batch) and (outside := (batch < 0) | (batch >= num_graphs)).any():
        row = int(outside.nonzero()[0])
        raise ValueError(
            f"Row {row} has graph id {int(batch[row])}, but ids run from 0 to num_graphs - 1 = "
            f"{num_graphs - 1}; renumber the graphs or raise num_graphs."
        )
    return batch


@opaque(_like_ids)
def _checked_edges(edge_index: Tensor, batch: Tensor | None, num_nodes: int) -> Tensor:
    edge_index = edge_index.to(torch.long, copy=True, memory_format=torch.contiguous_format)
    source, target = edge_index
    check_endpoints(source, target, num_nodes, num_nodes)
    if batch is not None and can_read(batch):
        first, second = batch.index_select(0, source), batch.index_select(0, target)
        if not torch.equal(first, second):
            edge = int((first != second).nonzero()[0])
            raise ValueError(
                f"Edge {edge} ({int(source[edge])} -> {int(target[edge])}) joins graph "
                f"{int(first[edge])} to graph {int(second[edge])}. Offset each graph's node "
                "numbers when batching, or remove the edge."
            )
    return edge_index
