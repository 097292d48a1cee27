"""The two ways to start a run: a task on files, or the user's own model and loaders."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from silva_train.config import TrainingConfig
from silva_train.engine.batches import seed_all
from silva_train.engine.job import Job, changed_settings
from silva_train.engine.loop import run_job
from silva_train.engine.rank import is_first_process
from silva_train.errors import UserError
from silva_train.objective import Objective
from silva_train.options import convert_all, flag, to_plain
from silva_train.registry import build_model, find_model, load_task, model_options
from silva_train.saved.folder import MANIFEST, REJECTED, Run, check_destination
from silva_train.settings import Choices, fingerprint, read_config
from silva_train.task import Recipe, Samples, Task, TrainingData

if TYPE_CHECKING:
    from lightning.fabric.loggers.logger import Logger

_BAD_ROWS_SHOWN = 30

_log = logging.getLogger("silva_train")


def fit(
    model: nn.Module,
    train: Iterable[Any],
    val: Iterable[Any],
    test: Iterable[Any] | None = None,
    *,
    objective: Objective,
    out: str | Path,
    config: TrainingConfig | None = None,
    forward: Callable[[Any, Any], Tensor] | None = None,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[object] = (),
) -> Run:
    """Train your own model on your own loaders, and write a run folder.

    Afterwards ``model`` holds the best epoch's weights, and is in eval mode.

    Args:
        model: Any module; the solves inside it are found as it runs.
        train: A ``DataLoader``, or a list of batches. A batch is ``(inputs, labels)``, or an
            object with the labels as ``y``. Give every DDP process the whole loader.
        val: The same, to choose the best epoch.
        test: The same, to score it.
        objective: What the outputs and the labels mean.
        out: The run folder.
        config: The settings.
        forward: ``forward(model, inputs)`` returns the output; by default ``model(inputs)``.
        loss: ``loss(output, labels)`` returns a batch's mean loss, in place of the objective's.
        resume: Continue from the last finished epoch in ``out``, if there is one.
        overwrite: Replace the run in ``out``.
        loggers: Lightning loggers, which get each epoch's row of the history.
        callbacks: Objects whose ``on_epoch_end(record, model)`` is called once it is saved.
    """
    config = config or TrainingConfig()
    job = Job(
        model=model,
        forward=forward or (lambda module, inputs: module(inputs)),
        objective=objective,
        config=config,
        train=train,
        val=val,
        test=test,
        loss=loss,
        origin={
            "task": None,
            "data": {},
            "description": {},
            "model": {"name": type(model).__name__},
        },
    )
    job.refuse_idle(changed_settings(config), "your loaders make the batches")
    return run_job(
        job, Path(out), resume=resume, overwrite=overwrite, loggers=loggers, callbacks=callbacks
    )


def train(
    task: str,
    out: str | Path,
    options: Mapping[str, Any] | None = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Do what ``silva train`` does.

    Args:
        task: An installed task, such as ``"molecules"``.
        out: The run folder.
        options: What a config file may hold, such as ``{"data": "esol.csv", "epochs": 50}``.
        config: A config file, which ``options`` overrides.
        resume: Continue from the last finished epoch in ``out``, with the settings saved there.
        overwrite: Replace the run in ``out``.
    """
    out, source = Path(out), load_task(task)
    if is_first_process():
        check_destination(out, resume=resume, overwrite=overwrite)
    given = Choices.sort(source, options or {}, "the run")
    if config is not None:
        given = Choices.sort(source, read_config(Path(config)), str(config)) | given
    chosen = given
    if resume and (out / MANIFEST).exists():
        chosen = _saved_choices(Run(out), task, source) | given
    seed = TrainingConfig(**chosen.training).seed
    data_options = source.train_options(**chosen.data)

    seed_all(seed)
    data = source.read(data_options, seed)
    if is_first_process():
        _list_bad_rows(data, out)
    recipe = source.recipe(data, chosen.model.get("name"))
    settings = dataclasses.replace(recipe.training, **chosen.training)
    record = _model_record(source, recipe, chosen.model)
    seed_all(seed)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    job = Job(
        model=build_model(source, record),
        forward=source.forward,
        objective=data.objective,
        config=settings,
        train=_loader(data, data.train, settings, shuffle=True),
        val=_loader(data, data.val, settings, shuffle=False),
        test=_loader(data, data.test, settings, shuffle=False) if len(data.test) else None,
        augment=data.augment,
        test_chunks=data.test_chunks,
        bad_rows=data.bad_rows,
        origin={
            "task": task,
            "data": data_options,
            "fingerprint": fingerprint(data_options),
            "samples": {name: len(samples) for name, samples in splits.items()},
            "model": record,
            "description": data.description,
        },
    )
    if chosen is given:
        job.refuse_idle(given.training, None if data.collate else "this data is one whole batch")
    if is_first_process():
        _announce(job, data)
    return run_job(job, out, resume=resume, overwrite=overwrite)


