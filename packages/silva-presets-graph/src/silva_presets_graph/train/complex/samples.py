"""The signals of a file's arrays, with a table that names and labels each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from silva_presets_graph.train.complex.archive import Archive
from silva_train import BadRow, Labels, Split, Table, UserError, stratified_split


class Samples(NamedTuple):
    """(samples, cells, channels) signals, and a row of ``array``, ``sample`` and labels each."""

    x: Tensor
    table: Table

    @classmethod
    def for_training(cls, archive: Archive, names: Mapping[str, str | None]) -> Self:
        """Join the arrays of each part of the split; all must have labels."""
        parts = {
            name: cls._read(archive, name, archive.require(*_label_names(name, part)))
            for part, name in names.items()
            if name is not None
        }
        if len(parts) < sum(map(bool, names.values())):
            raise UserError(f"{names['test']} cannot be both trained on and tested; name another")
        first, *_ = parts.values()
        for name, (x, table) in parts.items():
            if x.shape[1:] != first.x.shape[1:] or table.columns != first.table.columns:
                raise UserError(
                    f"{archive.path}: {name} has shape {tuple(x.shape)} and "
                    f"{len(table.columns) - 2} label(s), but {names['train']} has "
                    f"{tuple(first.x.shape)} and {len(first.table.columns) - 2}; only the number "
                    "of samples may differ"
                )
        if len(first.table.columns) - 2 == first.x.shape[1]:
            raise UserError(
                f"{archive.path} has a label for every simplex, but this command predicts one for "
                "each whole signal; use SILVASimplicialNetwork(task='simplex') with silva_train.fit"
            )
        rows = [row for part in parts.values() for row in part.table.rows]
        return cls._of(archive, torch.cat([part.x for part in parts.values()]), rows)

    @classmethod
    def for_predicting(cls, archive: Archive, name: str) -> Self:
        """One array, with its labels if the file has them."""
        return cls._read(archive, name, archive.find(*_label_names(name)))

    @classmethod
    def _read(cls, archive: Archive, name: str, labels: str | None) -> Self:
        x = archive.signals(name)
        cells = [[]] * len(x) if labels is None else archive.labels(labels, name, len(x))
        return cls._of(archive, x, [[name, str(row), *own] for row, own in enumerate(cells)])

    @classmethod
    def _of(cls, archive: Archive, x: Tensor, rows: Sequence[Sequence[str]]) -> Self:
        count = len(rows[0]) - 2
        labels = ["label"] if count == 1 else [f"label_{column}" for column in range(count)]
        table = Table(
            source=str(archive.path),
            columns=["array", "sample", *labels],
            rows=rows,
            lines=[int(row[1]) for row in rows],
            errors=_unusable(x),
            marks=frozenset("."),
            unit="sample",
        )
        return cls(x, table)

    def rows_of(self, name: str | None) -> list[int]:
        return [position for position, row in enumerate(self.table.rows) if row[0] == name]

    def bad_rows(self, errors: Mapping[int, str]) -> list[BadRow]:
        return [
            BadRow("{} {}[{}]".format(self.table.source, *self.table.rows[row][:2]), reason)
            for row, reason in sorted(errors.items())
        ]


def _unusable(x: Tensor) -> dict[int, str]:
    errors = {}
    for row in (~x.isfinite()).flatten(1).any(1).nonzero()[:, 0].tolist():
        cell, channel = (~x[row].isfinite()).nonzero()[0].tolist()
        errors[row] = f"the signal is {float(x[row, cell, channel])} on simplex {cell}"
    return errors


def _label_names(signals: str, part: str | None = None) -> list[str]:
    """The labels of x_test_aligned are y_test_aligned or y_test."""
    own = "y" + signals.casefold().removeprefix("x")
    return [*dict.fromkeys([own, own.removesuffix("_aligned"), *([f"y_{part}"] if part else [])])]


def split_samples(
    samples: Samples, labels: Labels, names: Mapping[str, str | None], seed: int
) -> Split:
    """The file's own split; without validation samples, what it lacks is held out of training."""
    usable = set(labels.labelled)
    train, val, test = (
        [row for row in samples.rows_of(names[part]) if row in usable] for part in Split._fields
    )
    if train and val:
        return Split(train, val, test)
    classes = labels.objective.targets[0].classes
    strata = labels.values[train, 0].nan_to_num(-1).tolist() if classes else [0] * len(train)
    if names["test"] is None:
        return stratified_split(train, strata, seed, (0.7, 0.15, 0.15))
    return stratified_split(train, strata, seed, (0.8, 0.2, 0.0))._replace(test=test)
