"""Oriented simplicial complexes, and the sparse matrices that they give."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from silva_operators.arguments import check_positive, warn_unused
from silva_operators.kernels.dispatch import is_transformed
from silva_operators.simplicial.boundaries import Boundary, gram_entries, read_incidences
from silva_operators.simplicial.cliques import find_cliques, read_graph
from silva_operators.simplicial.closure import MAX_SIMPLICES, close, read_simplices
from silva_operators.simplicial.harmonic import (
    DEFAULT_ORDER,
    ApproximateProjector,
    HarmonicProjector,
    IterativeProjector,
    basis_projector,
    check_approximation,
)
from silva_operators.simplicial.neighbourhood import Device, Matrix, Neighbourhood, sparse_matrix
from silva_operators.simplicial.null_space import MAX_BASIS, canonical_basis, null_basis

T = TypeVar("T")


def check_rank(name: str, rank: int) -> None:
    """Require a whole number of at least 0."""
    if isinstance(rank, bool) or not hasattr(rank, "__index__") or rank < 0:
        raise ValueError(
            f"{name}={rank!r} is invalid; use 0 for vertices, 1 for edges, 2 for triangles, ..."
        )


class SimplicialComplex:
    r"""An oriented simplicial complex, or a batch of them.

    With incidence matrices :math:`B_r`, signals on the :math:`r`-simplices have the Laplacians

    .. math:: L_{down} = B_r^T B_r, \qquad L_{up} = B_{r+1} B_{r+1}^T, \qquad L = L_{down} + L_{up}

    Build one with :meth:`from_simplices`, :meth:`from_incidences`, :meth:`from_graph` or
    :meth:`union`. It never changes, and keeps what it has computed. A rank above its dimension has
    no simplices.
    """

    def __init__(
        self,
        vertices: Tensor,
        boundaries: list[Boundary],
        members: Tensor | None = None,
        num_complexes: int = 1,
    ) -> None:
        self._vertices, self._boundaries = vertices, boundaries
        self._members = torch.zeros_like(vertices) if members is None else members
        self.num_complexes, self.is_batch = num_complexes, members is not None
        self.device, self.dtype = torch.device("cpu"), torch.get_default_dtype()
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def from_simplices(
        cls,
        simplices: Iterable[Any],
        *,
        max_rank: int | None = None,
        max_simplices: int = MAX_SIMPLICES,
    ) -> Self:
        """The complex of some simplices and all their faces.

        Vertices are in ascending order. Any other rank keeps the order of the list if all its
        simplices are listed, and is otherwise in lexicographic order; see :meth:`simplices`.

        Args:
            simplices: Lists of integer vertices, or (simplices, vertices) arrays. The order of a
                simplex's vertices is its orientation: ``[2, 1]`` runs from 2 to 1. A set, and a
                face that is not listed, ascend.
            max_rank: Keep no simplex above this rank, only its faces.
            max_simplices: Refuse to make more than this many.
        """
        check_positive(max_simplices=max_simplices)
        if max_rank is not None:
            check_rank("max_rank", max_rank)
        return cls(*close(read_simplices(simplices), max_rank, max_simplices))

    @classmethod
    def from_incidences(cls, *matrices: Matrix | Sequence[Matrix]) -> Self:
        """The complex with the signed incidence matrices B1, B2, ..., given singly or as a list.

        Each has faces as rows, and is a torch tensor in any layout, a NumPy array or a SciPy
        sparse matrix. Simplices keep their order and orientation.
        """
        listed = [m for item in matrices for m in (item if isinstance(item, Sequence) else [item])]
        vertices, boundaries = read_incidences(listed)
        return cls(torch.arange(vertices, device="cpu"), boundaries)

    @classmethod
    def from_graph(
        cls,
        graph: Any,
        max_rank: int = 2,
        *,
        num_nodes: int | None = None,
        max_simplices: int = MAX_SIMPLICES,
    ) -> Self:
        """The complex whose simplices are a graph's cliques, ascending and in lexicographic order.

        Args:
            graph: A PyG ``Data`` or ``Batch``, or a (2, edges) ``edge_index``. Directions, loops
                and repeated edges are ignored.
            max_rank: The highest rank; 2 fills the triangles.
            num_nodes: Counts the trailing isolated nodes of an ``edge_index``.
            max_simplices: Refuse, as soon as it is certain, to make more than this many.
        """
        check_rank("max_rank", max_rank)
        check_positive(max_simplices=max_simplices)
        structure = read_graph(graph, num_nodes, max_simplices)
        cliques = find_cliques(structure.edge_index, structure.num_nodes, max_rank, max_simplices)
        return cls(*close(cliques, None, max_simplices), structure.batch, structure.num_graphs)

    @classmethod
    def union(cls, complexes: Iterable["SimplicialComplex"]) -> Self:
        """A batch: the disjoint union, each rank holding one complex's simplices after another's.

        Its vertices are numbered from 0. Concatenate the signals in the same order.
        """
        parts = list(complexes)
        if not parts or not all(isinstance(part, SimplicialComplex) for part in parts):
            raise TypeError("A union needs a list of one or more SimplicialComplex objects.")
        boundaries = []
        for rank in range(1, max(len(part._boundaries) for part in parts) + 1):
            faces, signs = zip(*[part._boundary(rank) for part in parts], strict=True)
            sizes = [part.num_simplices(rank - 1) for part in parts]
            boundaries.append(Boundary(_renumbered(faces, sizes), torch.cat(signs)))
        counts = [part.num_complexes for part in parts]
        members = _renumbered([part._members for part in parts], counts)
        union = cls(torch.arange(len(members), device="cpu"), boundaries, members, sum(counts))
        return union.to(parts[0].device, parts[0].dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of simplices of each rank, from the vertices up."""
        return tuple(self.num_simplices(rank) for rank in range(len(self._boundaries) + 1))

    def num_simplices(self, rank: int) -> int:
        """How many rows a signal of this rank has."""
        check_rank("rank", rank)
        return (self._boundary(rank).faces if rank else self._vertices).shape[0]

    def simplices(self, rank: int) -> Tensor:
        """The vertices of each row of a signal, as (simplices, rank + 1), in oriented order."""
        check_rank("rank", rank)
        rows = self._vertices[:, None]
        for level in range(1, rank + 1):
            faces, signs = self._boundary(level)
            face, neighbour = rows[faces[:, 0]], rows[faces[:, 1]]
            is_apex = (neighbour[:, :, None] != face[:, None]).all(2)
            rows = torch.cat([(neighbour * is_apex).sum(1, keepdim=True), face], dim=1)
            rows[:, :2] = torch.where(signs[:, :1] > 0, rows[:, :2], rows[:, :2].flip(1))
        return rows.to(self.device, copy=True)

    def batch(self, rank: int) -> Tensor:
        """Each simplex's complex."""
        check_rank("rank", rank)
        return self._members_of(rank).to(self.device, copy=True)

    def reoriented(self, rank: int, flips: Tensor) -> Self:
        """The same complex with some simplices reversed. Negate their signals to match.

        Args:
            rank: Their rank, at least 1.
            flips: (simplices,) booleans, true for those to reverse.
        """
        check_positive(rank=rank)
        flips, count = torch.as_tensor(flips, device="cpu"), self.num_simplices(rank)
        if flips.dtype != torch.bool or flips.shape != (count,):
            raise ValueError(
                f"flips is {flips.dtype} of shape {tuple(flips.shape)}, but must be {count} "
                f"booleans, one per {rank}-simplex; for signs, pass signs < 0."
            )
        factors, boundaries = 1 - 2 * flips.long(), []
        for level, (faces, signs) in enumerate(self._boundaries, 1):
            if level in (rank, rank + 1):
                signs = signs * (factors[:, None] if level == rank else factors[faces])
            boundaries.append(Boundary(faces, signs))
        other = copy.copy(self)
        other._boundaries, other._cache = boundaries, {}
        return other

    def to(self, device: Device = None, dtype: torch.dtype | None = None) -> Self:
        """The same complex, giving its matrices on that device and in that precision.

        The simplices themselves stay on the CPU. A model follows its signal without this call.
        """
        other = copy.copy(self)
        other.device = self.device if device is None else torch.device(device)
        other.dtype = self.dtype if dtype is None else dtype
        return other

    def incidence(self, rank: int) -> Tensor:
        """:math:`B_r` as a sparse COO tensor, with faces as rows."""
        check_positive(rank=rank)
        entries = self._boundary(rank).entries()
        shape = (self.num_simplices(rank - 1), self.num_simplices(rank))
        return sparse_matrix(entries[:2], entries[2], shape).to(self.device, self.dtype)

    def laplacian_up(self, rank: int) -> Tensor:
        """:math:`L_{up}` as a sparse COO tensor."""
        return self._sides(rank)[0].to_sparse().to(self.device, self.dtype)

    def laplacian_down(self, rank: int) -> Tensor:
        """:math:`L_{down}` as a sparse COO tensor; zero at rank 0."""
        return self._sides(rank)[1].to_sparse().to(self.device, self.dtype)

    def laplacian(self, rank: int) -> Tensor:
        """The Hodge Laplacian :math:`L` as a sparse COO tensor."""
        return self._hodge(rank).to_sparse().to(self.device, self.dtype)

    def neighbourhoods(self, rank: int) -> tuple[Neighbourhood, Neighbourhood]:
        """:math:`L_{up}` and :math:`L_{down}`, in the form that is quickest to use."""

        def build() -> tuple[Neighbourhood, Neighbourhood]:
            upper, lower = self._sides(rank)
            return upper.to(self.device, self.dtype), lower.to(self.device, self.dtype)

        return self._cached(f"sides {rank} {self.device} {self.dtype}", build)

    def projector(
        self,
        rank: int,
        *,
        exact: bool = False,
        order: int = DEFAULT_ORDER,
        epsilon: float | None = None,
    ) -> HarmonicProjector:
        r"""The harmonic projection :math:`(I - \varepsilon L)^J`, or its limit.

        Args:
            rank: The signal's rank.
            exact: Project orthogonally onto the null space of :math:`L`.
            order: :math:`J`.
            epsilon: By default, for each complex, one over a close upper bound on the largest
                eigenvalue. One above twice that eigenvalue's inverse is unstable, and an error.
        """
        check_approximation(order, epsilon)
        for name, value, default in (("order", order, DEFAULT_ORDER), ("epsilon", epsilon, None)):
            if exact and value != default:
                warn_unused(name, value, "on the exact projection")

        def build() -> HarmonicProjector:
            laplacian, members = self._hodge(rank), self._members_of(rank)
            if not exact:
                return ApproximateProjector(laplacian, order, epsilon, members)
            # The basis has a size that the compiler cannot follow; it is kept from any eager call.
            is_eager = not (torch.compiler.is_compiling() or is_transformed())
            basis = null_basis(laplacian, members, self.num_complexes) if is_eager else None
            if basis is None:
                return IterativeProjector(laplacian, members, self.num_complexes)
            return basis_projector(basis)

        key = f"projector {rank} {exact} {order} {epsilon}"
        return self._cached(
            f"{key} {self.device}", lambda: self._cached(key, build).to(self.device)
        )

    def harmonic_basis(self, rank: int) -> Tensor:
        """Orthonormal harmonic signals, one per hole, as (simplices, holes); at most 60.

        They are the same signals however the simplices are ordered or oriented, so as input
        channels they tell a signed model which way round a hole a flow goes.
        """
        if self.num_complexes != 1:
            raise ValueError("A batch has no common basis; take each complex's before batching.")
        basis = null_basis(self._hodge(rank), self._members_of(rank), 1)
        if basis is None:
            raise ValueError(
                f"Rank {rank} has more than {MAX_BASIS} holes, too many for a dense basis; use "
                "projector(rank, exact=True)."
            )
        signals = canonical_basis(basis.to_sparse().to_dense(), self.simplices(rank).cpu())
        return signals.to(self.device, self.dtype)

    def __repr__(self) -> str:
        batch = f", num_complexes={self.num_complexes}" if self.is_batch else ""
        return f"SimplicialComplex(shape={self.shape}{batch})"

    def _cached(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._cache:
            if torch.compiler.is_compiling() or is_transformed():
                return build()
            # What validation builds must serve training too.
            with torch.inference_mode(False):
                self._cache[key] = build()
        return self._cache[key]  # type: ignore[no-any-return]

    def _boundary(self, rank: int) -> Boundary:
        if 0 < rank <= len(self._boundaries):
            return self._boundaries[rank - 1]
        nothing = self._vertices.new_empty(0, rank + 1)
        return Boundary(nothing, nothing)

    def _members_of(self, rank: int) -> Tensor:
        members = self._members
        for level in range(1, rank + 1):
            members = members[self._boundary(level).faces[:, 0]]
        return members

    def _sides(self, rank: int) -> tuple[Neighbourhood, Neighbourhood]:
        count = self.num_simplices(rank)

        def gram(shared: Tensor, cells: Tensor, signs: Tensor) -> Neighbourhood:
            entries = gram_entries(shared, cells, signs, count)
            return Neighbourhood.from_entries(entries[:2], entries[2].float(), (count, count))

        def build() -> tuple[Neighbourhood, Neighbourhood]:
            above, below = self._boundary(rank + 1).entries(), self._boundary(rank).entries()
            return gram(above[1], above[0], above[2]), gram(below[0], below[1], below[2])

        return self._cached(f"sides {rank}", build)

    def _hodge(self, rank: int) -> Neighbourhood:
        upper, lower = self._sides(rank)
        return upper.plus(lower).to(dtype=torch.float64)


def _renumbered(parts: Sequence[Tensor], sizes: list[int]) -> Tensor:
    shifted, offset = [], 0
    for part, size in zip(parts, sizes, strict=True):
        shifted.append(part + offset)
        offset += size
    return torch.cat(shifted)
