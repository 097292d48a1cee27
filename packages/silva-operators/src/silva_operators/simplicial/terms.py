"""Simplicial attention and the harmonic projection as terms of a SILVA field."""

from typing import TYPE_CHECKING, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.arguments import check_choice, check_positive, warn_unused
from silva_operators.binding import Bound, Context, Operator
from silva_operators.contraction import safe_sqrt, spectral_bound
from silva_operators.kernels.dispatch import widened
from silva_operators.shortcuts import skippable
from silva_operators.simplicial.attention import SANConv
from silva_operators.simplicial.cells import CellStructure
from silva_operators.simplicial.filters import Filter, Weighting
from silva_operators.simplicial.harmonic import DEFAULT_ORDER
from silva_operators.simplicial.neighbourhood import Neighbourhood
from silva_operators.structure import Structure

Neighbours = Literal["edges", "upper", "lower"]


class SimplicialTerm(Operator):
    """An operator that reads the whole :class:`Structure`, which may carry a complex."""

    natural_norm = "l2"

    @skippable
    def forward(self, z: Tensor, structure: Structure) -> Tensor:
        """Apply the operator to a (rows, dim) signal."""
        return self.run_once(z, structure)

    if TYPE_CHECKING:
        __call__ = forward

    def _cells(self, structure: Structure) -> CellStructure:
        if not isinstance(structure, CellStructure):
            raise TypeError(
                f"{self} needs a complex, but its layer has only a graph; make it a branch of a "
                "SILVASimplicialLayer."
            )
        return structure


class SANLocal(SimplicialTerm):
    """A :class:`SANConv` as a local term.

    Args:
        dim: The signal's width.
        neighbours: ``"upper"`` or ``"lower"`` for that Laplacian of the layer's complex.
            ``"edges"`` takes the layer's ``edge_index`` as the neighbourhood's positions, and its
            ``edge_attr`` as the values, so it works in any :class:`SILVALayer`.
        n_filters: As in :class:`SANConv`.
        weighting: As in :class:`SANConv`.
    """

    def __init__(
        self,
        dim: int,
        neighbours: Neighbours = "edges",
        n_filters: int = 2,
        weighting: Weighting = "mask",
    ) -> None:
        super().__init__(dim)
        check_choice("neighbours", neighbours, get_args(Neighbours))
        self.neighbours = neighbours
        conv = SANConv(dim, dim, n_filters, weighting=weighting)
        self.weight, self.att_weight, self.weighting = conv.weight, conv.att_weight, weighting

    def bind(self, context: Context) -> Bound:
        neighbourhood, samples = self._neighbourhood(context)
        bound = Filter(self.weight, self.att_weight, neighbourhood, self.weighting)
        shape = (neighbourhood.shape[0], samples, self.dim)
        weights = gain = None
        if context.anchor is not None:
            weights = bound.attention(bound.messages(context.anchor.reshape(shape)))
            gain = self._gain(weights, neighbourhood, context)
        return Bound(lambda y: bound(y.reshape(shape), weights).flatten(0, 1), gain)

    def output_weights(self) -> list[Tensor]:
        return [self.weight]

    def extra_repr(self) -> str:
        return f"{self.dim}, neighbours={self.neighbours!r}, weighting={self.weighting!r}"

    def _neighbourhood(self, context: Context) -> tuple[Neighbourhood, int]:
        structure, like = context.structure, context.like
        if self.neighbours != "edges":
            cells = self._cells(structure)
            sides = cells.complex.to(dtype=like.dtype).neighbourhoods(cells.rank)
            return sides[self.neighbours == "lower"], cells.num_samples
        adjacency, values = structure.adjacency(), structure.inputs()["edge_attr"]
        if self.weighting == "mask" or structure.edge_index.shape[1] == 0:
            values = like.new_ones(adjacency.num_edges)
        if values is None or values.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"weighting={self.weighting!r} needs the neighbourhood's values: pass one number "
                "per edge as edge_attr."
            )
        values = values.flatten().index_select(0, adjacency.order)
        return Neighbourhood(adjacency, values).to(dtype=like.dtype), 1

    def _gain(self, weights: Tensor, neighbourhood: Neighbourhood, context: Context) -> Tensor:
        """The sum over p of |A|^p |Theta_p|, with |A| from row sums or, in L2, Schur's test."""

        def largest(sums: Tensor) -> Tensor:
            return context.structure.largest_per_graph(sums.reshape(-1, 1))

        sizes, adjacency = weights.abs(), neighbourhood.adjacency
        spread = largest(adjacency.sum_by_target(sizes))
        if context.norm == "l2":
            spread = safe_sqrt(spread * largest(adjacency.sum_by_source(sizes)))
        gain = torch.zeros_like(spread)
        for norm in reversed(spectral_bound(self.weight).unbind()):
            gain = spread * (norm + gain)
        return gain[:, 0]


class HarmonicGlobal(SimplicialTerm):
    r"""The global term :math:`P y \Theta_h`, with :math:`P` the complex's harmonic projection.

    Args:
        dim: The signal's width.
        exact: As in :meth:`SimplicialComplex.projector`.
        order: As in :meth:`SimplicialComplex.projector`.
    """

    def __init__(self, dim: int, exact: bool = False, order: int = DEFAULT_ORDER) -> None:
        super().__init__(dim)
        check_positive(order=order)
        if exact and order != DEFAULT_ORDER:
            warn_unused("order", order, "on the exact projection")
        self.exact, self.order = exact, DEFAULT_ORDER if exact else order
        self.proj = nn.Linear(dim, dim, bias=False)

    def bind(self, context: Context) -> Bound:
        cells, like = self._cells(context.structure), context.like
        projector = cells.complex.projector(cells.rank, exact=self.exact, order=self.order)
        projector = projector.to(dtype=like.dtype)
        weight, bias = self.read(self.proj, context)

        def step(y: Tensor) -> Tensor:
            mapped = cells.by_cell(functional.linear(y, weight, bias))
            return projector.project_cells(mapped).flatten(0, 1)

        if context.anchor is None:
            return Bound(step)
        gain = spectral_bound(weight)
        if context.norm == "max":
            # A row of P has length at most 1, so its absolute sum is at most sqrt(cells).
            ones = widened(like.new_ones(cells.num_nodes, 1))
            gain = gain * cells.reducer(ones, mean=False)(ones)[:, 0].sqrt()
        return Bound(step, gain)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight]

    def extra_repr(self) -> str:
        return "exact=True" if self.exact else f"order={self.order}"
