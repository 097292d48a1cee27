"""The epochs of a run."""

from __future__ import annotations

import logging
import math
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from silva_train.data.writer import write_table
from silva_train.engine.batches import Batches
from silva_train.engine.evaluation import evaluate
from silva_train.engine.job import Job
from silva_train.engine.optimizer import learning_rate
from silva_train.engine.processes import gather, launch
from silva_train.engine.progress import Progress, snapshot
from silva_train.engine.rank import is_first_process
from silva_train.engine.results import write_results
from silva_train.engine.solves import SolveTotals
from silva_train.engine.steps import Stepper
from silva_train.errors import TrainingStopped, UserError
from silva_train.files import atomic
from silva_train.metrics import badness, monitored_metric
from silva_train.saved import folder as files
from silva_train.settings import check_unchanged

if TYPE_CHECKING:
    from lightning.fabric import Fabric
    from lightning.fabric.loggers.logger import Logger

_log = logging.getLogger("silva_train")


def run_job(
    job: Job,
    out: Path,
    *,
    resume: bool,
    overwrite: bool,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[object] = (),
) -> files.Run:
    """Train, leave the best weights in the job's model, and write the run folder ``out``."""
    if not any(weight.requires_grad for weight in job.model.parameters()):
        raise UserError("the model has no weights to train")
    snapshot(job.model)  # A model that cannot be saved is refused before any time is spent.
    monitored_metric(job.objective, job.config.monitor)
    resumed = resume and (out / files.CHECKPOINT).exists()
    if resume and (out / files.MANIFEST).exists():
        check_unchanged(files.Run(out).manifest, job.manifest)
        if not resumed and (out / files.WEIGHTS).exists():
            raise UserError(f"cannot resume: {out} has no {files.CHECKPOINT}; start a new run")
    if is_first_process() or job.config.devices * job.config.num_nodes == 1:
        files.check_destination(out, resume=resume, overwrite=overwrite)
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    if job.config.precision.startswith("64"):
        job.model.double()

    fabric = launch(job.config, loggers, callbacks)
    if len(set(gather(fabric, resumed))) > 1:
        raise UserError(f"cannot resume: only some machines can see {out}; copy it to all of them")
    loop = _Loop(job, out, fabric, resume=resume, overwrite=overwrite)
    if resumed:
        loop.restore()
    elif resume and fabric.is_global_zero:
        _log.info("%s holds no finished epoch, so training starts from the beginning", out)
    loop.train()
    write_results(job, out, fabric, loop.progress)
    for logger in loggers:
        logger.finalize("success")
    fabric.barrier()
    return files.Run(out)


