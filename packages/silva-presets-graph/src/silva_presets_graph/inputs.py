"""A network's input, given as tensors or as one PyTorch Geometric object."""

from typing import Literal, Protocol

from torch import Tensor

from silva_operators import Structure

Task = Literal["node", "graph"]


class GraphData(Protocol):
    """A PyG ``Data`` or ``Batch``, or any object with ``x`` and some of their other attributes."""

    @property
    def x(self) -> Tensor | None: ...


def read_graph(
    x: Tensor | GraphData,
    edge_index: Tensor | None,
    edge_attr: Tensor | None,
    batch: Tensor | None,
    num_graphs: int | None,
) -> tuple[Tensor, Structure]:
    """The node features and the validated structure."""
    if isinstance(x, Tensor):
        return x, Structure(x, edge_index, edge_attr, batch, num_graphs)
    if any(part is not None for part in (edge_index, edge_attr, batch)):
        raise ValueError("Pass either a Data object or x, edge_index and batch, not both.")
    features = getattr(x, "x", None)
    if not isinstance(features, Tensor):
        raise TypeError(
            f"Expected a tensor, or a Data object with node features `x`, but got "
            f"{type(x).__name__}. For a graph without features set data.x = torch.ones(nodes, 1)."
        )
    edge_index, edge_attr, batch = (
        getattr(x, name, None) for name in ("edge_index", "edge_attr", "batch")
    )
    if edge_index is None and getattr(x, "adj_t", None) is not None:
        raise ValueError("The graph has `adj_t` but no `edge_index`; drop the ToSparseTensor step.")
    if num_graphs is None and batch is not None:
        num_graphs = getattr(x, "num_graphs", None)
    return features, Structure(features, edge_index, edge_attr, batch, num_graphs)
