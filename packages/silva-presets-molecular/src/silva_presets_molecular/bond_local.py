"""Message passing over bonds that keeps count of neighbours."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import Bound, Context, LocalTerm, spectral_bound
from silva_operators.toolkit import aggregate, check_positive

_OPEN_GATE = 1.5


class GatedBondLocal(LocalTerm):
    r"""A local term in which each bond gates its neighbour's signal and adds a message of its own.

    .. math::
        L(y)_i = W \sum_{j \to i} \frac{g_{ij} \odot y_j}{\sqrt{d_i d_j}} + M \sum_{j \to i} m_{ij}

    The gates :math:`g_{ij}` (tanh, one per group of channels) and the messages :math:`m_{ij}`
    (SiLU) are functions of an affine map of :math:`y_i`, :math:`y_j` and the bond's features;
    :math:`d_i` and :math:`d_j` are the in- and out-degree. Unlike attention it sums, so two
    hydroxyl groups differ from one. In a contractive field gates and messages come from the
    stimulus, and the gain in the L2 norm is at most that of :math:`W`.

    Args:
        dim: The signal's width.
        edge_dim: The width of ``edge_attr``.
        groups: The gates on each edge; it divides ``dim``.
    """

    natural_norm = "l2"

    def __init__(self, dim: int, edge_dim: int, groups: int = 4) -> None:
        super().__init__(dim)
        check_positive(edge_dim=edge_dim, groups=groups)
        if dim % groups:
            raise ValueError(
                f"A width of {dim} does not split into {groups} groups; use a width such as "
                f"{dim + -dim % groups}."
            )
        self.edge_dim, self.groups = edge_dim, groups
        self.proj = nn.Linear(dim, dim, bias=False)
        self.ends = nn.Linear(dim, 2 * (groups + dim), bias=False)
        self.bond = nn.Linear(edge_dim, groups + dim)
        self.message = nn.Linear(dim, dim, bias=False)
        # Every direction then travels as far as the bound allows.
        nn.init.orthogonal_(self.proj.weight)
        nn.init.constant_(self.bond.bias[:groups], _OPEN_GATE)

    def bind(self, context: Context) -> Bound:
        adjacency = context.structure.adjacency()
        source, target = adjacency.source, adjacency.target
        bonds = self.bond(self._bond_features(context))
        ones = torch.ones_like(bonds[:, :1])
        into = adjacency.sum_by_target(ones).index_select(0, target)
        shares = (into * adjacency.sum_by_source(ones).index_select(0, source)).rsqrt()
        weight, _ = self.read(self.proj, context)

        def anchored_at(anchor: Tensor) -> Callable[[Tensor], Tensor]:
            sent, received = self.ends(anchor).chunk(2, dim=1)
            edges = bonds + sent.index_select(0, source) + received.index_select(0, target)
            gates, messages = edges.split([self.groups, self.dim], dim=1)
            gates = torch.tanh(gates) * shares
            constant = self.message(adjacency.sum_by_target(functional.silu(messages)))

            def step(y: Tensor) -> Tensor:
                gathered = aggregate(gates, torch.unflatten(y, 1, (self.groups, -1)), adjacency)
                return torch.addmm(constant, gathered.flatten(1), weight.T)

            return step

        if context.anchor is None:
            return Bound(lambda y: anchored_at(y)(y))
        gain = spectral_bound(weight)
        if context.norm == "max":
            gain = gain * context.structure.largest_per_graph(adjacency.sum_by_target(shares))[:, 0]
        return Bound(anchored_at(context.anchor), gain)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight, self.message.weight]

    def _bond_features(self, context: Context) -> Tensor:
        structure = context.structure
        features, edges = structure.inputs()["edge_attr"], structure.edge_index.shape[1]
        if edges == 0:
            return context.like.new_zeros(0, self.edge_dim)
        if features is not None and features.dim() == 1:
            features = features[:, None]
        if features is None or features.shape != (edges, self.edge_dim):
            found = None if features is None else tuple(features.shape)
            raise ValueError(f"edge_attr must have shape {(edges, self.edge_dim)}, not {found}.")
        return structure.in_slot_order(features.to(context.like.dtype), False, 0.0)
