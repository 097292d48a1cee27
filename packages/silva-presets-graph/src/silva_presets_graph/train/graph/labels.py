"""The targets and the split that the user's tables hold."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from silva_presets_graph.inputs import Task
from silva_presets_graph.train.graph.columns import Features, choose_features, is_split, named_in
from silva_presets_graph.train.graph.graphs import (
    FEWEST_TO_BATCH,
    LabelledGraphs,
    draw_split,
    refuse_fractions,
    training_nodes,
)
from silva_presets_graph.train.graph.options import TrainOptions
from silva_presets_graph.train.graph.tables import Tables
from silva_train import BadRow, Split, Table, UserError, candidates, parse_targets, supplied_split
from silva_train.data.layout import fold

_log = logging.getLogger("silva_train")


def read_labelled_tables(options: TrainOptions, seed: int) -> LabelledGraphs:
    """Read ``--nodes``, ``--edges`` and ``--graphs`` for training."""
    reserved = [*options.target, *filter(None, [options.split_column])]
    tables = Tables.for_training(options, options.directed, reserved, options.ignore)
    nodes, layout, graph_table = tables.nodes, tables.layout, tables.graph_table
    both = [nodes.table] if graph_table is None else [graph_table, nodes.table]
    _check_names(options, both, tables.edge_columns)
    holder = next((table for table in both if named_in(table, options.target)), both[0])
    level = _find_level(tables, holder, options)

    targets = parse_targets(
        units := _per_unit(tables, holder, level, named_in(holder, options.target)),
        options.target,
        options.objective,
    )
    labels, bad_rows = targets.values, _listed(units, targets.errors)
    labelled = targets.labelled
    if found := _find_split(both, options):
        refuse_fractions(options.fractions, f"the column {found[1]!r}")
        marks = _per_unit(tables, found[0], level, [found[1]])
        split, unknown = supplied_split(marks, found[1], labelled, seed)
        bad_rows += _listed(marks, unknown)
    else:
        fractions = options.fractions
        split = draw_split(tables.graphs, level, targets.objective, labels, seed, fractions)

    seen = training_nodes(tables.graphs, level, split)
    jobs = [*reserved, *filter(None, [layout.graph_column, found and found[1]])]
    node_features, graph_features = _find_features(tables, jobs, seen, options)
    graphs, rows = tables.encode(node_features, graph_features, level)

    spoilt = set(rows.units[list(rows.errors)].tolist())
    split = Split(*([unit for unit in part if unit not in spoilt] for part in split))
    shown = graph_table if level == "graph" and graph_table is not None else nodes.table
    return LabelledGraphs(
        graphs=graphs,
        rows=rows,
        objective=targets.objective,
        labels=labels,
        split=split,
        source={
            "layout": dataclasses.asdict(layout),
            "node_features": node_features,
            "graph_features": graph_features,
        },
        directed=options.directed,
        indicators=sum(
            len(categories or ())
            for categories in (*node_features.values(), *graph_features.values())
        ),
        bad_rows=list(dict.fromkeys([*shown.bad_rows(rows.errors), *bad_rows, *tables.bad_edges])),
        ids=None if layout.graph_column else [name for _, name in nodes.keys],
    )


def _check_names(options: TrainOptions, tables: Sequence[Table], of_edges: Sequence[str]) -> None:
    """Refuse a flag that names a column which no table has."""
    columns = [column for table in tables for column in table.columns]
    for flag, names, known in (
        ("--target", options.target, columns),
        ("--split-column", filter(None, [options.split_column]), columns),
        ("--features", options.features, columns),
        ("--categorical", options.categorical, columns),
        ("--ignore", options.ignore, [*columns, *of_edges]),
    ):
        folded = set(map(fold, known))
        for name in names:
            for part in [] if fold(name) in folded else name.split(","):
                if fold(part) not in folded:
                    sources = " or ".join(table.source for table in tables)
                    raise UserError(
                        f"{flag} {part!r} is no column of {sources}; "
                        f"{candidates(part, dict.fromkeys(known))}"
                    )


def _find_features(
    tables: Tables, jobs: Sequence[str], seen: Tensor, options: TrainOptions
) -> tuple[Features, Features]:
    """The features of nodes and of graphs, given the columns with other jobs and the seen nodes."""
    table, layout = tables.nodes.table, tables.layout
    # A table of nodes made from the edges has its ids last.
    taken = named_in(table, [*jobs, layout.id_column or table.columns[-1]])
    of_nodes = choose_features(table, taken, torch.tensor(tables.nodes.rows)[seen], options)
    if layout.graph_column is None and not options.features:
        skipped = {*taken, *named_in(table, options.ignore)}
        _refuse_unnamed_graphs(tables, [name for name in table.columns if name not in skipped])
    if tables.graph_table is None or layout.name_column is None:
        return of_nodes, {}
    rows = torch.tensor(tables.graph_rows)[torch.unique(tables.graphs.graph_of_node[seen])]
    taken = named_in(tables.graph_table, [*jobs, layout.name_column])
    return of_nodes, choose_features(tables.graph_table, taken, rows[rows >= 0], options)


def _refuse_unnamed_graphs(tables: Tables, columns: Iterable[str]) -> None:
    """A column that names each node's graph would, as a feature, give away the graph's label."""
    table, rows = tables.nodes.table, tables.nodes.rows
    ends = [
        (table.rows[rows[a]], table.rows[rows[b]]) for a, b in tables.graphs.edges[0].T.tolist()
    ]
    positions = {name: position for position, name in enumerate(table.columns)}
    for column in columns:
        at = positions[column]
        if all(first[at] == second[at] for first, second in ends):
            count = len({first[at] for first, _ in ends})
            if count >= FEWEST_TO_BATCH:
                raise UserError(
                    f"column {column!r} of {table.source} divides the nodes into {count} groups "
                    "that no edge joins; if they are separate graphs pass it as --graph-column, "
                    "and otherwise list it in --ignore or --features"
                )


def _find_level(tables: Tables, holder: Table, options: TrainOptions) -> Task:
    """Targets describe graphs if they are in the table of graphs, or repeat on each one's nodes."""
    if holder is tables.graph_table:
        if options.level == "node":
            raise UserError(
                f"--level node needs the target among the nodes, not in {holder.source}"
            )
        return "graph"
    if tables.layout.graph_column is None:
        if options.level == "graph":
            raise UserError("--level graph needs each node's graph; name it with --graph-column")
        return "node"
    if options.level != "auto":
        return options.level
    columns = [holder.texts(name) for name in named_in(holder, options.target)]
    answers = [
        (graph, answer)
        for (graph, _), row in zip(tables.nodes.keys, tables.nodes.rows, strict=True)
        if any(answer := tuple(column[row] for column in columns))
    ]
    if 1 < len(dict(answers)) == len(set(answers)) < len(answers):
        _log.info("Each graph's nodes share their target, so graphs are predicted; see --level")
        return "graph"
    return "node"


