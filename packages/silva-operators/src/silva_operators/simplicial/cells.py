"""Signals on one rank of a complex, laid out as the rows of a SILVA layer."""

import copy
import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from silva_operators.heads import Pooling, pool
from silva_operators.simplicial.complex import SimplicialComplex
from silva_operators.simplicial.signals import cells_first, check_signal, samples_first
from silva_operators.structure import Structure
from silva_solvers import SolverResult


class CellStructure(Structure):
    """A :class:`Structure` that carries a complex.

    Row ``cell * samples + sample`` holds one sample on one cell, so that a cell's samples lie side
    by side for the kernels. Each sample on each complex is a system, numbered sample by sample.

    Args:
        x: The (..., cells, channels) signal.
        complex: Its complex, or a batch of them.
        rank: Its rank.
    """

    def __init__(self, x: Tensor, complex: SimplicialComplex, rank: int) -> None:
        check_signal(x)
        if not isinstance(complex, SimplicialComplex):
            raise TypeError(
                f"complex must be a SimplicialComplex, not {type(complex).__name__}; build one "
                "with SimplicialComplex.from_simplices, from_incidences or from_graph."
            )
        cells = complex.num_simplices(rank)
        if x.shape[-2] != cells:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but the complex has {cells} simplices of rank "
                f"{rank} (by rank, {complex.shape}); pass (..., {cells}, channels) or choose "
                "another rank."
            )
        self.complex, self.rank = complex.to(x.device), rank
        self.leading, self.num_cells = x.shape[:-2], x.shape[-2]
        self.num_samples = math.prod(self.leading)
        systems, batch = self.num_samples * complex.num_complexes, None
        if systems != 1:
            firsts = torch.arange(self.num_samples, device=x.device) * complex.num_complexes
            batch = (self.complex.batch(rank)[:, None] + firsts).flatten()
        rows = x.new_empty(self.num_cells * self.num_samples, 0)
        super().__init__(rows, batch=batch, num_graphs=systems)

    def inputs(self) -> dict[str, Any]:
        return {**super().inputs(), "complex": self.complex}

    def with_edges(self) -> Self:
        """The same with an ``edge_index`` for graph operators: the simplices that touch.

        Those are the non-zeros of the lower Laplacian, or of the upper one for vertices.
        """
        upper, lower = self.complex.neighbourhoods(self.rank)
        pairs = (lower if self.rank else upper).indices.flip(0)
        samples = torch.arange(self.num_samples, device=self.device)
        other = copy.copy(self)
        other.edge_index = (pairs[:, :, None] * self.num_samples + samples).flatten(1)
        return other

    def rows(self, x: Tensor) -> Tensor:
        """(..., cells, channels) to (rows, channels)."""
        return cells_first(x).flatten(0, 1)

    def by_cell(self, rows: Tensor) -> Tensor:
        """(rows, channels) to (cells, samples, channels)."""
        return rows.reshape(self.num_cells, self.num_samples, rows.shape[1])

    def signal(self, rows: Tensor) -> Tensor:
        """Undo :meth:`rows`."""
        return samples_first(self.by_cell(rows), self.leading)

    def pool(self, x: Tensor, mode: Pooling) -> Tensor:
        """One row per system. A lone complex with leading dimensions adds no dimension to them."""
        kept = (self.complex.num_complexes,) if self.complex.is_batch or not self.leading else ()
        return pool(self.rows(x), self, mode).reshape(*self.leading, *kept, x.shape[-1])

    def result_as_signal(self, result: SolverResult[Tensor]) -> SolverResult[Tensor]:
        """A report whose states have the signal's shape."""
        return replace(result, z=self.signal(result.z), states=[*map(self.signal, result.states)])
