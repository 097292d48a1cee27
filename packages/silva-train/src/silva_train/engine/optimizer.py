"""Updating the weights: the optimiser, its schedule, clipping and the moving average."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from silva_train.config import TrainingConfig

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}


def learning_rate(
    config: TrainingConfig, epoch: int, step: int, steps: int, plateaus: int
) -> float:
    """Return the rate at ``step`` of ``steps`` in ``epoch``, all counted from 0."""
    elapsed = epoch + step / steps
    factor = {
        "constant": 1.0,
        "cosine": (1 + math.cos(math.pi * elapsed / config.epochs)) / 2,
        "step": config.decay_factor ** (epoch // config.decay_epochs),
        "plateau": config.decay_factor**plateaus,
    }[config.schedule]
    warmup = (elapsed + 1 / steps) / config.warmup_epochs if config.warmup_epochs else 1.0
    return config.lr * factor * min(warmup, 1.0)


class Updater:
    """Applies gradients to a model.

    Attributes:
        evaluated: The model to validate and save: the moving average, if there is one.
    """

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        self._model, self._config = model, config
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer = _OPTIMIZERS[config.optimizer](
            self._weights, lr=config.lr, weight_decay=config.weight_decay
        )
        self._updates = 0
        self.evaluated = copy.deepcopy(model) if config.average_decay else model

    def zero_grad(self) -> None:
        """Forget the gradients."""
        for weight in self._weights:
            weight.grad = None

    def step(self, rate: float) -> bool:
        """Take one step, or return ``False`` and change nothing if a gradient is not finite."""
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if not norm.isfinite():
            return False
        if self._config.clip_norm is not None and norm > self._config.clip_norm:
            nn.utils.clip_grads_with_norm_(self._weights, self._config.clip_norm, norm)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._updates += 1
        if self._config.average_decay:
            # A short memory at first keeps the random initial weights out of the average.
            self._average(min(self._config.average_decay, self._updates / (self._updates + 9)))
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return everything that later steps depend on, as tensors and plain values."""
        return {
            "model": self._model.state_dict(),
            "average": self.evaluated.state_dict() if self._config.average_decay else None,
            "optimizer": self._optimizer.state_dict(),
            "updates": self._updates,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._model.load_state_dict(state["model"])
        if self._config.average_decay:
            self.evaluated.load_state_dict(state["average"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._updates = state["updates"]

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        for mean, weight in zip(self.evaluated.parameters(), self._model.parameters(), strict=True):
            mean.lerp_(weight, 1 - decay)
        for copied, buffer in zip(self.evaluated.buffers(), self._model.buffers(), strict=True):
            copied.copy_(buffer)