def _saved_choices(run: Run, name: str, task: Task) -> Choices:
    saved = run.manifest
    if saved["task"] != name:
        raise UserError(f"cannot resume: {run.path} is a run of {saved['task']!r}, not of {name!r}")
    model = {"name": saved["model"]["name"], **saved["model"]["options"]}
    sections = {"data": saved["data"], "training": saved["training"], "model": model}
    return Choices.sort(task, sections, str(run.path / MANIFEST))


def _model_record(task: Task, recipe: Recipe, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's model with the user's changes, as the manifest keeps it."""
    hints = model_options(find_model(task, recipe.model))
    changes = {name: value for name, value in chosen.items() if name != "name"}
    for name in changes.keys() & recipe.sizes.keys():
        raise UserError(f"{flag(name)} cannot be set: the data make it {recipe.sizes[name]}")
    defaults = dict(recipe.options)
    was_unrolled = defaults.get("backward_mode", "unrolled") == "unrolled"
    if was_unrolled and changes.get("backward_mode", "unrolled") != "unrolled":
        defaults.pop("max_iter", None)
    options = convert_all(defaults | changes, hints, f"the model {recipe.model!r}")
    record: dict[str, Any] = to_plain(
        {"name": recipe.model, "sizes": dict(recipe.sizes), "options": options}
    )
    return record


def _loader(
    data: TrainingData, samples: Samples, config: TrainingConfig, *, shuffle: bool
) -> Iterable[Any]:
    dataset = cast("Dataset[Any]", samples)
    if not len(samples):
        raise UserError("the training or the validation set is empty; check the split")
    if data.collate is None:
        return DataLoader(dataset, batch_size=None, shuffle=shuffle, collate_fn=lambda batch: batch)
    # BatchNorm cannot train on a last batch of one; a different sample sits out in each epoch.
    leaves_one = len(samples) > config.batch_size and len(samples) % config.batch_size == 1
    return DataLoader(
        dataset,
        batch_size=config.batch_size,
        shuffle=shuffle,
        drop_last=shuffle and leaves_one,
        collate_fn=data.collate,
        num_workers=config.workers,
    )


def _list_bad_rows(data: TrainingData, out: Path) -> None:
    if data.bad_rows:
        lines = [f"  {bad.where}: {bad.reason}" for bad in data.bad_rows[:_BAD_ROWS_SHOWN]]
        if len(data.bad_rows) > len(lines):
            lines.append(f"  and {len(data.bad_rows) - len(lines)} more, in {out / REJECTED}")
        _log.warning("Left out %d bad input(s):\n%s", len(data.bad_rows), "\n".join(lines))


def _announce(job: Job, data: TrainingData) -> None:
    kinds = [
        f"{target.name} ({f'{target.width} classes' if target.classes else 'a number'})"
        for target in job.objective.targets
    ]
    weights = sum(weight.numel() for weight in job.model.parameters())
    _log.info(
        "Predicting %s with the model %r, of %s weights",
        ", ".join(kinds),
        job.origin["model"]["name"],
        f"{weights:,}",
    )
    if data.collate:
        _log.info(
            "Samples: %d train, %d validation, %d test",
            len(data.train),
            len(data.val),
            len(data.test),
        )
