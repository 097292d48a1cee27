"""Settings of the training loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from silva_train.errors import UserError
from silva_train.options import flag, option

Metric = Literal["auto", "loss", "accuracy", "balanced_accuracy", "roc_auc", "rmse", "mae"]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """How a model is trained. Each field is also a flag and a key of ``[training]``.

    Attributes:
        epochs: Most passes over the training data.
        patience: Stop after this many epochs with no better validation score; ``None`` never does.
        monitor: The validation metric that picks the best epoch; ties go to the lower loss.
            ``"auto"`` is ``accuracy`` for classes, ``rmse`` for one number, and otherwise ``loss``.
            ``balanced_accuracy`` is the mean per-class recall.
        batch_size: Samples per optimiser step, over all processes together.
        lr: The peak learning rate.
        optimizer: ``"adam"`` and ``"sgd"`` add the weight decay to the gradient; ``"adamw"``
            decouples it. SGD has Nesterov momentum 0.9.
        weight_decay: Applied to every parameter.
        schedule: ``"cosine"`` falls to zero at ``epochs``. ``"step"`` multiplies the rate by
            ``decay_factor`` every ``decay_epochs`` epochs, and ``"plateau"`` whenever that many
            pass with no better score.
        decay_epochs: See ``schedule``.
        decay_factor: See ``schedule``.
        warmup_epochs: The rate rises linearly over these, which may be a fraction.
        clip_norm: Largest gradient norm; ``None`` does not clip.
        average_decay: Validate and keep an exponential moving average of the weights, with this
            decay per step.
        regression_loss: On standardised targets.
        label_smoothing: For classes.
        balance_classes: Weight each class by its inverse frequency in the training set.
        max_skipped: Stop after this many skipped steps in a row.
        seed: Decides the split, the initial weights, the order of samples and dropout.
        precision: ``"bf16"`` autocasts the training steps; weights and evaluation stay float32.
        accelerator: Passed to Lightning.
        devices: Processes on each machine; more than one in all runs DDP.
        num_nodes: Machines.
        workers: Processes that load batches, for each training process.
    """

    epochs: int = option(100, "most passes over the training data")
    patience: int | None = option(20, "stop after this many epochs with no better score, or none")
    monitor: Metric = option("auto", "validation metric that picks the best epoch")
    batch_size: int = option(64, "samples per step, over all processes together")
    lr: float = option(1e-3, "peak learning rate")
    optimizer: Literal["adam", "adamw", "sgd"] = option("adam", "optimiser")
    weight_decay: float = option(0.0, "weight decay")
    schedule: Literal["constant", "cosine", "step", "plateau"] = option(
        "constant", "learning-rate schedule"
    )
    decay_epochs: int = option(10, "epochs between decays, in the step and plateau schedules")
    decay_factor: float = option(0.5, "size of a decay, in the step and plateau schedules")
    warmup_epochs: float = option(0.0, "epochs over which the rate rises from zero")
    clip_norm: float | None = option(1.0, "largest gradient norm, or none")
    average_decay: float | None = option(None, "keep a moving average of the weights, e.g. 0.99")
    regression_loss: Literal["mse", "l1", "huber"] = option("mse", "loss for numeric targets")
    label_smoothing: float = option(0.0, "label smoothing for classes")
    balance_classes: bool = option(False, "weight classes by their inverse frequency")
    max_skipped: int = option(10, "stop after this many skipped steps in a row")
    seed: int = option(0, "seed of the split, the weights and the order of samples")
    precision: Literal["32", "64", "bf16", "32-true", "64-true", "bf16-mixed"] = option(
        "32", "floating-point precision"
    )
    accelerator: Literal["auto", "cpu", "cuda"] = option("auto", "kind of device")
    devices: int = option(1, "processes on each machine; more than one runs DDP")
    num_nodes: int = option(1, "machines")
    workers: int = option(0, "processes that load batches")

    def __post_init__(self) -> None:
        counts = "epochs patience batch_size decay_epochs max_skipped devices num_nodes"
        amounts = "weight_decay warmup_epochs seed workers"
        rules: tuple[tuple[str, Callable[[float], bool], str], ...] = (
            (counts, lambda value: value >= 1, "at least 1"),
            (amounts, lambda value: 0 <= value < 2**32, "0 or more, and below 2^32"),
            ("lr clip_norm", lambda value: 0 < value < math.inf, "above 0"),
            ("decay_factor average_decay", lambda value: 0 < value < 1, "between 0 and 1"),
            ("label_smoothing", lambda value: 0 <= value < 1, "at least 0 and below 1"),
        )
        for names, valid, wanted in rules:
            for name in names.split():
                value = getattr(self, name)
                if value is not None and not valid(value):
                    raise UserError(f"{flag(name)} is {value}, but must be {wanted}")
