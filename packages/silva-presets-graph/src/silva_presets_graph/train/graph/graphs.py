"""Graphs in memory, whatever they were read from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from silva_operators import Structure
from silva_presets_graph.inputs import Task
from silva_train import BadRow, Objective, Split, UserError, random_split, stratified_split
from silva_train.data.splits import Fractions

FEWEST_TO_BATCH = 10
"""With fewer graphs, a node task trains on all at once and is split by node."""


@dataclass(frozen=True)
class Inputs:
    """A model's input: one or more graphs side by side."""

    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None
    batch: Tensor | None
    num_graphs: int

    @cached_property
    def structure(self) -> Structure:
        """Built once, so that a graph which is trained on whole is sorted and encoded once."""
        return Structure(self.x, self.edge_index, self.edge_weight, self.batch, self.num_graphs)

    @cached_property
    def unsigned_structure(self) -> Structure:
        """The same, with the weights' sizes."""
        weights = self.edge_weight
        return self.structure if weights is None else self.structure.with_edge_attr(weights.abs())

    def with_features(self, x: Tensor) -> Self:
        """The same graphs, which share their structure, with other features."""
        other = dataclasses.replace(self, x=x)
        vars(other).update(structure=self.structure, _moved=self._moved)
        return other

    def to(self, device: torch.device, dtype: torch.dtype) -> "Inputs":
        """Move the tensors and convert those of floating point; the edges only the first time."""
        if (device, dtype) not in self._moved:
            moved: dict[str, Any] = {
                name: value.to(device, dtype if value.is_floating_point() else value.dtype)
                for name, value in vars(self).items()
                if isinstance(value, Tensor)
            }
            self._moved[device, dtype] = dataclasses.replace(self, **moved)
        return self._moved[device, dtype].with_features(self.x.to(device, dtype))

    @cached_property
    def _moved(self) -> dict[tuple[torch.device, torch.dtype], "Inputs"]:
        return {}


@dataclass(frozen=True)
class GraphSet:
    """Graphs whose nodes are numbered together, one graph after another.

    Attributes:
        x: (nodes, features).
        sizes: The number of nodes in each graph.
        edges: Each graph's (2, edges), in which its own nodes count from 0.
        weights: Each graph's (edges,), or None.
    """

    x: Tensor
    sizes: Sequence[int]
    edges: Sequence[Tensor]
    weights: Sequence[Tensor] | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def graph_of_node(self) -> Tensor:
        """(nodes,)."""
        return torch.repeat_interleave(torch.tensor(self.sizes))

    @cached_property
    def _starts(self) -> list[int]:
        return torch.tensor([0, *self.sizes]).cumsum(0).tolist()

    def nodes_of(self, graphs: Sequence[int]) -> Tensor:
        """The nodes of these graphs, in the order of `join`."""
        return torch.cat([torch.arange(*self._starts[graph : graph + 2]) for graph in graphs])

    def join(self, graphs: Sequence[int]) -> Inputs:
        """These graphs as one input."""
        sizes = torch.tensor([self.sizes[graph] for graph in graphs])
        offsets = (sizes.cumsum(0) - sizes).tolist()
        edges = [self.edges[graph] + offset for graph, offset in zip(graphs, offsets, strict=True)]
        return Inputs(
            self.x[self.nodes_of(graphs)],
            torch.cat(edges, dim=1),
            None if self.weights is None else torch.cat([self.weights[one] for one in graphs]),
            torch.repeat_interleave(sizes) if len(graphs) > 1 else None,
            len(graphs),
        )


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The rows of a predictions table. A *unit* is what is predicted: a node, or a graph.

    Attributes:
        level: Which of the two.
        columns: The header.
        cells: Gives a row's cells.
        units: (rows,) each row's unit, or -1 if it has none.
        errors: Why a row cannot be predicted, by position.
    """

    level: Task
    columns: Sequence[str]
    cells: Callable[[int], Sequence[str]]
    units: Tensor
    errors: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class LabelledGraphs:
    """What a reader gives for training.

    Attributes:
        graphs: With features that are not yet scaled.
        rows: Their rows in a predictions table.
        objective: Not yet fitted.
        labels: (units, targets), NaN where there is none.
        split: Of the units.
        source: JSON-ready; how to read new data in the same way.
        directed: Whether the edges have directions.
        indicators: How many of the features stand for a column's categories.
        bad_rows: What was left out.
        ids: The nodes' names, if they have any and there is one graph.
    """

    graphs: GraphSet
    rows: Rows
    objective: Objective
    labels: Tensor
    split: Split
    source: Mapping[str, Any]
    directed: bool
    indicators: int = 0
    bad_rows: Sequence[BadRow] = ()
    ids: Sequence[str] | None = None


def graph_of_unit(graphs: GraphSet, level: Task) -> Tensor:
    """(units,)."""
    return graphs.graph_of_node if level == "node" else torch.arange(len(graphs))


def is_one_batch(graphs: GraphSet, level: Task) -> bool:
    """Whether every step of training sees all the graphs."""
    return level == "node" and len(graphs) < FEWEST_TO_BATCH


def training_nodes(graphs: GraphSet, level: Task, split: Split) -> Tensor:
    """(nodes,) whether training sees a node's features, so that statistics may come from it.

    It does not see a node without label or edges, as a spreadsheet's row of totals is.
    """
    seen = torch.isin(graphs.graph_of_node, graph_of_unit(graphs, level)[split.train])
    if is_one_batch(graphs, level):
        linked = graphs.join(range(len(graphs))).edge_index.flatten().bincount(minlength=len(seen))
        seen &= linked.index_fill(0, torch.tensor(split.train, dtype=torch.long), 1) > 0
    return seen


def draw_split(
    graphs: GraphSet,
    level: Task,
    objective: Objective,
    labels: Tensor,
    seed: int,
    fractions: Fractions | None,
) -> Split:
    """Split the labelled units at random: by class if there is one, and many graphs whole."""
    units = (~labels.isnan()).any(dim=1).nonzero()[:, 0]
    fractions = fractions or (0.8, 0.1, 0.1)
    if level == "node" and not is_one_batch(graphs, level):
        owners = graphs.graph_of_node[units]
        if len(labelled := torch.unique(owners).tolist()) >= FEWEST_TO_BATCH:
            parts = map(torch.tensor, random_split(labelled, seed, fractions))
            return Split(*(units[torch.isin(owners, part)].tolist() for part in parts))
    if objective.targets[0].classes:
        classes = labels[units, 0].nan_to_num(-1).tolist()
        return stratified_split(units.tolist(), classes, seed, fractions)
    return random_split(units.tolist(), seed, fractions)


def refuse_fractions(fractions: Fractions | None, splitter: str) -> None:
    """Refuse ``--fractions`` for data that bring their own split."""
    if fractions is not None:
        raise UserError(f"--fractions has no effect, as {splitter} gives the split; drop it")