def _per_unit(tables: Tables, table: Table, level: Task, columns: Sequence[str]) -> Table:
    """The table with one row for each node or graph; a blank one for a graph that it lacks."""
    owners = tables.graphs.graph_of_node.tolist()
    if tables.graph_table is not None and table.lines is tables.graph_table.lines:
        rows = list(
            tables.graph_rows if level == "graph" else (tables.graph_rows[g] for g in owners)
        )
        blank = [""] * len(table.columns)
        padded = dataclasses.replace(table, rows=[*table.rows, blank], lines=[*table.lines, 0])
        return padded.select(rows)
    if level == "node":
        return table.select(tables.nodes.rows)
    cells = list(zip(*map(table.texts, columns), strict=True)) or [()] * len(table)
    chosen: dict[int, int] = {}
    for graph, row in zip(owners, tables.nodes.rows, strict=True):
        first = chosen.setdefault(graph, row)
        if row in table.errors or not any(cells[row]):
            continue
        if first in table.errors or not any(cells[first]):
            chosen[graph] = row
        elif cells[first] != cells[row]:
            raise UserError(
                f"{table.where(row)} has {', '.join(columns)} {', '.join(cells[row])!r}, but line "
                f"{table.lines[first]} of the same graph has {', '.join(cells[first])!r}; make "
                "them agree, or pass --level node"
            )
    return table.select(chosen.values())


def _find_split(tables: Sequence[Table], options: TrainOptions) -> tuple[Table, str] | None:
    """The column that was named, or else the only one that reads train, val and test."""
    if name := options.split_column:
        table = next((table for table in tables if table.find(name)), tables[0])
        return table, table.column(name, flag="--split-column")
    found = [
        (table, column)
        for table in tables
        for column in table.columns
        if is_split(table, column)
        and column not in named_in(table, [*options.ignore, *options.target])
    ]
    if len({column for _, column in found}) > 1:
        names = [column for _, column in found]
        raise UserError(f"the columns {names} each hold a split; choose one with --split-column")
    if found:
        _log.info("Splitting by the column %r; --ignore it for a random split", found[0][1])
    masks = (_from_masks(table, options.ignore) for table in tables)
    return found[0] if found else next(filter(None, masks), None)


def _from_masks(table: Table, ignore: Sequence[str]) -> tuple[Table, str] | None:
    """The split that ``train_mask``, ``val_mask`` and ``test_mask`` columns stand for."""
    if table.find("train_mask") in (None, *named_in(table, ignore)):
        return None
    _log.info("Splitting by the mask columns; --ignore train_mask for a random split")
    marks: list[list[str]] = [[] for _ in table.rows]
    for part in Split._fields:
        if column := table.find(f"{part}_mask"):
            for mark, text in zip(marks, table.texts(column), strict=True):
                mark += [part] * (text.casefold() in ("1", "1.0", "true", "yes"))
    rows = [[" and ".join(mark)] for mark in marks]
    return dataclasses.replace(table, columns=["mask"], rows=rows), "mask"


def _listed(table: Table, errors: dict[int, str]) -> list[BadRow]:
    """Bad rows in the file's order, which a table of units does not keep."""
    order = sorted(errors, key=table.lines.__getitem__)
    return [BadRow(table.where(row), errors[row]) for row in order]
