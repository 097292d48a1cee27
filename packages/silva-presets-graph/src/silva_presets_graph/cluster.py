"""The CLUSTER benchmark, generated."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from torch_geometric.data import Data

COMMUNITIES = 6
_SMALLEST, _LARGEST = 5, 34
_WITHIN, _BETWEEN = 0.55, 0.25


def cluster_graphs(count: int, seed: int = 0) -> list[Data]:
    """Generate graphs of the CLUSTER benchmark (Dwivedi et al., arXiv:2003.00982).

    A graph has six communities of 5 to 34 nodes, in shuffled order. Two nodes are linked with
    probability 0.55 within a community and 0.25 between two. One node of each community shows its
    class; the task is to name the class of every node.

    Args:
        count: The number of graphs. A longer list with the same seed begins with the shorter one.
        seed: The only source of randomness; the global generators are left alone.

    Returns:
        Graphs with ``x`` (nodes, 7), one-hot: column ``class + 1`` for the six nodes that show
        their class and column 0 for the rest; ``edge_index``, with both directions of each edge;
        and ``y`` (nodes,), the classes.
    """
    # Importing PyTorch Geometric takes seconds, and no model needs it.
    from torch_geometric.data import Data

    if count < 0:
        raise ValueError(f"count={count} is invalid; ask for 0 or more graphs.")
    generator = torch.Generator().manual_seed(seed)
    return [Data(**draw_cluster_graph(generator)) for _ in range(count)]


def draw_cluster_graph(generator: torch.Generator) -> dict[str, Tensor]:
    """One graph's ``x``, ``edge_index`` and ``y``."""
    sizes = torch.randint(_SMALLEST, _LARGEST + 1, (COMMUNITIES,), generator=generator)
    classes = torch.repeat_interleave(sizes)
    shown = torch.zeros_like(classes)
    shown[sizes.cumsum(0) - 1] = torch.arange(1, COMMUNITIES + 1)
    order = torch.randperm(len(classes), generator=generator)
    classes, shown = classes[order], shown[order]

    chance = torch.where(classes[:, None] == classes, _WITHIN, _BETWEEN)
    upper = (torch.rand(chance.shape, generator=generator) < chance).triu(1)
    edge_index = (upper | upper.T).nonzero().T.contiguous()
    x = functional.one_hot(shown, COMMUNITIES + 1).float()
    return {"x": x, "edge_index": edge_index, "y": classes}
