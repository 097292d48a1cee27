"""A network's input, given as tensors or as one PyTorch Geometric object."""

from typing import Protocol

from torch import Tensor

from silva_operators import Structure


class MoleculeData(Protocol):
    """A PyG ``Data`` or ``Batch``, or any object with ``x`` and some of their other attributes."""

    @property
    def x(self) -> Tensor | None: ...


def read_molecules(
    data: MoleculeData | None,
    x: Tensor | None,
    edge_index: Tensor | None,
    edge_attr: Tensor | None,
    batch: Tensor | None,
    num_graphs: int | None,
) -> tuple[Tensor, Structure]:
    """The atom features and the validated structure."""
    if data is not None:
        if any(part is not None for part in (x, edge_index, edge_attr, batch)):
            raise ValueError("Pass either data or x, edge_index, edge_attr and batch, not both.")
        x, edge_index, edge_attr, batch = (
            getattr(data, name, None) for name in ("x", "edge_index", "edge_attr", "batch")
        )
        if edge_index is None and getattr(data, "adj_t", None) is not None:
            raise ValueError("data has `adj_t` but no `edge_index`; drop the ToSparseTensor step.")
        if num_graphs is None and batch is not None:
            num_graphs = getattr(data, "num_graphs", None)
    if not isinstance(x, Tensor):
        raise TypeError(
            f"Found no atom features in {type(x if data is None else data).__name__}. Pass a Data "
            "object that has `x`, or tensors by keyword: x=, edge_index=, edge_attr=, batch=."
        )
    structure = Structure(x, edge_index, edge_attr, batch, num_graphs)
    if edge_attr is None and structure.edge_index.shape[1] > 0:
        raise ValueError(
            "The bonds have no edge_attr. Pass each edge's bond type, or zeros if all are alike."
        )
    return x, structure
