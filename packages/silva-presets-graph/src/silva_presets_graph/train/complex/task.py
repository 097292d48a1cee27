"""The task that ties the npz reader to the simplicial models."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from silva_operators import SimplicialComplex
from silva_presets_graph.train.complex.archive import Archive
from silva_presets_graph.train.complex.encoding import Encoding
from silva_presets_graph.train.complex.models import MODELS, choose_recipe
from silva_presets_graph.train.complex.samples import Samples, split_samples
from silva_train import Chunk, Recipe, TargetKind, TrainingData, UserError, option, parse_targets

Inputs = tuple[Tensor, SimplicialComplex]
# The published synthetic flows hold an x_test whose orientations do not agree with their B1.
_TEST_SIGNALS = ("x_test_aligned", "x_test")
_TEST_CHUNK = 64

_log = logging.getLogger("silva_train")


@dataclass(frozen=True, kw_only=True)
class _FileOptions:
    data: Path | None = option(None, "an npz file of signals on a complex", positional=True)

    def archive(self) -> Archive:
        if self.data is None:
            raise UserError("name the npz file to read")
        return Archive(self.data)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(_FileOptions):
    """Where the signals are."""

    signals: str | None = option(None, "the array to predict (default: x, or the test signals)")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(_FileOptions):
    """Where the signals are, and what they mean."""

    test_signals: str | None = option(None, "the test array (default: x_test_aligned or x_test)")
    rank: int | None = option(None, "0 for vertices, 1 for edges, ... (default: by their number)")
    oriented: bool = option(True, "a signal changes sign with its simplex, as a flow does")
    objective: TargetKind = option("auto", "how to read the labels")


class ComplexTask:
    """Predict a class or numbers for each signal on a simplicial complex, from an npz file."""

    train_options = TrainOptions
    predict_options = PredictOptions
    models = MODELS

    def read(self, options: TrainOptions, seed: int, /) -> TrainingData:
        """Read, split and encode the signals."""
        archive = options.archive()
        if (complex := archive.complex()) is None:
            raise UserError(f"{archive.path} has no complex; add B1 and B2, or edges and triangles")
        tested = options.test_signals
        names = {
            "train": archive.require("x_train", "x"),
            "val": archive.find("x_val", "x_valid", "x_validation"),
            "test": archive.find(*_TEST_SIGNALS) if tested is None else archive.require(tested),
        }
        samples = Samples.for_training(archive, names)
        labels = parse_targets(samples.table, samples.table.columns[2:], options.objective)
        split = split_samples(samples, labels, names, seed)
        rank = _choose_rank(complex, samples.x.shape[1], options.rank, archive.path)
        encoding = Encoding.fit(
            complex, rank, options.oriented and rank > 0, samples.x[split.train]
        )
        if encoding.complex.num_simplices(rank) != complex.num_simplices(rank):
            raise UserError(f"{archive.path}: B{rank} has two columns for one simplex; merge them")
        _log.info(
            "Signals on %d simplices of rank %d: %d train, %d validation, %d test (%s)",
            *(samples.x.shape[1], rank, *map(len, split), names["test"] or "held out"),
        )
        train, val, test = (
            list(zip(encoding(samples.x[rows]), labels.values[rows], strict=True)) for rows in split
        )
        return TrainingData(
            description=asdict(encoding),
            objective=labels.objective.fitted(labels.values[split.train]),
            train=train,
            val=val,
            test=test,
            collate=partial(_collate, encoding.complex),
            test_chunks=_chunks(samples, samples.rows_of(names["test"]) or split.test, encoding),
            bad_rows=samples.bad_rows(labels.errors),
        )

    def recipe(self, data: TrainingData, model: str | None, /) -> Recipe:
        """The defaults of the named model, or of the equilibrium network."""
        encoding = Encoding(**data.description)
        sizes = {"in_dim": encoding.width, "out_dim": data.objective.out_dim, "rank": encoding.rank}
        return choose_recipe(model or "silva", sizes, encoding.oriented, len(data.train))

    def forward(self, model: nn.Module, inputs: Inputs, /) -> Tensor:
        """Run either model."""
        output: Tensor = model(*inputs)
        return output

    def read_inputs(
        self, options: PredictOptions, description: Mapping[str, Any], batch_size: int, /
    ) -> Iterator[Chunk]:
        """Encode new signals on the run's complex, in any order and orientation of it."""
        archive, encoding = options.archive(), Encoding(**description)
        name = archive.require(*([options.signals] if options.signals else ["x", *_TEST_SIGNALS]))
        samples = Samples.for_predicting(archive, name)
        encoding.check(samples.x, f"{archive.path}: {name}")
        if (complex := archive.complex()) is not None:
            samples = samples._replace(x=encoding.aligned(samples.x, complex, str(archive.path)))
        return _chunks(samples, range(len(samples.x)), encoding, batch_size)


def _choose_rank(complex: SimplicialComplex, cells: int, given: int | None, path: Path) -> int:
    fitting = [rank for rank, count in enumerate(complex.shape) if count == cells]
    if given is None and fitting:
        return 1 if 1 in fitting else fitting[0]
    if given is None or given not in fitting:
        wanted = "any rank" if given is None else f"--rank {given}"
        raise UserError(
            f"{path}: each signal has {cells} values, which does not fit {wanted}: the complex has "
            f"{list(complex.shape)} simplices by rank. Give one row per sample"
        )
    return given


def _collate(complex: SimplicialComplex, pairs: list[tuple[Tensor, Tensor]]) -> Any:
    signals, labels = zip(*pairs, strict=True)
    return (torch.stack(signals), complex), torch.stack(labels)


def _chunks(
    samples: Samples, rows: Sequence[int], encoding: Encoding, size: int = _TEST_CHUNK
) -> Iterator[Chunk]:
    for start in range(0, len(rows), size):
        table = samples.table.select(own := rows[start : start + size])
        usable = [row for row in own if row not in samples.table.errors]
        inputs = encoding(samples.x[usable]), encoding.complex
        yield Chunk(columns=table.columns, rows=table.rows, inputs=inputs, errors=table.errors)
