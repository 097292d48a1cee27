"""Aggregation over a graph's edges with fixed weights."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_choice
from silva_operators.binding import Bound, Context, LocalTerm
from silva_operators.contraction import sparse_gain, spectral_bound
from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import widened
from silva_operators.kernels.product import Affine
from silva_operators.kernels.sparse import aggregate

Aggregation = Literal["mean", "symmetric", "sum"]
# The powers of the target's and the source's degree that divide an edge's weight.
_DEGREE_POWERS = {"mean": (1.0, 0.0), "symmetric": (0.5, 0.5), "sum": (0.0, 0.0)}


class GraphLocal(LocalTerm):
    r"""The local term :math:`\sum_{j \to i} a_{ij} W y_j`, named ``"graph"`` or ``"mean"``.

    A node with no incoming edge gets 0. A degree is the sum of the edges' absolute weights.

    Args:
        dim: The signal's width.
        bias: Whether each message has a bias.
        aggregation: ``"mean"`` divides an edge's weight by its target's in-degree; ``"symmetric"``
            by the square root of that times its source's out-degree; ``"sum"`` by nothing.
        add_self_loops: Append a loop of weight 1 to every node, keeping existing ones.
        edge_weights: Read each edge's weight from ``edge_attr``, (edges,) or (edges, 1).
        project: False leaves out :math:`W`, which makes the term a plain diffusion.
    """

    def __init__(
        self,
        dim: int,
        bias: bool = False,
        *,
        aggregation: Aggregation = "mean",
        add_self_loops: bool = False,
        edge_weights: bool = False,
        project: bool = True,
    ) -> None:
        super().__init__(dim)
        check_choice("aggregation", aggregation, _DEGREE_POWERS)
        if bias and not project:
            raise ValueError("bias=True belongs to the projection; use project=True or bias=False.")
        self.aggregation, self.add_self_loops = aggregation, add_self_loops
        self.edge_weights = edge_weights
        self.natural_norm = "l2" if aggregation == "symmetric" else "max"
        self.proj = nn.Linear(dim, dim, bias=bias) if project else None

    def bind(self, context: Context) -> Bound:
        adjacency = context.structure.adjacency(self.add_self_loops)
        weights = self._shared("weights", context, lambda: self._weights(adjacency, context))
        weight, bias = (None, None) if self.proj is None else self.read(self.proj, context)
        project = None if weight is None else Affine.of(weight, bias)

        def step(y: Tensor) -> Tensor:
            messages = y if project is None else project(y)
            return aggregate(weights, messages.unsqueeze(1), adjacency).squeeze(1)

        if context.anchor is None:
            return Bound(step)
        if self.aggregation == "symmetric" and context.norm == "l2":
            gain = weights.new_ones(())
        else:
            name = f"{context.norm} gain"
            gain = self._shared(name, context, lambda: sparse_gain(weights, adjacency, context))[
                :, 0
            ]
        return Bound(step, gain if weight is None else gain * spectral_bound(weight))

    def _shared(self, name: str, context: Context, build: Callable[[], Tensor]) -> Tensor:
        """Build once for all layers what depends only on the edges' ends."""
        if self.edge_weights:
            return build()
        key = f"{name} {self.aggregation} {self.add_self_loops} {context.like.dtype}"
        return context.structure.cached(key, build)

    def _weights(self, adjacency: Adjacency, context: Context) -> Tensor:
        weights = given = self._given_weights(context)
        sides = (
            (adjacency.sum_by_target, adjacency.target),
            (adjacency.sum_by_source, adjacency.source),
        )
        for power, (total, ends) in zip(_DEGREE_POWERS[self.aggregation], sides, strict=True):
            if power:
                degree = total(given.abs())
                factors = torch.where(degree == 0, 1, degree) ** -power
                weights = weights * factors.index_select(0, ends)
        return weights

    def _given_weights(self, context: Context) -> Tensor:
        structure = context.structure
        if not self.edge_weights or structure.edge_index.shape[1] == 0:
            edges = structure.adjacency(self.add_self_loops).num_edges
            return widened(context.like.new_ones(edges, 1))
        given = structure.inputs()["edge_attr"]
        if given is None or given.shape[1:] not in ((), (1,)):
            found = None if given is None else tuple(given.shape)
            raise ValueError(
                f"edge_weights=True needs edge_attr of shape (edges,) or (edges, 1), not {found}."
            )
        given = widened(given.to(context.like.dtype)).reshape(-1, 1)
        return structure.in_slot_order(given, self.add_self_loops, loop_value=1.0)

    def output_weights(self) -> list[Tensor]:
        return [] if self.proj is None else [self.proj.weight]

    def extra_repr(self) -> str:
        return f"aggregation={self.aggregation!r}, add_self_loops={self.add_self_loops}"
