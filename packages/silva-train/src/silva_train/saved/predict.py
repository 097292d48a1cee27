"""Adding predictions to every row of an input, one batch at a time."""

from __future__ import annotations

import csv
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from silva_train.data.writer import write_table
from silva_train.engine.batches import to_model
from silva_train.engine.processes import device_type
from silva_train.engine.solves import watch_solves
from silva_train.errors import UserError
from silva_train.objective import Objective, Target
from silva_train.options import build_options
from silva_train.saved.folder import FILES, Run
from silva_train.saved.loading import load, task_of
from silva_train.task import Chunk

_LAST_COLUMNS = ["residual", "error"]


def predict(
    run: str | PathLike[str],
    out: str | Path,
    options: Mapping[str, Any],
    *,
    batch_size: int | None = None,
    accelerator: str = "auto",
    overwrite: bool = False,
) -> tuple[int, int]:
    """Do what ``silva predict`` does, and return the numbers of rows and of blank ones.

    Args:
        run: The run folder.
        out: The table to write.
        options: The task's options that locate the new data, such as ``{"data": "new.csv"}``.
        batch_size: Samples at a time; by default as in training.
        accelerator: ``"auto"``, ``"cpu"`` or ``"cuda"``.
        overwrite: Replace ``out`` even if it holds something other than predictions.
    """
    folder, out = Run(Path(run)), Path(out)
    task = task_of(folder)
    source = build_options(task.predict_options, options, "predicting with this run")
    if batch_size is not None and batch_size < 1:
        raise UserError(f"--batch-size is {batch_size}, but must be at least 1")
    _check_output(out, folder, source, overwrite)
    model = load(folder).to(device_type(accelerator))
    size = batch_size or folder.manifest["training"]["batch_size"]
    predictor = Predictor(model, task.forward, folder.objective)
    out.parent.mkdir(parents=True, exist_ok=True)
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(desc="predicting", unit=" rows", mininterval=interval) as bar:
        chunks = task.read_inputs(source, folder.manifest["description"], size)
        write_table(out, predictor.table(chunks, bar.update))
    return predictor.rows, predictor.blank


class Predictor:
    """Turns chunks of input rows into rows of the predictions table.

    Attributes:
        rows: Rows yielded so far.
        blank: Those among them that have an error in place of a prediction.
    """

    def __init__(
        self, model: nn.Module, forward: Callable[[Any, Any], Tensor], objective: Objective
    ) -> None:
        self._model, self._forward, self._objective = model, forward, objective
        several = len(objective.targets) > 1
        self._added = [name for one in objective.targets for name in _columns(one, several)]
        self._added += _LAST_COLUMNS
        self.rows = self.blank = 0

    def table(
        self, chunks: Iterable[Chunk], advance: Callable[[int], object] | None = None
    ) -> Iterator[Sequence[str]]:
        """Yield the header, then every row with its prediction or its error."""
        blanks = [""] * (len(self._added) - 1)
        for number, chunk in enumerate(chunks):
            if number == 0:
                yield [*self._kept_names(chunk.columns), *self._added]
            predicted = self._predict(chunk)
            for position, cells in enumerate(chunk.rows):
                error = chunk.errors.get(position)
                added = next(predicted) if error is None else [*blanks, error]
                self.rows, self.blank = self.rows + 1, self.blank + bool(added[-1])
                yield [*cells, *added]
            if advance is not None:
                advance(len(chunk.rows))

    def _predict(self, chunk: Chunk) -> Iterator[list[str]]:
        """Yield the added cells of each usable row; the model runs when the first is asked for."""
        with torch.no_grad(), watch_solves(self._model) as solves:
            output = self._forward(self._model, to_model(chunk.inputs, self._model)).cpu()
        usable = len(chunk.rows) - len(chunk.errors)
        picked = list(range(len(output)) if chunk.outputs is None else chunk.outputs)
        if len(picked) != usable:
            raise RuntimeError(
                f"the task's chunk has {usable} usable rows for {len(picked)} outputs"
            )
        residuals, failed = solves.by_row(len(output), chunk.systems)
        parts = self._objective.split(output[picked])
        finite = torch.cat(parts, dim=1).isfinite().all(dim=1).tolist()
        decoded = [
            one.decode(part).tolist()
            for one, part in zip(self._objective.targets, parts, strict=True)
        ]
        outcomes = zip(residuals[picked].tolist(), failed[picked].tolist(), finite, strict=True)
        for row, (residual, has_failed, is_finite) in enumerate(outcomes):
            cells, error = [""] * (len(self._added) - len(_LAST_COLUMNS)), ""
            if not is_finite:
                error = "the model's output is not finite; check this row's values"
            elif has_failed:
                error = f"the solver did not converge (relative residual {residual:.3g})"
            else:
                pairs = zip(self._objective.targets, decoded, strict=True)
                cells = [cell for target, values in pairs for cell in _cells(target, values[row])]
            yield [*cells, f"{residual:.3g}" if is_finite and solves.results else "", error]

    def _kept_names(self, columns: Sequence[str]) -> list[str]:
        """The input's names, with ``input_`` before any that an added column has."""
        added, taken, names = set(self._added), {*columns, *self._added}, []
        for name in columns:
            if name in added:
                while name in taken:
                    name = f"input_{name}"
                taken.add(name)
            names.append(name)
        return names


def _columns(target: Target, several: bool) -> list[str]:
    suffix = f"_{target.name}" if several else ""
    return [f"prediction{suffix}", *(f"probability{suffix}_{name}" for name in target.classes)]


def _cells(target: Target, decoded: Any) -> list[str]:
    if not target.classes:
        return [target.spell(decoded)]
    return [target.spell(decoded.index(max(decoded))), *(f"{share:.7g}" for share in decoded)]


def _check_output(out: Path, run: Run, source: Any, overwrite: bool) -> None:
    """Refuse to replace the input, a part of the run, or anything but earlier predictions."""
    if out.is_dir():
        raise UserError(f"{out} is a folder; --out must name a file")
    if out.suffix.casefold() in (".xlsx", ".xls", ".tsv", ".json", ".sdf", ".parquet", ".gz"):
        raise UserError(f"predictions are written as CSV; give --out a name like {out.stem}.csv")
    given = [getattr(source, field.name) for field in dataclasses.fields(source)]
    inputs = [path for path in given if isinstance(path, Path)]
    if out.resolve() in (
        path.resolve() for path in (*inputs, *(run.path / name for name in FILES))
    ):
        raise UserError(f"{out} is the input or a part of the run; choose another --out")
    if out.exists() and not out.is_file():
        raise UserError(f"{out} is not a plain file; choose another --out")
    if out.exists() and out.stat().st_size and not overwrite:
        with out.open(encoding="utf-8", errors="replace", newline="") as file:
            header = next(csv.reader([file.readline(100_000)]))
        if header[-2:] != _LAST_COLUMNS:
            raise UserError(
                f"{out} exists and holds no predictions; choose another --out, or --overwrite"
            )
