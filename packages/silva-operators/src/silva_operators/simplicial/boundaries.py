"""Boundary maps: reading them from incidence matrices, and multiplying them into Laplacians."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import opaque
from silva_operators.simplicial.neighbourhood import Matrix, read_entries, sparse_matrix

MAX_LAPLACIAN_ENTRIES = 200_000_000


class Boundary(NamedTuple):
    """Each r-simplex's r + 1 faces and their signs, both as (simplices, r + 1) integers."""

    faces: Tensor
    signs: Tensor

    def entries(self) -> Tensor:
        """The incidence matrix's rows, columns and values, as (3, entries)."""
        owners = torch.arange(self.faces.shape[0], device="cpu")[:, None].expand_as(self.faces)
        return torch.stack([self.faces, owners, self.signs]).flatten(1)


def read_incidences(matrices: Sequence[Matrix]) -> tuple[int, list[Boundary]]:
    """The number of vertices and the boundaries that B_1, B_2, ... describe."""
    if not matrices:
        raise ValueError("A complex needs at least B1, the (vertices, edges) incidence matrix.")
    boundaries: list[Boundary] = []
    for rank, matrix in enumerate(matrices, 1):
        indices, values, (rows, columns) = read_entries(matrix, f"B{rank}")
        if boundaries and rows != len(boundaries[-1].faces):
            raise ValueError(
                f"B{rank} has {rows} rows, but B{rank - 1} has {len(boundaries[-1].faces)} "
                f"columns; both count the {rank - 1}-simplices. Pass B1, B2, ... in order, each "
                "with faces as rows."
            )
        boundary = _by_column(indices.cpu(), values.detach().cpu().double(), rank, columns)
        _check_closed(boundary, boundaries[-1] if boundaries else None, rank)
        boundaries.append(boundary)
    return matrices[0].shape[0], boundaries


def _by_column(indices: Tensor, values: Tensor, rank: int, columns: int) -> Boundary:
    if len(wrong := (values.abs() != 1).nonzero()):
        row, column = indices[:, wrong[0, 0]].tolist()
        raise ValueError(
            f"B{rank}[{row}, {column}] is {float(values[wrong[0, 0]]):g}, but an incidence matrix "
            "holds only 0, 1 and -1."
        )
    sizes = indices[1].bincount(minlength=columns)
    if len(wrong := (sizes != rank + 1).nonzero()):
        column = int(wrong[0, 0])
        raise ValueError(
            f"Column {column} of B{rank} has {int(sizes[column])} non-zeros, but a {rank}-simplex "
            f"has {rank + 1} faces. Pass B1, B2, ... in order, each with faces as rows."
        )
    order = indices[1].argsort(stable=True).view(columns, rank + 1)
    return Boundary(indices[0][order], values.long()[order])


def _check_closed(boundary: Boundary, below: Boundary | None, rank: int) -> None:
    """The boundary of a boundary is zero."""
    remedy = "Pass signed incidence matrices that share one order and orientation of simplices."
    if below is None:
        if len(wrong := boundary.signs.sum(1).nonzero()):
            raise ValueError(
                f"Column {int(wrong[0, 0])} of B1 has the same sign at both ends of its edge. "
                + remedy
            )
        return
    faces, order = below.faces[boundary.faces].flatten(1).sort(dim=1)
    signs = (below.signs[boundary.faces] * boundary.signs[:, :, None]).flatten(1).gather(1, order)
    unpaired = (faces[:, ::2] != faces[:, 1::2]) | (signs[:, ::2] == signs[:, 1::2])
    if len(wrong := unpaired.nonzero()):
        column, pair = wrong[0].tolist()
        raise ValueError(
            f"B{rank - 1} @ B{rank} is not zero: the boundary of {rank}-simplex {column} does not "
            f"close at {rank - 2}-simplex {int(faces[column, 2 * pair])}. {remedy}"
        )


def _unknown_entries(shared: Tensor, *_: object) -> Tensor:
    return shared.new_empty(3, torch.library.get_ctx().new_dynamic_size())


@opaque(_unknown_entries)
def gram_entries(shared: Tensor, cells: Tensor, signs: Tensor, count: int) -> Tensor:
    """The non-zeros of M^T M as (3, entries), where M[shared, cells] = signs."""
    shared, order = shared.sort(stable=True)
    cells, signs = cells[order], signs[order]
    sizes = shared.bincount()
    if (total := int(sizes.square().sum())) > MAX_LAPLACIAN_ENTRIES:
        raise ValueError(
            f"The Laplacian would take {total:,} entries, above the limit of "
            f"{MAX_LAPLACIAN_ENTRIES:,}: as many as {int(sizes.max()):,} simplices meet in one "
            "face. Remove such hubs, or split the complex."
        )
    first, offset = ranges(sizes[shared])
    second = (sizes.cumsum(0) - sizes)[shared][first] + offset
    indices, products = torch.stack([cells[first], cells[second]]), signs[first] * signs[second]
    del first, second, offset
    indices, values, _ = read_entries(sparse_matrix(indices, products, (count, count)), "L")
    return torch.cat([indices, values[None]])


def ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Every pair (i, j) with j < lengths[i]."""
    owners = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return owners, torch.arange(len(owners), device="cpu") - starts[owners]
