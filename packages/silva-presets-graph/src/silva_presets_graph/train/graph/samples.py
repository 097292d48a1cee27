"""Graphs as batches to train on, and as chunks to predict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from silva_presets_graph.inputs import Task
from silva_presets_graph.train.graph.graphs import GraphSet, Inputs, Rows, graph_of_unit
from silva_presets_graph.train.graph.known_labels import with_labels
from silva_train import Chunk, Objective

_HIDDEN_SHARE = 0.3


def only(labels: Tensor, units: Sequence[int]) -> Tensor:
    """The labels of these units, and NaN for all others."""
    kept = torch.full_like(labels, torch.nan)
    kept[list(units)] = labels[list(units)]
    return kept


@dataclass(frozen=True)
class Collate:
    """Makes a batch of samples, each of which is a graph and the number of its split.

    Attributes:
        labels: (3, units, targets), the labels of each split alone.
    """

    graphs: GraphSet
    level: Task
    labels: Tensor

    def samples(self, part: int) -> list[tuple[int, int]]:
        """The graphs that have a label in this split."""
        labelled = (~self.labels[part].isnan()).any(dim=1)
        owners = graph_of_unit(self.graphs, self.level)[labelled]
        return [(graph, part) for graph in torch.unique(owners).tolist()]

    def __call__(self, samples: list[tuple[int, int]]) -> tuple[Inputs, Tensor]:
        graphs = [graph for graph, _ in samples]
        units = self.graphs.nodes_of(graphs) if self.level == "node" else torch.tensor(graphs)
        return self.graphs.join(graphs), self.labels[samples[0][1], units]


@dataclass(frozen=True)
class HiddenLabels:
    """One batch, drawn anew at each step: some labels are hidden, and predicted from the rest."""

    inputs: Inputs
    objective: Objective
    labels: Tensor

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> tuple[Inputs, Tensor]:
        nodes = (~self.labels.isnan()).any(dim=1).nonzero()[:, 0]
        hidden = nodes[torch.randperm(len(nodes))[: max(1, round(_HIDDEN_SHARE * len(nodes)))]]
        shown = self.labels.index_fill(0, hidden, torch.nan)
        return with_labels(self.inputs, self.objective, shown), only(self.labels, hidden.tolist())


def chunks(
    graphs: GraphSet,
    rows: Rows,
    positions: Sequence[int],
    size: int,
    join: Callable[[Sequence[int]], Inputs],
) -> Iterator[Chunk]:
    """Yield these rows in order, with about ``size`` graphs in a chunk and none in two."""
    owners = graph_of_unit(graphs, rows.level)[rows.units].tolist()
    last_row = {owners[row]: row for row in positions if row not in rows.errors}
    held: list[int] = []
    members: set[int] = set()
    reach = -1
    for row in positions:
        held.append(row)
        if row not in rows.errors:
            members.add(owners[row])
            reach = max(reach, last_row[owners[row]])
        if (len(members) >= size and row >= reach) or row == positions[-1]:
            yield _chunk(graphs, rows, held, sorted(members), join)
            held, members = [], set()


def _chunk(
    graphs: GraphSet,
    rows: Rows,
    held: Sequence[int],
    members: Sequence[int],
    join: Callable[[Sequence[int]], Inputs],
) -> Chunk:
    cells = [rows.cells(row) for row in held]
    errors = {place: rows.errors[row] for place, row in enumerate(held) if row in rows.errors}
    if not members:
        return Chunk(columns=rows.columns, rows=cells, inputs=None, errors=errors)
    inputs, by_node = join(members), rows.level == "node"
    solved = graphs.nodes_of(members) if by_node else torch.tensor(members)
    wanted = rows.units[[row for row in held if row not in rows.errors]]
    return Chunk(
        columns=rows.columns,
        rows=cells,
        inputs=inputs,
        errors=errors,
        outputs=torch.searchsorted(solved, wanted).tolist(),
        systems=inputs.batch if by_node else None,
    )
