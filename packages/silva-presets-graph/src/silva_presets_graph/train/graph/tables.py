"""The user's tables of nodes, edges and graphs, read alike for training and for predicting."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from silva_presets_graph.inputs import Task
from silva_presets_graph.train.graph import topology
from silva_presets_graph.train.graph.columns import Features, is_unnamed, named_in, read_features
from silva_presets_graph.train.graph.graphs import GraphSet, Rows
from silva_presets_graph.train.graph.options import PredictOptions
from silva_train import BadRow, Table, UserError, read_table

_ID_NAMES = ("id", "node", "node_id")
_GRAPH_NAMES = ("graph", "graph_id")

_log = logging.getLogger("silva_train")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the columns mean. None, or no ends, is a column that is still to be found."""

    directed: bool
    id_column: str | None = None
    graph_column: str | None = None
    name_column: str | None = None
    """The graphs table's column of names."""
    ends: Sequence[str] = ()
    weight_column: str | None = None
    weight_scale: float | None = None
    """Divides the weights, so that their mean size in training is that of a self loop, 1."""


@dataclass(frozen=True, kw_only=True)
class Tables:
    """Tables whose ids have been checked and numbered.

    Attributes:
        layout: With every column found.
        nodes: The nodes, and their table.
        graph_table: The table of graphs, if there is one.
        graph_rows: Each graph's row in it, or -1.
        graphs: Still without features.
        edge_columns: The header of the edges.
        bad_edges: The edges left out.
    """

    layout: Layout
    nodes: topology.Nodes
    graph_table: Table | None
    graph_rows: Sequence[int]
    graphs: GraphSet
    edge_columns: Sequence[str]
    bad_edges: Sequence[BadRow]

    @classmethod
    def for_training(
        cls, options: PredictOptions, directed: bool, reserved: Sequence[str], ignore: Sequence[str]
    ) -> Self:
        """Read tables whose layout is to be found; ``reserved`` names the target and split."""
        return cls._read(options, Layout(directed=directed), reserved, ignore)

    @classmethod
    def for_predicting(cls, options: PredictOptions, saved: Mapping[str, Any]) -> Self:
        """Read tables laid out as a run's were."""
        layout = Layout(**saved["layout"])
        for name, meaning in (
            ("weight_column", "edge weights"),
            ("graph_column", "a graph column"),
        ):
            if getattr(options, name) and not getattr(layout, name):
                raise UserError(f"the run was trained without {meaning}; drop that flag")
        return cls._read(options, layout, list(saved["node_features"])[:20], ())

    @classmethod
    def _read(
        cls, options: PredictOptions, layout: Layout, reserved: Sequence[str], ignore: Sequence[str]
    ) -> Self:
        assert options.edges is not None
        is_new = not layout.ends
        ends_given = (options.source_column, options.target_column)
        edge_names = [*filter(None, ends_given), *(layout.ends or topology.END_NAMES[0])]
        graph_table = read_table(options.graphs, expect=reserved) if options.graphs else None
        if options.nodes:
            expected = [*reserved, *filter(None, [options.id_column or layout.id_column])]
            table = read_table(options.nodes, expect=expected)
        else:
            table = read_table(options.edges, expect=edge_names)
        skipped = named_in(table, [*reserved, *ignore]) if is_new else []
        graph_column = _find_graphs(table, graph_table, options, layout, skipped)

        id_column = layout.id_column
        if options.nodes:
            id_column = _find_ids(table, options.id_column or id_column, [*skipped, graph_column])
            edges = topology.read_edge_table(options.edges, set(table.texts(id_column)), edge_names)
        else:
            edges = table
        weight = options.weight_column or layout.weight_column
        if is_new and not weight and edges.find("weight") not in named_in(edges, ignore):
            weight = edges.find("weight")
        weight = weight and edges.column(weight, flag="--weight-column")
        taken = {weight, graph_column and edges.find(graph_column), *named_in(edges, ignore)}
        ends = topology.find_ends(edges, ends_given, layout.ends, taken)
        if is_new and (unused := [name for name in edges.columns if name not in (*taken, *ends)]):
            _log.warning("%s: not reading %s; see --weight-column", edges.source, unused)
        if not options.nodes:
            table = topology.nodes_in(edges, ends, graph_column)
        own_ids = id_column if options.nodes and id_column else table.columns[-1]
        nodes = topology.number_nodes(table, own_ids, graph_column)

        pairs, weights, bad_edges = topology.read_edges(edges, ends, graph_column, weight, nodes)
        pairs, weights = topology.merge_edges(pairs, weights, len(nodes.keys), layout.directed)
        scale = layout.weight_scale or float(weights.abs().mean()) or 1.0
        sizes = Counter(graph for graph, _ in nodes.keys)
        name_column = layout.name_column
        if graph_table is not None:
            names = filter(None, (name_column, graph_column))
            name_column = graph_table.find(*names) or graph_table.columns[0]
        return cls(
            layout=dataclasses.replace(
                layout,
                id_column=id_column,
                graph_column=graph_column,
                name_column=name_column,
                ends=ends,
                weight_column=weight,
                weight_scale=scale,
            ),
            nodes=nodes,
            graph_table=graph_table,
            graph_rows=_graph_rows(graph_table, name_column, list(sizes)),
            graphs=topology.divide(
                list(sizes.values()), pairs, weights / scale if weight else None
            ),
            edge_columns=edges.columns,
            bad_edges=bad_edges,
        )

    def encode(
        self, node_features: Features, graph_features: Features, level: Task
    ) -> tuple[GraphSet, Rows]:
        """Give the graphs their features, and say which rows can be predicted.

        A node with a bad cell stays in its graph, with that value missing, but is not predicted;
        nor is its graph.
        """
        nodes, owners = self.nodes, self.graphs.graph_of_node
        x, node_errors = read_features(nodes.table, node_features)
        x, node_errors = x[list(nodes.rows)], node_errors | nodes.errors
        node_of_row = _inverse(nodes.rows, len(nodes.table))
        spoilt: dict[int, str] = {}  # why a graph cannot be predicted
        own_errors: dict[int, str] = {}
        if (table := self.graph_table) is not None:
            shared, own_errors = read_features(table, graph_features)
            shared = torch.cat([shared, shared.new_full((1, shared.shape[1]), torch.nan)])
            x = torch.cat([x, shared[list(self.graph_rows)][owners]], dim=1)
            for graph, row in enumerate(self.graph_rows):
                if row in own_errors:
                    spoilt[graph] = f"{table.where(row)}: {own_errors[row]}"
                elif row < 0 and graph_features:
                    spoilt[graph] = f"its graph has no row in {table.source}"
        elif graph_features:
            raise UserError(f"the run reads {list(graph_features)} of each graph; pass --graphs")
        graph_of_row = torch.where(node_of_row < 0, -1, owners[node_of_row])
        if level == "graph":
            for row in sorted(node_errors, reverse=True):
                spoilt[int(graph_of_row[row])] = f"{nodes.table.where(row)}: {node_errors[row]}"
        if level == "graph" and table is not None:
            graph_of_row, errors = _inverse(self.graph_rows, len(table)), own_errors
        else:
            table, errors = nodes.table, node_errors
        spoilt[-1] = f"{nodes.table.source} has no node of this graph"
        inherited = {row: spoilt[g] for row, g in enumerate(graph_of_row.tolist()) if g in spoilt}
        rows = Rows(
            level=level,
            columns=table.columns,
            cells=table.rows.__getitem__,
            units=node_of_row if level == "node" else graph_of_row,
            errors=inherited | errors,
        )
        return dataclasses.replace(self.graphs, x=x), rows


