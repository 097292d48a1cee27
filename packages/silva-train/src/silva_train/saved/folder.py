"""The files of a run folder. None of them can run code when it is read."""

from __future__ import annotations

import csv
import json
import pickle
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from silva_train.errors import UserError
from silva_train.files import atomic, write_json
from silva_train.objective import Objective

FORMAT_VERSION = 1

MANIFEST = "run.json"
WEIGHTS = "model.safetensors"
CHECKPOINT = "resume.pt"
HISTORY = "history.csv"
METRICS = "metrics.json"
DIAGNOSTICS = "diagnostics.json"
PREDICTIONS = "test_predictions.csv"
REJECTED = "rejected.csv"
REPORT = "report.html"

RESULTS = (METRICS, DIAGNOSTICS, PREDICTIONS, REPORT)
FILES = (MANIFEST, WEIGHTS, CHECKPOINT, HISTORY, REJECTED, *RESULTS)

_MANIFEST_KEYS = ("task", "data", "description", "objective", "model", "training")


class Run:
    """A run folder, read as its parts are asked for.

    Args:
        path: The folder.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """``run.json``: the task, its data's description, the model and the training settings."""
        path = self.path / MANIFEST
        if not path.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        manifest = self._json(MANIFEST)
        version = manifest.get("format_version")
        if version != FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version!r}, and this silva-train reads version "
                f"{FORMAT_VERSION}; use the version that wrote it"
            )
        if missing := [key for key in _MANIFEST_KEYS if key not in manifest]:
            raise UserError(f"{path} is damaged: it has no {missing[0]!r}")
        return manifest

    @property
    def objective(self) -> Objective:
        """The targets, with their class names and scaling."""
        return Objective.from_plain(self.manifest["objective"])

    @property
    def metrics(self) -> dict[str, Any]:
        """``metrics.json``: the best epoch's scores, under ``"val"`` and ``"test"``."""
        return self._json(METRICS)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """``diagnostics.json``: the data behind the report's plots."""
        return self._json(DIAGNOSTICS)

    @property
    def history(self) -> list[dict[str, float]]:
        """``history.csv``: one record for each epoch."""
        with self._existing(HISTORY).open(encoding="utf-8", newline="") as file:
            return [
                {name: float(cell or "nan") for name, cell in row.items()}
                for row in csv.DictReader(file)
            ]

    def weights(self) -> dict[str, Tensor]:
        """Read the best epoch's ``state_dict``."""
        path = self._existing(WEIGHTS)
        try:
            return safetensors.torch.load(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}") from None

    def _json(self, name: str) -> dict[str, Any]:
        path = self._existing(name)
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from None
        if not isinstance(content, dict):
            raise UserError(f"{path} is damaged: it holds no JSON object")
        return content

    def _existing(self, name: str) -> Path:
        _ = name == MANIFEST or self.manifest
        if not (self.path / name).is_file():
            raise UserError(f"{self.path} has no {name}; finish its training with --resume")
        return self.path / name


def check_destination(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Refuse a destination where a new run would replace files that the user did not give up."""
    if resume and overwrite:
        raise UserError("--resume and --overwrite contradict each other; give one")
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file; --out must name a folder")
    if overwrite or (resume and (folder / MANIFEST).exists()):
        return
    if (folder / MANIFEST).exists():
        raise UserError(
            f"{folder} already holds a run; continue it with --resume, replace it with "
            "--overwrite, or choose another --out"
        )
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise UserError(f"{folder} already holds {taken[0]}; choose another --out, or --overwrite")


def start_run(folder: Path, manifest: Mapping[str, Any], *, resumed: bool) -> None:
    """Write the manifest, after removing the files that would no longer agree with it."""
    for name in RESULTS if resumed else FILES:
        (folder / name).unlink(missing_ok=True)
        for leftover in folder.glob(f".{name}.*.partial"):
            leftover.unlink()
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})


def write_weights(folder: Path, weights: dict[str, Tensor]) -> None:
    """Save a ``state_dict`` whose tensors share no memory."""
    with atomic(folder / WEIGHTS) as partial:
        partial.write_bytes(safetensors.torch.save(weights))


def write_checkpoint(folder: Path, state: Mapping[str, Any]) -> None:
    """Save the state from which training can resume: tensors and plain values only."""
    with atomic(folder / CHECKPOINT) as partial, partial.open("wb") as file:
        torch.save(state, file)


def read_checkpoint(folder: Path) -> dict[str, Any]:
    """Read what `write_checkpoint` saved, refusing a file that holds anything else."""
    path = folder / CHECKPOINT
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise UserError(
            f"cannot resume: {path} is missing, damaged, or holds more than tensors; "
            "start again with --overwrite"
        ) from None
    return state
