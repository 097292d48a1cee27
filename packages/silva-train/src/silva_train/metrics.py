"""Scores of predictions against labels."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from silva_train.errors import UserError
from silva_train.objective import Objective, Target

_OF_CLASSES = ("accuracy", "balanced_accuracy", "roc_auc")
_OF_NUMBERS = ("rmse", "mae")


def score(objective: Objective, output: Tensor, labels: Tensor) -> dict[str, float]:
    """Return each metric, averaged over the targets it applies to, and for each of several.

    A row whose output is NaN has no prediction. It counts as a wrong class, or as a guess of the
    training mean, so that failing on hard samples never improves a score.
    """
    by_metric: dict[str, dict[str, float]] = {}
    for target, part, column in objective.labelled(output, labels):
        if len(column):
            scorer = _score_classes if target.classes else _score_numbers
            for metric, value in scorer(target, part, column).items():
                by_metric.setdefault(metric, {})[target.name] = value
    scores = {metric: sum(each.values()) / len(each) for metric, each in by_metric.items()}
    if len(objective.targets) > 1:
        for metric, each in by_metric.items():
            scores |= {f"{metric}_{name}": value for name, value in each.items()}
    return scores


def overall(scores: Mapping[str, float]) -> dict[str, float]:
    """Return the scores that are not about a single one of several targets."""
    return {name: scores[name] for name in (*_OF_CLASSES, *_OF_NUMBERS) if name in scores}


def monitored_metric(objective: Objective, monitor: str) -> str:
    """Return the metric that ``monitor`` stands for, if it applies to ``objective``."""
    kinds = {_OF_CLASSES if target.classes else _OF_NUMBERS for target in objective.targets}
    if monitor == "auto":
        comparable = kinds == {_OF_CLASSES} or len(objective.targets) == 1
        return kinds.pop()[0] if comparable else "loss"
    available = ["loss", *(metric for kind in sorted(kinds) for metric in kind)]
    if monitor not in available:
        raise UserError(
            f"--monitor {monitor} does not apply to these targets; use {', '.join(available)}"
        )
    return monitor


def badness(scores: dict[str, float], metric: str) -> tuple[float, float]:
    """Return a key that is lower for better ``scores``: by ``metric``, then by the loss."""
    if metric not in scores:
        raise UserError(
            f"{metric} is undefined on the validation set, which has one class; "
            "use --monitor loss, or another split"
        )
    first, second = (-1 if metric in _OF_CLASSES else 1) * scores[metric], scores["loss"]
    return (math.inf, math.inf) if math.isnan(first + second) else (first, second)


def _score_numbers(target: Target, output: Tensor, labels: Tensor) -> dict[str, float]:
    error = target.decode(output.nan_to_num(0.0)) - labels
    return {"rmse": math.sqrt(error.square().mean()), "mae": error.abs().mean().item()}


def _score_classes(target: Target, output: Tensor, labels: Tensor) -> dict[str, float]:
    labels = labels.long()
    right = (output.argmax(dim=1) == labels) & ~output.isnan().any(dim=1)
    counts = labels.bincount(minlength=target.width)
    present = counts > 0
    hits = labels[right].bincount(minlength=target.width).double()
    scores = {
        "accuracy": right.double().mean().item(),
        "balanced_accuracy": (hits[present] / counts[present]).mean().item(),
    }
    if present.sum() > 1:
        scores["roc_auc"] = _roc_auc(output.nan_to_num(0.0), labels, present)
    return scores


def _roc_auc(logits: Tensor, labels: Tensor, present: Tensor) -> float:
    """The mean over classes of the one-against-rest area, from the Mann-Whitney statistic."""
    areas = []
    log_probabilities = logits.double().log_softmax(dim=1)
    for label in present.nonzero()[:, 0].tolist():
        column, is_positive = log_probabilities[:, label], labels == label
        positives, negatives = column[is_positive], column[~is_positive].sort().values
        below = torch.searchsorted(negatives, positives).sum()
        not_above = torch.searchsorted(negatives, positives, right=True).sum()
        areas.append(int(below + not_above) / (2 * len(positives) * len(negatives)))
    return sum(areas) / len(areas)
