"""From tables of nodes and edges to numbered graphs."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor

from silva_presets_graph.train.graph.columns import is_unnamed
from silva_presets_graph.train.graph.graphs import GraphSet
from silva_train import BadRow, Table, UserError, candidates, read_table

Key = tuple[str, str]
"""A node's graph and id."""

END_NAMES = (("source", "target"), ("src", "dst"), ("from", "to"))
_IDS_SEARCHED = 20_000

_log = logging.getLogger("silva_train")


@dataclass(frozen=True)
class Nodes:
    """Nodes in the order of their graphs and ids, so that the order of rows changes nothing.

    Attributes:
        table: The rows as they were given.
        keys: Each node's graph and id.
        rows: Each node's row.
        errors: Why a row is no node, by position.
    """

    table: Table
    keys: Sequence[Key]
    rows: Sequence[int]
    errors: dict[int, str]


def number_nodes(table: Table, id_column: str, graph_column: str | None) -> Nodes:
    """Number the nodes, refusing an id that occurs twice in one graph."""
    graphs = table.texts(graph_column) if graph_column else [""] * len(table)
    found: dict[Key, int] = {}
    errors = {}
    for row, key in enumerate(zip(graphs, table.texts(id_column), strict=True)):
        if not key[1] or (graph_column and not key[0]):
            errors[row] = f"{graph_column if key[1] else id_column} is blank"
        elif found.setdefault(key, row) != row:
            raise UserError(
                f"{table.where(row)} repeats the id {key[1]!r} of line {table.lines[found[key]]} "
                f"in column {id_column!r}; give each node one row, or choose --id-column or "
                f"--graph-column among {', '.join(map(repr, table.columns[:12]))}"
            )
    if not found:
        raise UserError(f"{table.source} has no usable row: {errors[0]} throughout")
    keys = sorted(found)
    return Nodes(table, keys, [found[key] for key in keys], errors)


def read_edge_table(path: Path, ids: set[str], expect: Sequence[str]) -> Table:
    """Read the edges, whose first row is data if it holds two nodes' ids."""
    table = read_table(path, expect=expect)
    if len(table.columns) < 2:
        raise UserError(
            f"{table.source} has the one column {table.columns[0]!r}, but edges need two, "
            "separated by commas, semicolons or tabs"
        )
    first, second = table.columns[:2]
    # A data frame whose columns have no names is saved with the header 0,1.
    are_numbers = first.isdigit() and second.isdigit() and (first, second) != ("0", "1")
    if not (are_numbers or {first, second} <= ids):
        return table
    _log.warning("%s has no header, so %s,%s is read as an edge", table.source, first, second)
    return read_table(path, header=False)


def find_ends(
    table: Table, given: tuple[str | None, str | None], usual: Sequence[str], taken: set[str | None]
) -> tuple[str, str]:
    """The source and target columns: those given, those with known names, or the first two."""
    flags = ("--source-column", "--target-column")
    chosen = [
        name and table.column(name, flag=flag) for name, flag in zip(given, flags, strict=True)
    ]
    free = [name for name in table.columns if name not in (*taken, *chosen)]
    if len(free) > 2 and is_unnamed(free[0]):
        del free[0]
    for names in (usual, *END_NAMES):
        if len(found := [column for name in names if (column := table.find(name))]) == 2:
            free = [name for name in found if name not in chosen] + free
            break
    if len(free) < chosen.count(None) or (chosen[0] and chosen[0] == chosen[1]):
        raise UserError(f"{table.source} needs a column for each end of an edge; it has {free}")
    return chosen[0] or free.pop(0), chosen[1] or free.pop(0)


