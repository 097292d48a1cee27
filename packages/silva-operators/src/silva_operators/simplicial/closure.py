"""From lists of simplices to boundary maps, adding every face that they imply."""

import math
import operator
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from silva_operators.simplicial.boundaries import Boundary

MAX_SIMPLICES = 10_000_000


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"{what} would make more than max_simplices={limit:,} simplices. Lower max_rank, or "
            "raise max_simplices if there is memory for them."
        )


def read_simplices(simplices: Iterable[Any]) -> dict[int, Tensor]:
    """Group simplices, and (simplices, vertices) arrays of them, by rank."""
    groups: defaultdict[int, list[Tensor | list[list[int]]]] = defaultdict(list)
    for position, item in enumerate([simplices] if _is_table(simplices) else simplices):
        if _is_table(item):
            table = item.cpu() if isinstance(item, Tensor) else torch.tensor(item, device="cpu")
            if table.is_floating_point() or table.dtype == torch.bool or not table.shape[1]:
                raise TypeError(
                    f"An array of simplices must hold integer vertices, one simplex per row, but "
                    f"item {position} is {table.dtype} of shape {tuple(table.shape)}."
                )
            groups[table.shape[1] - 1].append(table.long())
            continue
        vertices = _vertices(item, position)
        group = groups[len(vertices) - 1]
        if group and isinstance(group[-1], list):
            group[-1].append(vertices)
        else:
            group.append([vertices])
    return {
        rank: torch.cat([torch.as_tensor(part, device="cpu") for part in group])
        for rank, group in groups.items()
    }


def _is_table(item: object) -> bool:
    return getattr(item, "ndim", None) == 2


def _vertices(simplex: Any, position: int) -> list[int]:
    try:
        vertices = [operator.index(vertex) for vertex in simplex]
    except TypeError:
        vertices = []
    if not vertices:
        raise TypeError(
            f"Simplex {position} is {reprlib.repr(simplex)}, but must be a list of one or more "
            "integer vertices, such as [0, 1, 2]."
        )
    return sorted(vertices) if isinstance(simplex, Set) else vertices


def close(
    listed: dict[int, Tensor], max_rank: int | None, limit: int
) -> tuple[Tensor, list[Boundary]]:
    """The vertices' labels and the boundaries of the listed simplices and all their faces."""
    listed = {rank: rows for rank, rows in listed.items() if len(rows)}
    highest = max(listed, default=0)
    top = highest if max_rank is None else min(highest, max_rank)
    own_faces = 0
    for rank in range(top + 1):
        own_faces += math.comb(highest + 1, rank + 1)
        check_count(own_faces, limit, f"The faces of a simplex with {highest + 1} vertices")
    implied = _no_rows(top)
    for rank in range(top + 1, highest + 1):
        if rank in listed:
            count = len(listed[rank]) * math.comb(rank + 1, top + 1)
            check_count(len(implied) + count, limit, f"The faces of the {rank}-simplices")
            subsets = torch.tensor([*combinations(range(rank + 1), top + 1)], device="cpu")
            implied = torch.cat(
                [implied, sorted_with_signs(listed[rank])[0][:, subsets].flatten(0, 1)]
            )

    boundaries: list[Boundary] = []
    total, signs_above = 0, None
    for rank in range(top, -1, -1):
        rows, orientation, places = _merge(listed.get(rank, _no_rows(rank)), implied)
        check_count(total := total + len(rows), limit, "These simplices and their faces")
        if signs_above is not None:
            faces = places.view_as(signs_above)
            boundaries.append(Boundary(faces, signs_above * orientation[faces]))
        columns = torch.arange(rank + 1, device="cpu")
        signs_above = orientation[:, None] * (1 - 2 * (columns % 2))
        without = columns[:-1] + (columns[:-1] >= columns[:, None])
        implied = rows[:, without].flatten(0, 1)
    return rows[:, 0], boundaries[::-1]


def _no_rows(rank: int) -> Tensor:
    return torch.empty(0, rank + 1, dtype=torch.long, device="cpu")


def sorted_with_signs(simplices: Tensor) -> tuple[Tensor, Tensor]:
    """Each simplex's vertices in ascending order, and the sign of that permutation."""
    rows = simplices.sort(dim=1).values
    if len(wrong := (rows.diff(dim=1) == 0).nonzero()):
        row, column = wrong[0].tolist()
        raise ValueError(
            f"The simplex {simplices[row].tolist()} repeats vertex {int(rows[row, column])}; list "
            "each vertex once."
        )
    inversions = rows.new_zeros(len(rows))
    for column in range(1, rows.shape[1]):
        inversions += (simplices[:, :column] > simplices[:, column, None]).sum(1)
    return rows, 1 - 2 * (inversions % 2)


def _merge(listed: Tensor, implied: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One rank's distinct simplices, their orientations, and the place of each implied one."""
    ascending, signs = sorted_with_signs(listed)
    every = torch.cat([ascending, implied])
    places = lexicographic_places(every)
    count = int(places.max()) + 1 if len(places) else 0
    positions = torch.arange(len(every), device="cpu")
    first = places.new_zeros(count).scatter_reduce(0, places, positions, "amin", include_self=False)
    orientation = torch.cat([signs, signs.new_ones(len(implied))])[first]
    if len(wrong := (orientation[places[: len(listed)]] != signs).nonzero()):
        row = wrong[0, 0]
        raise ValueError(
            f"{listed[first[places[row]]].tolist()} and {listed[row].tolist()} are one simplex in "
            "opposite orientations; list it once. For an edge_index, use from_graph."
        )
    if every.shape[1] > 1 and bool((first < len(listed)).all()):
        first, order = first.sort()
        orientation, places = orientation[order], order.argsort()[places]
    return every[first], orientation, places[len(listed) :]


def lexicographic_places(rows: Tensor) -> Tensor:
    """Each row's place among the distinct rows. ``unique(dim=0)`` is far slower."""
    labels, columns = torch.unique(rows.T, return_inverse=True)
    places: Tensor = torch.zeros_like(rows[:, 0])
    for column in columns:
        places = (places * len(labels) + column).unique(return_inverse=True)[1]
    return places
