"""Getting a trained model back."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TypeVar, overload

import torch
from torch import nn

from silva_train.errors import UserError
from silva_train.registry import build_model, load_task
from silva_train.saved.folder import WEIGHTS, Run
from silva_train.task import Task

Model = TypeVar("Model", bound=nn.Module)


@overload
def load(run: str | PathLike[str], *, model: Model) -> Model: ...
@overload
def load(run: str | PathLike[str], *, model: None = None) -> nn.Module: ...
def load(run: str | PathLike[str], *, model: nn.Module | None = None) -> nn.Module:
    """Return a run's model in eval mode, with the best epoch's weights and its solver settings.

    Its output is raw: logits, and standardised numbers. ``Run(run).objective`` decodes them.

    Args:
        run: The run folder.
        model: Your own module, to be filled. Needed for a run made by :func:`fit`, since a run
            folder holds no code.
    """
    folder = Run(Path(run))
    weights = folder.weights()
    if model is None:
        with torch.random.fork_rng(devices=[]):
            model = build_model(task_of(folder), folder.manifest["model"])
    saved_types = {weights[name].dtype for name, _ in model.named_parameters() if name in weights}
    if saved_types == {torch.float64}:
        model.double()
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{folder.path / WEIGHTS} does not fit the model: {reason}") from None
    return model.eval()


def task_of(run: Run) -> Task:
    """Return the installed task that made ``run``."""
    if run.manifest["task"] is None:
        raise UserError(
            f"{run.path} holds your own {run.manifest['model']['name']}, trained from Python; "
            "build one and fill it with silva_train.load(RUN, model=...)"
        )
    return load_task(run.manifest["task"])