def read_edges(
    table: Table, ends: tuple[str, str], graph_column: str | None, weight: str | None, nodes: Nodes
) -> tuple[Tensor, Tensor, list[BadRow]]:
    """Return the (2, edges) node numbers and (edges,) weights as listed, and the rows left out."""
    by_graph = table.find(graph_column) if graph_column else None
    numbers = {(key if by_graph else ("", key[1])): node for node, key in enumerate(nodes.keys)}
    if len(numbers) < len(nodes.keys):
        raise UserError(
            f"ids repeat between the graphs of {nodes.table.source}, so {table.source} needs the "
            f"column {graph_column!r} too; {candidates(str(graph_column), table.columns)}"
        )
    weights, errors = table.numbers(weight) if weight else ([1.0] * len(table), {})
    errors |= table.errors
    graphs = table.texts(by_graph) if by_graph else [""] * len(table)
    pairs, kept = [], []
    for row, (graph, *ids) in enumerate(zip(graphs, *map(table.texts, ends), strict=True)):
        if not all(ids) or math.isnan(weights[row]):
            errors.setdefault(row, f"{weight if all(ids) else ends[ids.index('')]} is blank")
        if row in errors:
            continue
        for column, name in zip(ends, ids, strict=True):
            if (graph, name) not in numbers:
                _refuse_end(f"{table.where(row)}: {column}", (graph, name), list(numbers), nodes)
        pair = [numbers[graph, name] for name in ids]
        first, second = (nodes.keys[node][0] for node in pair)
        if first != second:
            raise UserError(
                f"{table.where(row)} joins {ids[0]!r} of the graph {first!r} to {ids[1]!r} of "
                f"{second!r}; remove the edge, or --ignore {graph_column} if this is one graph"
            )
        pairs.append(pair)
        kept.append(weights[row])
    if not pairs:
        raise UserError(f"no edge is usable; {table.where(min(errors))}: {errors[min(errors)]}")
    return torch.tensor(pairs).T, torch.tensor(kept, dtype=torch.float64), table.bad_rows(errors)


def merge_edges(
    pairs: Tensor, weights: Tensor, num_nodes: int, directed: bool
) -> tuple[Tensor, Tensor]:
    """List each edge once, with its mean weight, sorted by source; both ways unless directed."""
    if not directed:
        pairs, weights = torch.cat([pairs, pairs.flip(0)], dim=1), weights.repeat(2)
    codes, slots = torch.unique(pairs[0] * num_nodes + pairs[1], return_inverse=True)
    means = slots.bincount(weights) / slots.bincount()
    if not torch.allclose(means[slots], weights, atol=0):
        _log.warning(
            "Some edges are listed more than once with different weights, and get their mean%s",
            "" if directed else "; pass --directed if the two directions differ",
        )
    return torch.stack([codes // num_nodes, codes % num_nodes]), means


def nodes_in(edges: Table, ends: Sequence[str], graph_column: str | None) -> Table:
    """A table of the nodes that the edges mention."""
    assert graph_column is not None
    lines: dict[Key, int] = {}
    cells = zip(edges.texts(graph_column), *map(edges.texts, ends), strict=True)
    for row, (graph, *ids) in enumerate(cells):
        for name in ids:
            if name and row not in edges.errors:
                lines.setdefault((graph, name), edges.lines[row])
    return Table(
        source=edges.source,
        columns=[graph_column, ends[0]],
        rows=list(lines),
        lines=list(lines.values()),
    )


def divide(sizes: list[int], pairs: Tensor, weights: Tensor | None) -> GraphSet:
    """Deal edges, which are sorted by source, to their graphs."""
    starts = torch.tensor([0, *sizes]).cumsum(0)
    counts = torch.searchsorted(pairs[0].contiguous(), starts).diff().tolist()
    edges = [
        part - start for part, start in zip(pairs.split_with_sizes(counts, 1), starts, strict=False)
    ]
    parts = None if weights is None else weights.float().split_with_sizes(counts)
    return GraphSet(torch.empty(sum(sizes), 0), sizes, edges, parts)


def _refuse_end(where: str, key: Key, known: Sequence[Key], nodes: Nodes) -> NoReturn:
    graph, name = key
    ids = list(islice((one for owner, one in known if owner == graph), _IDS_SEARCHED))
    within = f" in the graph {graph!r}" if graph else ""
    raise UserError(
        f"{where} is {name!r}, which is no id of {nodes.table.source}{within} (add the node, or "
        f"choose --id-column, --source-column, --target-column); {candidates(name, ids)}"
    )
