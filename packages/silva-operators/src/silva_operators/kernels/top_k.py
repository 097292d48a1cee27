"""Each row's best matches within its graph, a tile at a time."""

import math

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import no_autocast, opaque, widened
from silva_operators.kernels.library import call, is_native

_TILE_SCORES = 2**22


def _choices(
    queries: Tensor, keys: Tensor, offset: Tensor | None, batch: Tensor | None, k: int, others: bool
) -> Tensor:
    return queries.new_empty(queries.shape[0], k, dtype=torch.int32)


@opaque(_choices)
def top_k(
    queries: Tensor, keys: Tensor, offset: Tensor | None, batch: Tensor | None, k: int, others: bool
) -> Tensor:
    """Find each query's ``k`` largest ``query . key + offset[key]`` within its graph.

    Args:
        queries: (rows, width), detached.
        keys: (rows, width), detached.
        offset: (rows,) or None.
        batch: Each row's graph, or None for one graph.
        k: How many to find.
        others: Whether a row may not choose itself.

    Returns:
        (rows, k) row numbers, best first, with -1 where the graph has no more rows.
    """
    search = _search_natively if is_native(queries) else _search_by_tiles
    queries, keys = widened(queries), widened(keys)
    return search(queries, keys, None if offset is None else widened(offset), batch, k, others)


def _search_natively(
    queries: Tensor, keys: Tensor, offset: Tensor | None, batch: Tensor | None, k: int, others: bool
) -> Tensor:
    rows = len(queries)
    if keys.shape != queries.shape or any(
        t.shape != (rows,) for t in (offset, batch) if t is not None
    ):
        raise ValueError(f"Keys, offsets and batch must fit the queries {tuple(queries.shape)}.")
    found = _choices(queries, keys, offset, batch, k, others)
    graph, order = torch.zeros(rows, dtype=torch.int32), None
    if batch is not None:
        graph, order = batch.sort(stable=True)
        queries, keys = queries[order], keys[order]
        offset = None if offset is None else offset[order]
    bounds = [torch.searchsorted(graph, graph, out_int32=True, right=end) for end in (False, True)]
    tensors = [None if t is None else t.contiguous() for t in (queries, keys, offset)]
    call("top_k", queries.dtype, *tensors, *bounds, *queries.shape, k, others, found)
    if order is None:
        return found
    return torch.empty_like(found).index_copy(
        0, order, torch.where(found < 0, -1, order[found]).int()
    )


def _search_by_tiles(
    queries: Tensor, keys: Tensor, offset: Tensor | None, batch: Tensor | None, k: int, others: bool
) -> Tensor:
    rows = len(queries)
    found = _choices(queries, keys, offset, batch, k, others).fill_(-1)
    step = max(1, _TILE_SCORES // max(rows, 1))
    for start in range(0, rows, step):
        tile = slice(start, start + step)
        with no_autocast(queries):
            scores = queries[tile] @ keys.T
        if offset is not None:
            scores += offset
        if batch is not None:
            scores.masked_fill_(batch[tile, None] != batch, -math.inf)
        if others:
            scores.diagonal(start).fill_(-math.inf)
        best, columns = scores.topk(min(k, rows), dim=1)
        found[tile, : min(k, rows)] = columns.masked_fill(best == -math.inf, -1)
    return found