def _find_graphs(
    table: Table,
    graph_table: Table | None,
    options: PredictOptions,
    layout: Layout,
    skipped: Sequence[str],
) -> str | None:
    if known := options.graph_column or layout.graph_column:
        return table.column(known, flag="--graph-column")
    if layout.ends:
        if graph_table is not None:
            raise UserError("the run was trained on one graph; drop --graphs")
        return None
    if graph_table is not None:
        shared = table.find(*_GRAPH_NAMES)
        return shared or table.column(graph_table.columns[0], flag="--graph-column")
    found = table.find(*_GRAPH_NAMES)
    return None if found in skipped else found


def _find_ids(table: Table, known: str | None, taken: Sequence[str | None]) -> str:
    if known:
        return table.column(known, flag="--id-column")
    free = [column for column in table.columns if column not in taken]
    if not free:
        raise UserError(f"{table.source} has only {list(table.columns)}; add a column of node ids")
    named = table.find(*_ID_NAMES)
    first = table.texts(free[0])
    # Ids never repeat in one graph; a first column that does, or a saved index, is something else.
    is_doubtful = is_unnamed(free[0]) or len(set(first)) < len(first)
    return named if named and named in free and is_doubtful else free[0]


def _graph_rows(table: Table | None, column: str | None, names: Sequence[str]) -> list[int]:
    rows: dict[str, int] = {}
    if table is not None and column is not None:
        for row, name in enumerate(table.texts(column)):
            if name and rows.setdefault(name, row) != row:
                raise UserError(
                    f"{table.where(row)} repeats the graph {name!r} of line "
                    f"{table.lines[rows[name]]} in column {column!r}; give each graph one row"
                )
        if not rows.keys() & set(names):
            raise UserError(
                f"column {column!r} of {table.source} names none of the nodes' graphs, such as "
                f"{names[0]!r}; put the graphs' names in its first column"
            )
    return [rows.get(name, -1) for name in names]


def _inverse(rows: Sequence[int], count: int) -> Tensor:
    """For each of ``count`` rows its position in ``rows``, or -1."""
    positions = torch.full((count + 1,), -1)
    positions[list(rows)] = torch.arange(len(rows))
    return positions[:count]
