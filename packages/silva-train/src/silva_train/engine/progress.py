"""How far a run has got: the best epoch, early stopping and the history."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from silva_train.config import TrainingConfig
from silva_train.errors import TrainingStopped, UserError


@dataclass
class Progress:
    """The state of training besides the weights and the optimiser, as plain values and tensors.

    The random state needs no entry, since each epoch seeds it from the run's seed and its number.

    Attributes:
        epoch: Epochs finished.
        best: The best epoch's validation result; lower is better.
        plateaus: Times that the score has stood still for ``decay_epochs``.
        skipped: Steps skipped in all.
        skipped_in_a_row: Steps skipped since the last one taken.
        history: The text of ``history.csv``.
    """

    epoch: int = 0
    best: tuple[float, float] = (math.inf, math.inf)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    plateaus: int = 0
    steps: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    history: str = ""

    def finished(self, config: TrainingConfig) -> bool:
        """Whether the epochs, or the patience, have run out."""
        waited = self.epoch - self.best_epoch
        return self.epoch >= config.epochs or waited >= (config.patience or math.inf)

    def count_step(self, failure: str | None, limit: int) -> None:
        """Count a step, and stop training if it is the last of ``limit`` skipped in a row."""
        self.steps += 1
        self.skipped += failure is not None
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if failure else 0
        if self.skipped_in_a_row >= limit:
            raise TrainingStopped(
                f"stopped in epoch {self.epoch + 1} after {self.skipped_in_a_row} skipped steps in "
                f"a row. {failure} A model built with --contraction 0.9 always has an "
                "equilibrium, and --backward-mode unrolled needs none."
            )

    def end_epoch(
        self, result: tuple[float, float], model: nn.Module, config: TrainingConfig
    ) -> None:
        """Count an epoch, keeping ``model``'s weights if its ``result`` is the best so far."""
        self.epoch += 1
        if result < self.best or not self.best_weights:
            self.best, self.best_epoch, self.best_weights = result, self.epoch, snapshot(model)
        elif (self.epoch - self.best_epoch) % config.decay_epochs == 0:
            self.plateaus += 1

    def log(self, record: Mapping[str, float]) -> None:
        """Add an epoch's row to the history."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        if not self.history:
            writer.writerow(record)
        writer.writerow("" if math.isnan(value) else f"{value:.9g}" for value in record.values())
        self.history += text.getvalue()


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of ``model``'s state that safetensors can save."""
    weights = {}
    for name, value in model.state_dict().items():
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            raise UserError(
                f"the model's state {name!r} is not a dense tensor, so it cannot be saved; make it "
                "one, or register it with persistent=False"
            )
        weights[name] = value.detach().to("cpu", copy=True).contiguous()
    return weights
