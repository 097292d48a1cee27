"""The Chains benchmark of long-range dependence, generated."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from silva_operators.toolkit import check_positive

if TYPE_CHECKING:
    from torch_geometric.data import Data

_CLASSES, _FEATURES = 2, 100


def chains_graph(length: int = 100, per_class: int = 20) -> Data:
    """Generate directed chains of two classes, in which only the first node shows its class.

    A model that looks k hops back can name the class of the first k + 1 nodes of each chain.

    Args:
        length: The nodes in a chain.
        per_class: The chains of each class.

    Returns:
        One graph with ``x`` (nodes, 100), zero but for a 1 in column ``class`` of each first node;
        ``edge_index``, from each node to the next; and ``y`` (nodes,), the classes.
    """
    # Importing PyTorch Geometric takes seconds, and no model needs it.
    from torch_geometric.data import Data

    return Data(**draw_chains(length, per_class))


def draw_chains(length: int = 100, per_class: int = 20) -> dict[str, Tensor]:
    """The graph's ``x``, ``edge_index`` and ``y``."""
    check_positive(length=length, per_class=per_class)
    nodes = torch.arange(_CLASSES * per_class * length).view(-1, length)
    y = nodes.flatten() // (per_class * length)
    x = torch.zeros(len(y), _FEATURES)
    x[nodes[:, 0], y[nodes[:, 0]]] = 1
    return {"x": x, "edge_index": torch.stack([nodes[:, :-1], nodes[:, 1:]]).flatten(1), "y": y}
