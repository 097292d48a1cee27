"""What a node's stimulus is made from: its features, and its place in the graph."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import Structure
from silva_operators.arguments import check_positive, check_probability
from silva_operators.kernels.sparse import aggregate

_WALKS_AT_ONCE = 256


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
            hidden = self._embed_sparse(x.to_sparse_coo().coalesce())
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
    edge_index: Tensor, num_nodes: int, batch: Tensor | None = None, walk_steps: int = 8
) -> Tensor:
    """Describe each node by the graph alone: its degree, and the cycles that pass through it.

    Edge directions are ignored. The time is in proportion to ``walk_steps`` times the edges times
    the nodes of the largest graph.

    Args:
        edge_index: (2, edges).
        num_nodes: The number of nodes.
        batch: (nodes,) each node's graph; it saves time and changes no value.
        walk_steps: The number of walk lengths.

    Returns:
        (nodes, 1 + walk_steps): ``log(1 + degree)``, then the probability that a random walk is
        back at its start after 2, 3, ... steps.
    """
    rows = edge_index.new_empty(num_nodes, 0)
    return encode_structure(Structure(rows, edge_index, batch=batch), walk_steps)


def encode_structure(structure: Structure, walk_steps: int) -> Tensor:
    """:func:`structural_encoding` for a structure that is already built."""
    if walk_steps < 0:
        raise ValueError(f"walk_steps={walk_steps} is invalid; use 0 or more.")
    count, (source, target) = structure.num_nodes, structure.edge_index
    pairs = torch.cat([source * count + target, target * count + source]).unique()
    links = torch.stack([pairs // max(count, 1), pairs % max(count, 1)])
    degree = links[0].bincount(minlength=count).float()
    returns = degree.new_zeros(count, walk_steps)
    if walk_steps and len(pairs):
        with torch.autocast(degree.device.type, enabled=False):
            _add_returns(returns, links, degree, structure.inputs()["batch"])
    return torch.cat([degree.log1p()[:, None], returns], dim=1)


def _add_returns(returns: Tensor, links: Tensor, degree: Tensor, batch: Tensor) -> None:
    r"""Fill in the diagonals of the powers of :math:`D^{-1/2} A D^{-1/2}`, which are the walk's.

    That matrix is symmetric, so a walk of k steps out gives the returns after 2k - 1 and 2k.
    """
    adjacency = Structure(degree, links).adjacency()
    weights = (degree[adjacency.source] * degree[adjacency.target]).rsqrt()[:, None]
    # No walk leaves its graph, so the n-th nodes of all graphs share a column.
    sizes, order = batch.bincount(), batch.argsort(stable=True)
    place = order.argsort() - (sizes.cumsum(0) - sizes)[batch]
    for columns in torch.arange(int(sizes.max()), device=batch.device).split(_WALKS_AT_ONCE):
        starts = ((place >= columns[0]) & (place <= columns[-1])).nonzero()[:, 0]
        own = batch[starts], place[starts] - columns[0]
        walks = [(place[:, None] == columns).to(weights.dtype)]
        for length in range(2, returns.shape[1] + 2):
            if length == 2 or length % 2:
                walks = [walks[-1], aggregate(weights, walks[-1][:, None], adjacency)[:, 0]]
            product = walks[1] * walks[1 - length % 2]
            totals = product.new_zeros(len(sizes), len(columns)).index_add_(0, batch, product)
            returns[starts, length - 2] = totals[own]
