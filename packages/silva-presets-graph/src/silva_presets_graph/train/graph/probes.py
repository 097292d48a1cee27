"""Quick probes of what the labels of nodes depend on.

Those of one graph are kernel regressions. Each is scored by its exact leave-one-out error on the
training and validation nodes, as the share of the labels' variance that it explains.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators import Context, GraphLocal, pool_entities
from silva_presets_graph.encoders import encode_structure
from silva_presets_graph.train.graph.graphs import Inputs
from silva_presets_graph.train.graph.known_labels import spread_labels
from silva_presets_graph.train.graph.recipes import Facts
from silva_train import Objective

_MOST_NODES = 800
_COLUMNS_AT_ONCE = 256
_RIDGES = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0, 30.0)
_MOST_COMMUNITIES, _CLEARLY_MORE = 16, 1.3
_REACH, _STEPS = 0.85, 10
_FAR_REACH, _FAR_STEPS, _FAR_BUDGET = 0.99, 200, 2e7


@dataclass(frozen=True)
class Evidence:
    """How much of the labels each view of a node explains.

    Attributes:
        diffused: The features, smoothed over the graph.
        carried: The same along directed edges, from up to 200 hops away; 0 if it was not tried.
        separate: The node's own features and structure, and its neighbours' features, kept apart.
        labels: The labels of half of the other nodes.
    """

    diffused: float
    carried: float
    separate: float
    labels: float


def weigh_evidence(inputs: Inputs, objective: Objective, labels: Tensor, facts: Facts) -> Evidence:
    """Probe a graph, given (nodes, targets) labels that are NaN for its test nodes."""
    labelled = (~labels.isnan()).any(dim=1).nonzero()[:, 0]
    labelled = labelled[torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))]
    nodes = labelled[:_MOST_NODES]
    x = functional.normalize(inputs.x.to_dense()) if facts.words else inputs.x.to_dense()
    own, near, diffused = _kernels(x, inputs, nodes)
    places = encode_structure(inputs.structure, facts.ring_size)[nodes]
    place = _linear((places - places.mean(dim=0)) / (places.std(dim=0, correction=0) + 1e-3))
    apart = [own + near, *map(_radial, (own, own + near, place, own + near + place))]

    asked = labelled[: min(len(labelled) // 2, _MOST_NODES)]
    spread = spread_labels(inputs, objective, labels.index_fill(0, asked, torch.nan))
    answers = _answers(objective, labels[nodes])
    tries_far = facts.directed and x.shape[1] * (len(x) + inputs.edge_index.shape[1]) <= _FAR_BUDGET
    return Evidence(
        diffused=_explained(diffused, answers),
        carried=_explained(_linear(_carried(x, inputs)[nodes]), answers) if tries_far else 0.0,
        separate=max(_explained(kernel, answers) for kernel in apart),
        labels=_explained(_linear(spread[asked]), answers[: len(asked)]),
    )


def classes_are_communities(inputs: Inputs, labels: Tensor, objective: Objective) -> bool:
    """Whether linked nodes share their class clearly more often than two of a graph do."""
    (target, *others), known = objective.targets, ~labels[:, 0].isnan()
    if others or not 0 < len(target.classes) <= _MOST_COMMUNITIES:
        return False
    ends = labels[:, 0][inputs.edge_index[:, known[inputs.edge_index].all(dim=0)]]
    members = functional.one_hot(labels[:, 0].nan_to_num().long(), target.width) * known[:, None]
    counts = pool_entities(members.float(), inputs.batch, "sum", inputs.num_graphs)
    by_chance = counts.square().sum() / counts.sum(dim=1).square().sum()
    return bool((ends[0] == ends[1]).float().mean() > _CLEARLY_MORE * by_chance)


def _kernels(x: Tensor, inputs: Inputs, nodes: Tensor) -> list[Tensor]:
    """Of the features as they are, averaged over neighbours, and diffused."""
    kernels = torch.zeros(3, len(nodes), len(nodes))
    weighted = inputs.edge_weight is not None
    for part in torch.split(x, _COLUMNS_AT_ONCE, dim=1):
        part = part.contiguous()
        context, width = Context(inputs.structure, part), part.shape[1]
        mean = GraphLocal(width, edge_weights=weighted, project=False).bind(context).step
        smooth = GraphLocal(
            width,
            aggregation="symmetric",
            add_self_loops=True,
            edge_weights=weighted,
            project=False,
        ).bind(context)
        diffused = _diffuse(part, smooth.step, _REACH, _STEPS)
        views = torch.stack([view[nodes] for view in (part, mean(part), diffused)])
        views = views - views.mean(dim=1, keepdim=True)
        kernels += views @ views.mT
    return [_unit(kernel) for kernel in kernels]


def _carried(x: Tensor, inputs: Inputs) -> Tensor:
    operator = GraphLocal(x.shape[1], edge_weights=inputs.edge_weight is not None, project=False)
    return _diffuse(x, operator.bind(Context(inputs.structure, x)).step, _FAR_REACH, _FAR_STEPS)


def _diffuse(x: Tensor, spread: Callable[[Tensor], Tensor], reach: float, steps: int) -> Tensor:
    diffused = x
    for _ in range(steps):
        diffused = torch.lerp(x, spread(diffused), reach)
    return diffused


def _unit(kernel: Tensor) -> Tensor:
    return kernel / kernel.diagonal().mean().clamp(min=1e-8)


def _linear(features: Tensor) -> Tensor:
    centred = features - features.mean(dim=0)
    return _unit(centred @ centred.T)


def _radial(linear: Tensor) -> Tensor:
    """The Gaussian kernel of the features that make this linear one."""
    unit = _unit(linear)
    return (unit - (unit.diagonal() + unit.diagonal()[:, None]) / 2).exp()


def _answers(objective: Objective, labels: Tensor) -> Tensor:
    """Classes as indicators; each target centred, of variance 1, and 0 where it is blank."""
    parts = []
    for target, column in zip(objective.targets, labels.unbind(1), strict=True):
        values = column[:, None]
        if target.classes:
            values = (values == torch.arange(target.width)) + 0 * values
        centred = (values - values.nanmean(dim=0)).nan_to_num()
        parts.append(centred / centred.square().sum(dim=1).mean().sqrt().clamp(min=1e-30))
    return torch.cat(parts, dim=1)


def _explained(kernel: Tensor, answers: Tensor) -> float:
    """The best over several ridges, of a regression with an intercept."""
    if len(answers) < 2 or not answers.any():
        return 0.0
    sizes, axes = torch.linalg.eigh(kernel.double() + 1)
    rotated, errors = axes.T @ answers, []
    for ridge in _RIDGES:
        inverse = 1 / (sizes.clamp(min=0) + ridge)
        left_out = (axes * inverse) @ rotated / (axes.square() @ inverse)[:, None]
        errors.append(float(left_out.square().sum()))
    return 1 - min(errors) / float(answers.square().sum())
