"""Other nodes' training labels as features, for a graph whose own features say little."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators import Context, GraphLocal
from silva_presets_graph.train.graph.graphs import Inputs
from silva_train import Objective, UserError

_REACH, _STEPS = 0.9, 20


def spread_labels(inputs: Inputs, objective: Objective, known: Tensor) -> Tensor:
    """The labels around each node: their mean one edge away, two away, and over a long diffusion.

    Args:
        inputs: One graph.
        objective: Fitted.
        known: (nodes, targets), NaN wherever the label must not be seen.

    Returns:
        (nodes, 3 * objective.out_dim), 0 where no label is in reach.
    """
    weighted = inputs.edge_weight is not None
    parts = []
    for target, column in zip(objective.targets, known.unbind(1), strict=True):
        if target.classes:
            values = functional.one_hot(column.nan_to_num().long(), target.width) - 1 / target.width
        else:
            values = (column.nan_to_num()[:, None] - target.mean) / target.std
        # The last column spreads the labels' presence, by which the others are divided.
        start = (functional.pad(values, (0, 1), value=1) * ~column.isnan()[:, None]).float()
        operator = GraphLocal(
            start.shape[1], aggregation="symmetric", edge_weights=weighted, project=False
        )
        step = operator.bind(Context(inputs.unsigned_structure, start)).step
        far = near = step(start)
        for _ in range(_STEPS):
            far = near + _REACH * step(far)
        parts += [one[:, :-1] / one[:, -1:].clamp(min=1e-20) for one in (near, step(near), far)]
    return torch.cat(parts, dim=1)


def with_labels(inputs: Inputs, objective: Objective, known: Tensor) -> Inputs:
    """The graph with :func:`spread_labels` after its features."""
    spread = spread_labels(inputs, objective, known)
    spread = spread.to_sparse() if inputs.x.is_sparse else spread
    return inputs.with_features(torch.cat([inputs.x, spread], dim=1))


def remember_labels(ids: Sequence[str], inputs: Inputs, known: Tensor) -> dict[str, Any]:
    """The labels by id, JSON-ready, each with a checksum of one neighbour's id."""
    nodes = (~known.isnan()).any(dim=1).nonzero()[:, 0].tolist()
    neighbour = dict(inputs.edge_index.flip(0).T.tolist())
    return {
        ids[node]: {
            "labels": [None if math.isnan(label) else label for label in known[node].tolist()],
            "neighbour": _checksum(ids[neighbour[node]]) if node in neighbour else None,
        }
        for node in nodes
    }


def recall_labels(saved: Mapping[str, Any], ids: Sequence[str], inputs: Inputs) -> Tensor:
    """Put remembered labels on the nodes, refusing another graph that merely reuses their ids."""
    marks = [_checksum(name) for name in ids]
    links = {(ids[node], marks[other]) for other, node in inputs.edge_index.T.tolist()}
    wanted = [(name, one["neighbour"]) for name, one in saved.items() if one["neighbour"]]
    found = sum(link in links for link in wanted)
    if found < 0.75 * len(wanted):
        raise UserError(
            f"the run predicts from the labelled nodes of its own graph, but only {found} of "
            f"{len(wanted)} are here with their edges; pass that graph with the new nodes added, "
            "or train again with --no-known-labels"
        )
    blank = [None] * len(next(iter(saved.values()))["labels"])
    rows = (saved[name]["labels"] if name in saved else blank for name in ids)
    filled = [[torch.nan if label is None else label for label in row] for row in rows]
    return torch.tensor(filled, dtype=torch.float64)


def _checksum(name: str) -> int:
    return zlib.crc32(name.encode()) + 1
