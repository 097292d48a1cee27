"""The cliques of a graph, found a rank at a time and within a limit."""

from typing import Any

import torch
from torch import Tensor

from silva_operators.simplicial.boundaries import ranges
from silva_operators.simplicial.closure import check_count, lexicographic_places
from silva_operators.structure import Structure

_CHUNK = 1_000_000
_CANDIDATES_PER_SIMPLEX = 50


def read_graph(graph: Any, num_nodes: int | None, limit: int) -> Structure:
    """Validate a PyG graph or an ``edge_index``, on the CPU."""
    edge_index = graph if isinstance(graph, Tensor) else getattr(graph, "edge_index", None)
    if not isinstance(edge_index, Tensor):
        raise TypeError(
            f"Expected an edge_index tensor or a PyG graph with one, not {type(graph).__name__}."
        )
    nodes = getattr(graph, "num_nodes", None) if num_nodes is None else num_nodes
    if nodes is None:
        nodes = int(edge_index.max()) + 1 if edge_index.numel() else 0
    check_count(nodes, limit, f"A graph of {nodes:,} nodes")
    batch = getattr(graph, "batch", None)
    return Structure(
        torch.empty(nodes, 0, device="cpu"),
        edge_index.cpu(),
        batch=None if batch is None else batch.cpu(),
        num_graphs=None if batch is None else getattr(graph, "num_graphs", None),
    )


def find_cliques(edge_index: Tensor, nodes: int, max_rank: int, limit: int) -> dict[int, Tensor]:
    """Every clique of up to ``max_rank + 1`` nodes, by rank, in lexicographic order.

    Directions, loops and repeated edges are ignored.
    """
    found = {0: torch.arange(nodes, device="cpu")[:, None]}
    ends = edge_index[:, edge_index[0] != edge_index[1]]
    # Growing cliques towards nodes of higher degree keeps hubs from multiplying the candidates.
    by_degree = ends.flatten().bincount(minlength=nodes).argsort(stable=True)
    low, high = by_degree.argsort()[ends].sort(dim=0).values
    keys = (low * nodes + high).unique()

    cliques, total = found[0], nodes
    for rank in range(1, max_rank + 1):
        cliques = _extend(cliques, keys, nodes, total, limit)
        if not len(cliques):
            break
        found[rank] = cliques
        total += len(cliques)
    for rank in range(1, len(found)):
        rows = by_degree[found[rank]].sort(dim=1).values
        found[rank] = rows[lexicographic_places(rows).argsort()]
    return found


def _extend(cliques: Tensor, keys: Tensor, nodes: int, total: int, limit: int) -> Tensor:
    """Add to each clique, in every way, a later node that is linked to all of its own."""
    what = f"The graph's cliques of up to {cliques.shape[1] + 1} nodes"
    starts = torch.searchsorted(keys, torch.arange(nodes + 1, device="cpu") * nodes)
    choices = starts.diff()[cliques[:, -1]]
    if (candidates := int(choices.sum())) > _CANDIDATES_PER_SIMPLEX * limit:
        raise ValueError(
            f"{what} have {candidates:,} candidates, above {_CANDIDATES_PER_SIMPLEX} times "
            f"max_simplices={limit:,}. Lower max_rank, thin the graph, or raise max_simplices."
        )
    sizes = (choices.cumsum(0) // _CHUNK).bincount().tolist() or [0]
    parts = []
    for chunk, lengths in zip(
        torch.split(cliques, sizes), torch.split(choices, sizes), strict=True
    ):
        owners, offsets = ranges(lengths)
        added = keys[starts[chunk[owners, -1]] + offsets] % nodes
        for column in chunk.T[:-1]:
            wanted = column[owners] * nodes + added
            linked = keys[torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)] == wanted
            owners, added = owners[linked], added[linked]
        check_count(total := total + len(added), limit, what)
        parts.append(torch.cat([chunk[owners], added[:, None]], dim=1))
    return torch.cat(parts)
