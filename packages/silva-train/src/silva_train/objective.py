"""What a model predicts: the meaning of its outputs, and their loss."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from silva_train.config import TrainingConfig
from silva_train.errors import UserError

_REGRESSION_LOSSES = {
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
    "huber": functional.huber_loss,
}


@dataclass(frozen=True)
class Target:
    """One predicted quantity: a class or a number.

    Attributes:
        name: The column's name.
        classes: The class names, in the order of their logits; empty for a number.
        counts: Training samples of each class.
        mean: A number is ``mean + std * output``.
        std: See ``mean``.
    """

    name: str
    classes: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    mean: float = 0.0
    std: float = 1.0

    @property
    def width(self) -> int:
        """The number of model outputs that it takes."""
        return len(self.classes) or 1

    def decode(self, output: Tensor) -> Tensor:
        """Turn ``(rows, width)`` outputs into probabilities, or ``(rows,)`` numbers, in float64."""
        output = output.double()
        return output.softmax(dim=1) if self.classes else self.mean + self.std * output[:, 0]

    def spell(self, label: float) -> str:
        """Write a class index as its name and a number in full; NaN is blank."""
        if math.isnan(label):
            return ""
        return self.classes[int(label)] if self.classes else f"{label:.9g}"


@dataclass(frozen=True)
class Objective:
    """The targets of a model, whose outputs lie side by side: a logit per class, one per number.

    Labels are a tensor of shape ``(rows, targets)``, or ``(rows,)`` for one target. Numbers are in
    the user's units and classes are indices. NaN, or a negative class, masks an entry.
    """

    targets: tuple[Target, ...]

    @classmethod
    def classification(cls, classes: int | Sequence[str], name: str = "label") -> Objective:
        """One target with these class names, or with this many classes."""
        names = range(classes) if isinstance(classes, int) else classes
        if len(names) < 2:
            raise UserError(f"{name} has only the classes {list(names)}; it needs at least two")
        return cls((Target(name, tuple(map(str, names))),))

    @classmethod
    def regression(cls, *names: str) -> Objective:
        """Numeric targets with these names; one, called ``target``, if none is given."""
        return cls(tuple(Target(name) for name in names or ("target",)))

    @classmethod
    def from_plain(cls, saved: Mapping[str, Any]) -> Objective:
        """Rebuild an objective from its form in a run folder."""
        return cls(
            tuple(
                Target(**{**one, "classes": tuple(one["classes"]), "counts": tuple(one["counts"])})
                for one in saved["targets"]
            )
        )

    @property
    def out_dim(self) -> int:
        """The width of the model's output."""
        return sum(target.width for target in self.targets)

    def fitted(self, labels: Tensor) -> Objective:
        """Return a copy that standardises numbers and counts classes by these training labels."""
        targets = []
        for target, column in zip(self.targets, self.labels(labels).unbind(1), strict=True):
            known = column[~column.isnan()]
            if not len(known):
                raise UserError(f"no training row has a value for {target.name!r}; add labels")
            if target.classes:
                counts = known.long().bincount(minlength=target.width)
                targets.append(dataclasses.replace(target, counts=tuple(counts.tolist())))
            else:
                mean, std = known.mean().item(), known.std(correction=0).item()
                constant = bool((known == known[0]).all())
                targets.append(dataclasses.replace(target, mean=mean, std=1.0 if constant else std))
        return Objective(tuple(targets))

    def labels(self, labels: Tensor) -> Tensor:
        """Return labels in one form: float64, ``(rows, targets)``, NaN where masked."""
        table = labels.double().unsqueeze(1) if labels.dim() == 1 else labels.double()
        if table.dim() != 2 or table.shape[1] != len(self.targets):
            raise UserError(
                f"the labels have shape {tuple(labels.shape)}, but the objective has "
                f"{len(self.targets)} target(s); give one column per target, classes as indices"
            )
        limits = table.new_tensor([len(target.classes) for target in self.targets])
        beyond = (limits > 0) & ((table >= limits) | (table.frac() > 0))
        if beyond.any():
            row, column = beyond.nonzero()[0].tolist()
            target = self.targets[column]
            raise UserError(
                f"{target.name} has the label {table[row, column]:g}, but its classes are "
                f"0 to {target.width - 1}"
            )
        return table.masked_fill((limits > 0) & (table < 0), torch.nan)

    def split(self, output: Tensor) -> tuple[Tensor, ...]:
        """Return each target's ``(rows, width)`` part of the model's output."""
        table = output.unsqueeze(1) if output.dim() == 1 else output
        if table.dim() != 2 or table.shape[1] != self.out_dim:
            raise UserError(
                f"the model's output has shape {tuple(output.shape)}, but the objective needs "
                f"(rows, {self.out_dim})"
            )
        return table.split_with_sizes([target.width for target in self.targets], dim=1)

    def labelled(self, output: Tensor, labels: Tensor) -> Iterator[tuple[Target, Tensor, Tensor]]:
        """Yield each target with its outputs and labels, on the rows where it has a label."""
        if len(output) != len(labels):
            raise UserError(f"the model gave {len(output)} rows for {len(labels)} rows of labels")
        columns = self.labels(labels).unbind(1)
        for target, part, column in zip(self.targets, self.split(output), columns, strict=True):
            known = ~column.isnan()
            yield target, part[known], column[known]

    def loss(self, output: Tensor, labels: Tensor, config: TrainingConfig) -> tuple[Tensor, int]:
        """Return the loss summed over the labelled entries, and how many there are."""
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        total, count = output.new_zeros(()), 0
        for target, part, column in self.labelled(output, labels):
            if target.classes:
                losses = functional.cross_entropy(
                    part, column.long(), reduction="none", label_smoothing=config.label_smoothing
                )
                if config.balance_classes:
                    counts = part.new_tensor(target.counts)
                    weights = counts.sum() / (counts.count_nonzero() * counts.clamp(min=1))
                    losses = losses * weights[column.long()]
            else:
                scaled = ((column - target.mean) / target.std).to(part.dtype)
                measure = _REGRESSION_LOSSES[config.regression_loss]
                losses = measure(part[:, 0], scaled, reduction="none")  # type: ignore[operator]
            total, count = total + losses.sum(), count + len(column)
        return total, count
