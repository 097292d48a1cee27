"""Sparse matrices in any storage, read into the one form that the kernels walk."""

from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import torch
from torch import Tensor

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import is_transformed
from silva_operators.kernels.sparse import aggregate
from silva_operators.simplicial.signals import check_signal


class Shaped(Protocol):
    """A NumPy array or a SciPy sparse matrix."""

    @property
    def shape(self) -> Any: ...


Matrix: TypeAlias = Tensor | Shaped
Device: TypeAlias = torch.device | str | None


def sparse_matrix(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A COO matrix, sorted, with duplicate entries summed."""
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=True
    ).coalesce()


def read_entries(matrix: Matrix, name: str) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """The (2, entries) positions and the values of a matrix's non-zeros, by row, and its shape."""
    if not hasattr(matrix, "shape"):
        raise TypeError(
            f"{name} must be a matrix (torch, NumPy or SciPy), not {type(matrix).__name__}."
        )
    if len(matrix.shape) != 2:
        raise ValueError(
            f"{name} has shape {tuple(matrix.shape)}, but must be one matrix. To batch different "
            "complexes, join them with SimplicialComplex.union."
        )
    shape = (matrix.shape[0], matrix.shape[1])
    if not isinstance(matrix, Tensor) and hasattr(matrix, "tocoo"):
        coo = matrix.tocoo()
        rows, columns, data = (torch.tensor(a, device="cpu") for a in (coo.row, coo.col, coo.data))
        matrix = sparse_matrix(torch.stack([rows, columns]).long(), data, shape)
    tensor = matrix if isinstance(matrix, Tensor) else torch.tensor(matrix, device="cpu")
    if tensor.layout == torch.strided:
        indices = tensor.nonzero().T
        return indices, tensor[indices[0], indices[1]], shape
    tensor = tensor.to_sparse(layout=torch.sparse_coo).coalesce()
    indices, values = tensor.indices(), tensor.values()
    if values.count_nonzero() < len(values):
        indices, values = indices[:, values != 0], values[values != 0]
    return indices, values, shape


class Neighbourhood(NamedTuple):
    """A sparse matrix whose non-zeros are already sorted for the kernels.

    It can stand wherever a Laplacian does. It saves reading the matrix on every call and, unlike a
    sparse tensor, passes through ``torch.compile``. Get one from
    :meth:`SimplicialComplex.neighbourhoods` or :meth:`Neighbourhood.of`.
    """

    adjacency: Adjacency
    """The pattern: rows are targets, columns sources."""
    values: Tensor
    """The non-zeros, in the pattern's order."""

    @classmethod
    def of(cls, matrix: "Matrix | Neighbourhood", name: str = "matrix") -> "Neighbourhood":
        """Read a COO, CSR, CSC, dense or SciPy matrix. Stored zeros are no neighbours."""
        if isinstance(matrix, Neighbourhood):
            return matrix
        return cls.from_entries(*read_entries(matrix, name))

    @classmethod
    def from_entries(cls, indices: Tensor, values: Tensor, shape: tuple[int, int]) -> Self:
        """Sort (2, entries) positions and their values, without merging any."""
        adjacency = Adjacency.from_edges(indices[1], indices[0], shape[1], shape[0])
        return cls(adjacency, values.index_select(0, adjacency.order))

    @property
    def shape(self) -> tuple[int, int]:
        """The matrix's rows and columns."""
        return self.adjacency.num_targets, self.adjacency.num_sources

    @property
    def indices(self) -> Tensor:
        """The row and the column of each of :attr:`values`, as (2, entries)."""
        return torch.stack([self.adjacency.target, self.adjacency.source]).long()

    def to(self, device: Device = None, dtype: torch.dtype | None = None) -> Self:
        """The same matrix on another device or in another precision, of at least float32."""
        adjacency = Adjacency(*[part.to(device) for part in self.adjacency])
        if dtype is not None:
            dtype = torch.promote_types(dtype, torch.float32)
        return type(self)(adjacency, self.values.to(device, dtype))

    def to_sparse(self) -> Tensor:
        """The matrix as a COO tensor."""
        return sparse_matrix(self.indices, self.values, self.shape)

    def times(self, x: Tensor) -> Tensor:
        """The product with a (columns, width) tensor."""
        return aggregate(self.values[:, None], x[:, None], self.adjacency)[:, 0]

    def plus(self, other: "Neighbourhood") -> "Neighbourhood":
        """The sum with a matrix of the same shape."""
        indices = torch.cat([self.indices, other.indices], dim=1)
        values = torch.cat([self.values, other.values])
        # Merging needs the values, and would cut the gradient of entries that cancel.
        unread = torch.compiler.is_compiling() or values.is_meta or is_transformed()
        if unread or values.requires_grad:
            return self.from_entries(indices, values, self.shape)
        return self.of(sparse_matrix(indices, values, self.shape))


def neighbourhood_for(x: Tensor, matrix: Matrix | Neighbourhood, name: str) -> Neighbourhood:
    """Read a matrix for the signal ``x`` of shape (..., cells, channels)."""
    check_signal(x)
    check_fits(x, getattr(matrix, "shape", None), name)
    return Neighbourhood.of(matrix, name).to(x.device, x.dtype)


def check_fits(x: Tensor, shape: tuple[int, ...] | None, name: str) -> None:
    cells = x.shape[-2]
    if shape is not None and len(shape) == 2 and tuple(shape) != (cells, cells):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but x of shape {tuple(x.shape)} has {cells} cells; "
            f"pass the ({cells}, {cells}) matrix of the signal's rank."
        )
