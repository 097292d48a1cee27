"""Training an experiment's recipe once for each seed, and summing up."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from silva_train.errors import UserError
from silva_train.experiments.catalogue import find_experiment
from silva_train.files import write_json
from silva_train.metrics import overall
from silva_train.options import flag, to_plain
from silva_train.saved.folder import MANIFEST, METRICS, Run, check_destination
from silva_train.training import train

_SPLITS = ("val", "test")
_TIMES = ("seconds", "cpu_seconds")

_log = logging.getLogger("silva_train")


def reproduce(
    name: str,
    out: str | Path,
    *,
    root: str | Path | None = None,
    recipe: str = "tuned",
    seeds: int | None = None,
    options: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Do what ``silva reproduce`` does, and return the content of ``out/metrics.json``.

    Args:
        name: An installed experiment, such as ``"cora"``.
        out: Gets ``metrics.json``, and the run folders ``seed-0``, ``seed-1``, ...
        root: The folder of data sets. Experiments that generate their data need none.
        recipe: One of the experiment's, such as ``"paper"``.
        seeds: How many; by default the experiment's usual number.
        options: Changes to the recipe, as for :func:`train`. The summary lists them.
        resume: Keep the finished seeds and epochs in ``out``.
        overwrite: Replace the runs in ``out``.
    """
    experiment, out, changes = find_experiment(name), Path(out), dict(options or {})
    count = experiment.seeds if seeds is None else seeds
    if count < 1:
        raise UserError(f"--seeds is {count}, but must be at least 1")
    if "seed" in changes:
        raise UserError("--seed does not apply; --seeds N trains the seeds 0 to N - 1")
    for spread in changes.keys() & {"devices", "num_nodes"}:
        raise UserError(f"{flag(spread)} does not apply: each seed trains in this one process")
    settings = experiment.options(recipe, None if root is None else Path(root)) | changes
    folders = [out / f"seed-{seed}" for seed in range(count)]
    _check_destinations(out, folders, resume=resume, overwrite=overwrite)

    results = []
    for seed, folder in enumerate(folders):
        _log.info("%s, recipe %s: seed %d, run %d of %d", name, recipe, seed, seed + 1, count)
        chosen = settings | {"seed": seed}
        run = train(experiment.task, folder, chosen, resume=resume, overwrite=overwrite)
        results.append(_result(seed, run))
        # After every seed, so that the summary never describes runs that were replaced.
        summary = {
            "experiment": experiment.name,
            "recipe": recipe,
            "about": experiment.about,
            "changes": to_plain(changes),
            **_summarise(results),
        }
        write_json(out / METRICS, summary)
    return summary


def _check_destinations(
    out: Path, folders: Sequence[Path], *, resume: bool, overwrite: bool
) -> None:
    """Refuse before the first seed trains what would otherwise be refused at a later one."""
    if (out / MANIFEST).exists():
        raise UserError(f"{out} holds a run of silva train; choose another --out")
    for folder in folders:
        check_destination(folder, resume=resume, overwrite=overwrite)
    continues = resume and (folders[0] / MANIFEST).exists()
    check_destination(out, resume=False, overwrite=overwrite or continues)


def _result(seed: int, run: Run) -> dict[str, Any]:
    history = run.history
    times = {key: sum(epoch[key] for epoch in history) for key in _TIMES}
    return {"seed": seed, **run.metrics, **times}


def _summarise(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    means: dict[str, dict[str, float]] = {}
    spreads: dict[str, dict[str, float]] = {}
    for split in _SPLITS:
        scores = [overall(result[split]) for result in results]
        shared = [metric for metric in scores[0] if all(metric in one for one in scores)]
        columns = {metric: [one[metric] for one in scores] for metric in shared}
        means[split] = {metric: statistics.fmean(values) for metric, values in columns.items()}
        spreads[split] = {metric: statistics.pstdev(values) for metric, values in columns.items()}
    times = {key: statistics.fmean(one[key] for one in results) for key in _TIMES}
    parameters = results[0]["parameters"]
    return {**means, "std": spreads, "parameters": parameters, **times, "seeds": list(results)}
