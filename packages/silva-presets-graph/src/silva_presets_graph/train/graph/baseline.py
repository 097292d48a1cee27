"""A plain network to compare an equilibrium with."""

import warnings
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import pool_entities
from silva_operators.toolkit import check_choice, check_positive, check_probability
from silva_presets_graph.inputs import Task

_HEADS = 8


class PlainGAT(nn.Module):
    """PyTorch Geometric's graph attention layers, with ELU and dropout between them.

    Args:
        in_dim: The input's width.
        hidden_dim: The hidden layers' width, a multiple of their 8 heads.
        out_dim: The output's width.
        task: ``"node"`` for a row per node, ``"graph"`` for the mean over each graph.
        num_layers: The number of layers, and so of hops.
        dropout: The share of each layer's inputs and attention weights dropped in training.
        normalize_input: Scale each row of ``x`` to a sum of 1, as suits counts of words.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int,
        out_dim: int,
        *,
        task: Task = "node",
        num_layers: int = 2,
        dropout: float = 0.6,
        normalize_input: bool = False,
    ) -> None:
        # Importing PyTorch Geometric takes seconds, and no other model needs it.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from torch_geometric.nn import GATConv

        super().__init__()
        check_choice("task", task, get_args(Task))
        check_positive(hidden_dim=hidden_dim, num_layers=num_layers)
        check_probability("dropout", dropout)
        if hidden_dim % _HEADS:
            raise ValueError(f"hidden_dim={hidden_dim} is invalid; use a multiple of {_HEADS}.")
        self.task, self.normalize_input = task, normalize_input
        self.dropout = nn.Dropout(dropout)
        *inner, last = [in_dim] + [hidden_dim] * (num_layers - 1)
        self.hidden = nn.ModuleList(
            GATConv(width, hidden_dim // _HEADS, _HEADS, dropout=dropout) for width in inner
        )
        self.output = GATConv(last, out_dim, dropout=dropout)

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None, *, num_graphs: int
    ) -> Tensor:
        """Predict (nodes, out_dim), or (graphs, out_dim), from dense or sparse features."""
        x = self._dropped_input(x)
        for layer in self.hidden:
            x = self.dropout(functional.elu(layer(x, edge_index)))
        rows: Tensor = self.output(x, edge_index)
        return rows if self.task == "node" else pool_entities(rows, batch, "mean", num_graphs)

    def _dropped_input(self, x: Tensor) -> Tensor:
        if not x.is_sparse:
            dropped: Tensor = self.dropout(
                functional.normalize(x, p=1) if self.normalize_input else x
            )
            return dropped
        # Drawing a mask for the zeros too would cost more than the rest of the network.
        x = x.coalesce()
        rows, values = x.indices()[0], x.values()
        if self.normalize_input:
            sums = values.new_zeros(len(x)).index_add(0, rows, values.abs())
            values = values / sums.clamp(min=1e-12)[rows]
        return torch.sparse_coo_tensor(
            x.indices(), self.dropout(values), x.shape, is_coalesced=True, check_invariants=False
        )