class _Loop:
    def __init__(
        self, job: Job, out: Path, fabric: Fabric, *, resume: bool, overwrite: bool
    ) -> None:
        self._job, self._out, self._fabric = job, out, fabric
        self._permission = {"resume": resume, "overwrite": overwrite}
        self._train = Batches(job.train, "training", fabric.global_rank, fabric.world_size)
        self._val = Batches(job.val, "validation", fabric.global_rank, fabric.world_size)
        if job.test is not None:  # A bad test loader is refused now, not after training.
            Batches(job.test, "test", fabric.global_rank, fabric.world_size)
        self._stepper = Stepper(job, fabric)
        self._metric = monitored_metric(job.objective, job.config.monitor)
        self._frozen = [module for module in job.model.modules() if not module.training]
        self._started = self._resumed = False
        self._failure: str | None = None
        self.progress = Progress()

    def restore(self) -> None:
        state = files.read_checkpoint(self._out)
        self._stepper.updater.load_state_dict(state["updater"])
        self.progress, self._resumed = Progress(**state["progress"]), True
        if self._fabric.is_global_zero:
            _log.info("Resuming after epoch %d", self.progress.epoch)

    def train(self) -> None:
        config, progress, steps = self._job.config, self.progress, self._train.steps
        with tqdm(
            total=config.epochs * steps,
            initial=min(progress.epoch, config.epochs) * steps,
            unit="step",
            disable=not self._fabric.is_global_zero,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            dynamic_ncols=True,
        ) as bar:
            while not progress.finished(config):
                bar.set_description(f"epoch {progress.epoch + 1}/{config.epochs}", refresh=False)
                record = self._epoch(bar)
                shown = dict.fromkeys(("train_loss", f"val_{self._metric}", "val_residual"))
                status = {key: f"{record[key]:.3g}" for key in shown if not math.isnan(record[key])}
                skipped = {"skipped": progress.skipped} if progress.skipped else {}
                bar.set_postfix(status | skipped, refresh=False)
                self._save()
                self._fabric.log_dict(record, step=progress.epoch)
                self._fabric.call("on_epoch_end", record=record, model=self._job.model)
        if progress.skipped == progress.steps:
            raise TrainingStopped(
                f"every step was skipped, so nothing was learnt. {self._failure or ''}"
            )
        if not self._started:
            self._save()
        if self._fabric.is_global_zero:
            self._summarise()

    def _summarise(self) -> None:
        config, progress = self._job.config, self.progress
        why = f"; --patience {config.patience} ran out" if progress.epoch < config.epochs else ""
        _log.info("Keeping the best epoch, %d of %d%s", progress.best_epoch, progress.epoch, why)
        if self._failure:
            _log.warning(
                "Skipped %d of %d steps. The last: %s",
                progress.skipped,
                progress.steps,
                self._failure,
            )

    def _epoch(self, bar: Any) -> dict[str, float]:
        job, progress = self._job, self.progress
        started, cpu_started = time.perf_counter(), time.process_time()
        job.model.train()
        if job.model not in self._frozen:
            for module in self._frozen:
                module.training = False
        loss, terms, totals, skipped_before, rate = 0.0, 0, SolveTotals(), progress.skipped, 0.0
        batches = self._train.for_training(job.config.seed, progress.epoch + 1)
        for step, (batch, counts) in enumerate(batches):
            rate = learning_rate(
                job.config, progress.epoch, step, self._train.steps, progress.plateaus
            )
            outcome = self._stepper.step(batch, counts, rate)
            progress.count_step(outcome.failure, job.config.max_skipped)
            totals.add(outcome.solves)
            if outcome.failure is None:
                loss, terms = loss + outcome.loss, terms + outcome.terms
            self._failure = outcome.failure or self._failure
            bar.update()
        losses, all_terms, all_totals = zip(
            *gather(self._fabric, (loss, terms, totals)), strict=True
        )
        totals = sum(all_totals, SolveTotals())

        evaluated = self._stepper.updater.evaluated
        val = evaluate(job, evaluated, self._val, self._fabric)
        progress.end_epoch(badness(val.scores, self._metric), evaluated, job.config)
        record = {
            "epoch": progress.epoch,
            "lr": rate,
            "train_loss": sum(losses) / (sum(all_terms) or float("nan")),
            **{f"val_{name}": value for name, value in val.scores.items()},
            **{f"train_{name}": value for name, value in totals.means().items()},
            "train_adjoint_steps": totals.adjoint_steps,
            **{f"val_{name}": value for name, value in val.solver.items()},
            "skipped": progress.skipped - skipped_before,
            "seconds": time.perf_counter() - started,
            "cpu_seconds": time.process_time() - cpu_started,
        }
        progress.log(record)
        return record

    def _save(self) -> None:
        """Save the finished epoch. Until one has taught the model something, nothing is touched."""
        out, progress = self._out, self.progress
        if not self._fabric.is_global_zero or progress.skipped == progress.steps:
            return
        if not self._started:
            files.check_destination(out, **self._permission)
            files.start_run(out, self._job.manifest, resumed=self._resumed)
            if self._job.bad_rows:
                rows = ((bad.where, bad.reason) for bad in self._job.bad_rows)
                write_table(out / files.REJECTED, [("where", "reason"), *rows])
        state = {"updater": self._stepper.updater.state_dict(), "progress": vars(progress)}
        files.write_checkpoint(out, state)
        if progress.best_epoch == progress.epoch or not self._started:
            files.write_weights(out, progress.best_weights)
        with atomic(out / files.HISTORY) as partial:
            partial.write_text(progress.history, "utf-8")
        self._started = True
