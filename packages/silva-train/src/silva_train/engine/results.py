"""What is worked out, and written, once training has ended."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from silva_train.data.writer import write_table
from silva_train.engine.batches import Batches, to_model, unpack
from silva_train.engine.evaluation import evaluate
from silva_train.engine.job import Job
from silva_train.engine.progress import Progress
from silva_train.files import write_json
from silva_train.metrics import monitored_metric
from silva_train.objective import Target
from silva_train.report.diagnostics import describe_fit, describe_layers
from silva_train.saved import folder as files
from silva_train.saved.predict import Predictor
from silva_train.task import Chunk

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_log = logging.getLogger("silva_train")


def write_results(job: Job, out: Path, fabric: Fabric, progress: Progress) -> None:
    """Score the best weights, and write the metrics, test predictions and diagnostics."""
    job.model.load_state_dict(progress.best_weights)
    loaders = {"val": job.val} | ({} if job.test is None else {"test": job.test})
    results = {
        name: evaluate(
            job, job.model, Batches(loader, name, fabric.global_rank, fabric.world_size), fabric
        )
        for name, loader in loaders.items()
    }
    if not fabric.is_global_zero:
        return
    write_json(
        out / files.METRICS,
        {
            **{name: _without_zero_failures(result.scores) for name, result in results.items()},
            "solver": {name: result.solver for name, result in results.items()},
            "monitor": monitored_metric(job.objective, job.config.monitor),
            "best_epoch": progress.best_epoch,
            "epochs": progress.epoch,
            "skipped_steps": progress.skipped,
            "parameters": sum(weight.numel() for weight in job.model.parameters()),
        },
    )
    for name, result in results.items():
        if failed := result.scores["failed"]:
            _log.warning(
                "%d of %d %s rows got no prediction as their solve failed; they count as misses",
                *(failed, len(result.labels), name),
            )
    if job.test is not None:
        chunks = _numbered_chunks(job) if job.test_chunks is None else job.test_chunks
        predictor = Predictor(job.model, job.forward, job.objective)
        write_table(out / files.PREDICTIONS, predictor.table(chunks))

    split, shown = list(results.items())[-1]
    _, batch = next(Batches(job.val, "validation", 0, 1).for_evaluation(job.config.seed))
    inputs = to_model(unpack(batch)[0], job.model)
    write_json(
        out / files.DIAGNOSTICS,
        {
            "split": split,
            "targets": describe_fit(job.objective, shown.output, shown.labels),
            "layers": describe_layers(job.model, lambda: job.forward(job.model, inputs)),
        },
    )


def _without_zero_failures(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if name != "failed" or value}


def _numbered_chunks(job: Job) -> Iterator[Chunk]:
    """Stand in for input rows where the user's own loader gives none: a number and the labels."""
    assert job.test is not None
    targets, start = job.objective.targets, 0
    for _, batch in Batches(job.test, "test", 0, 1).for_evaluation(job.config.seed):
        inputs, labels = unpack(batch)
        table = job.objective.labels(labels)
        known = (~table.isnan()).any(dim=1).nonzero()[:, 0].tolist()
        rows = [
            [str(start + row), *map(Target.spell, targets, table[row].tolist())] for row in known
        ]
        columns = ["row", *(target.name for target in targets)]
        yield Chunk(columns=columns, rows=rows, inputs=inputs, outputs=known)
        start += len(table)
