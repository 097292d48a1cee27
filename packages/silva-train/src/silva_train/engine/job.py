"""Everything that one training run is made of."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from silva_train.config import TrainingConfig
from silva_train.engine.batches import to_model
from silva_train.errors import BadRow, UserError
from silva_train.objective import Objective
from silva_train.options import flag, to_plain
from silva_train.task import Chunk


@dataclass(frozen=True, kw_only=True)
class Job:
    """A model, its loaders and its settings, whether from a task or from the user's own code.

    Attributes:
        origin: The manifest's account of where the model and the data came from.
        loss: A mean loss to use in place of the objective's.
    """

    model: nn.Module
    forward: Callable[[Any, Any], Tensor]
    objective: Objective
    config: TrainingConfig
    train: Iterable[Any]
    val: Iterable[Any]
    test: Iterable[Any] | None
    origin: Mapping[str, Any]
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    augment: Callable[[Any], Any] | None = None
    test_chunks: Iterable[Chunk] | None = None
    bad_rows: Sequence[BadRow] = ()

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of ``run.json``."""
        plain: dict[str, Any] = to_plain(
            {**self.origin, "training": self.config, "objective": self.objective}
        )
        return plain

    def summed_loss(self, output: Tensor, labels: Tensor) -> tuple[Tensor, int]:
        """Return the loss summed over a batch, and the number of terms."""
        if self.loss is None:
            return self.objective.loss(output, labels.to(output.device), self.config)
        labels = to_model(labels, self.model)
        return self.loss(output, labels) * len(labels), len(labels)

    def refuse_idle(self, given: Collection[str], fixed_batches: str | None) -> None:
        """Refuse settings that the user gave and that would have no effect.

        Args:
            given: The names of those the user gave.
            fixed_batches: Why the batches cannot be changed, if they cannot.
        """
        config, targets = self.config, self.objective.targets
        idle: dict[str, str] = {}
        if fixed_batches:
            idle |= dict.fromkeys(("batch_size", "workers"), fixed_batches)
        if config.schedule not in ("step", "plateau"):
            idle |= dict.fromkeys(
                ("decay_epochs", "decay_factor"), f"the schedule is {config.schedule}"
            )
        if not any(target.classes for target in targets):
            idle |= dict.fromkeys(("label_smoothing", "balance_classes"), "no target is a class")
        if all(target.classes for target in targets):
            idle["regression_loss"] = "no target is a number"
        if self.loss is not None:
            names = ("label_smoothing", "balance_classes", "regression_loss")
            idle |= dict.fromkeys(names, "you passed your own loss")
        for name in changed_settings(config) & idle.keys() & set(given):
            raise UserError(f"{flag(name)} would have no effect, since {idle[name]}; leave it out")
        if config.balance_classes and any(one.classes and not one.counts for one in targets):
            raise UserError("balance_classes needs class counts: pass objective.fitted(labels)")


def changed_settings(config: TrainingConfig) -> set[str]:
    """Return the names of the settings that differ from `TrainingConfig`'s own defaults."""
    fields = dataclasses.fields(config)
    return {field.name for field in fields if getattr(config, field.name) != field.default}
