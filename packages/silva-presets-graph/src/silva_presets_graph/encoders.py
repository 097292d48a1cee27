"""What a node's stimulus is made from: its features, and its place in the graph."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import Structure
from silva_operators.toolkit import (
    aggregate,
    check_positive,
    check_probability,
    no_autocast,
    opaque,
)

_WALKS_AT_ONCE = 256
_LONGEST_RING = 10


class FeatureEncoder(nn.Module):
    r"""The stimulus :math:`W_2\,\mathrm{drop}(\mathrm{ReLU}(W_1\,\mathrm{drop}(x)))`.

    ``x`` is (nodes, in_dim), dense or sparse. A sparse ``x`` costs time in proportion to its
    non-zeros, dropout included.

    Args:
        in_dim: The input's width.
        hidden_dim: The output's width.
        input_dropout: The share of features dropped in training.
        dropout: The share of hidden units dropped in training.
        normalize_input: Scale each row to length 1, as suits counts of words.
        project: False leaves out :math:`W_2`.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int,
        *,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        normalize_input: bool = False,
        project: bool = True,
    ) -> None:
        super().__init__()
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        check_probability("input_dropout", input_dropout)
        check_probability("dropout", dropout)
        self.normalize_input = normalize_input
        self.input_dropout, self.dropout = nn.Dropout(input_dropout), nn.Dropout(dropout)
        self.embed = nn.Linear(in_dim, hidden_dim)
        self.proj = nn.Linear(hidden_dim, hidden_dim) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        """Encode each row on its own."""
        if x.dim() != 2 or x.shape[1] != self.embed.in_features:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but in_dim={self.embed.in_features}; pass "
                f"(nodes, {self.embed.in_features}) or build the model with the width of x."
            )
        if x.layout != torch.strided:
            hidden = self._embed_sparse(x.to_sparse().coalesce())
        else:
            scaled = functional.normalize(x) if self.normalize_input else x
            hidden = self.embed(self.input_dropout(scaled))
        encoded: Tensor = self.proj(self.dropout(hidden.relu()))
        return encoded

    if TYPE_CHECKING:
        __call__ = forward

    def _embed_sparse(self, x: Tensor) -> Tensor:
        (rows, columns), values = x.indices(), x.values()
        if self.normalize_input:
            squares = values.new_zeros(len(x)).index_add(0, rows, values.square())
            values = values / squares.clamp(min=1e-24).sqrt()[rows]
        starts = torch.searchsorted(rows, torch.arange(len(x), device=x.device))
        table, weights = self.embed.weight.T.contiguous(), self.input_dropout(values)
        sums = functional.embedding_bag(
            columns, table, starts, mode="sum", per_sample_weights=weights
        )
        return sums + self.embed.bias


def structural_encoding(
    edge_index: Tensor, num_nodes: int, batch: Tensor | None = None, ring_size: int = 8
) -> Tensor:
    """Describe each node by the graph alone: its degree, and the rings that pass through it.

    Rings are counted as the walks that return to the node and never step straight back, in either
    direction once. That is the exact number of triangles and of squares, and 0 throughout a tree;
    from length 5 a walk out to a smaller ring counts too. Directions, duplicate edges and loops are
    ignored. The time goes with ``ring_size`` times the edges times the largest graph's nodes.

    Args:
        edge_index: (2, edges).
        num_nodes: The number of nodes.
        batch: (nodes,) each node's graph; it saves time and changes no value.
        ring_size: The longest ring, from 3 to 10; 0 leaves rings out.

    Returns:
        (nodes, columns) float32: ``log(1 + count)`` of the neighbours, then of the rings of length
        3, 4, ...
    """
    rows = edge_index.new_empty(num_nodes, 0)
    return encode_structure(Structure(rows, edge_index, batch=batch), ring_size)


def encode_structure(structure: Structure, ring_size: int) -> Tensor:
    """:func:`structural_encoding`, worked out once for each structure."""
    width, batch = encoding_width(ring_size), structure.inputs()["batch"]
    return structure.cached(f"rings {width}", lambda: _encode(structure.edge_index, batch, width))


def encoding_width(ring_size: int) -> int:
    """The columns of :func:`structural_encoding`."""
    if ring_size not in (0, *range(3, _LONGEST_RING + 1)):
        raise ValueError(f"ring_size={ring_size} is invalid; use 3 to {_LONGEST_RING}, or 0.")
    return max(ring_size - 1, 1)


@opaque(lambda _, batch, width: batch.new_empty(batch.shape[0], width, dtype=torch.float32))
def _encode(edge_index: Tensor, batch: Tensor, width: int) -> Tensor:
    count, (source, target) = len(batch), edge_index[:, edge_index[0] != edge_index[1]]
    pairs = torch.unique(torch.cat([source * count + target, target * count + source]))
    links = torch.stack([pairs // count, pairs % count])
    counts = batch.new_zeros(count, width, dtype=torch.float32)
    counts[:, 0] = links[0].bincount(minlength=count)
    if width > 1 and len(pairs):
        with no_autocast(counts):
            _count_rings(counts, links, batch)
    return counts.clamp(0, torch.finfo(counts.dtype).max).log1p()


def _count_rings(counts: Tensor, links: Tensor, batch: Tensor) -> None:
    """Fill in the diagonals of W[k] = A W[k-1] - (D - I) W[k-2], given the degrees in column 0."""
    adjacency, degree = Structure(batch, links).adjacency(), counts[:, :1]
    ones = counts.new_ones(adjacency.num_edges, 1)
    # No walk leaves its graph, so the n-th nodes of all graphs share a column.
    sizes = batch.bincount()
    place = batch.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[batch]
    for columns in torch.split(torch.arange(int(sizes.max()), device=batch.device), _WALKS_AT_ONCE):
        walks = (place[:, None] == columns).to(counts.dtype)
        starts, own = walks.nonzero(as_tuple=True)
        before = torch.zeros_like(walks)
        for length in range(1, counts.shape[1] + 2):
            longer = aggregate(ones, walks[:, None], adjacency)[:, 0]
            before, walks = walks, longer.addcmul_(before, degree - int(length > 2), value=-1)
            if length > 2:
                counts[starts, length - 2] = walks[starts, own] / 2
