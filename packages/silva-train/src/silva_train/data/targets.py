"""Turning a table's target columns into labels."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from silva_train.data.numbers import MISSING
from silva_train.data.table import Table
from silva_train.errors import UserError
from silva_train.objective import Objective, Target

TargetKind = Literal["auto", "classification", "regression"]

_log = logging.getLogger("silva_train")


@dataclass(frozen=True)
class Labels:
    """The result of `parse_targets`.

    Attributes:
        objective: Names and classes. Call `Objective.fitted` with the training rows' values.
        values: float64, of shape ``(rows, targets)``; NaN where blank, and all along a bad row.
        errors: The reason for each bad row, by position; the table's own errors are included.
    """

    objective: Objective
    values: Tensor
    errors: dict[int, str]

    @property
    def labelled(self) -> list[int]:
        """The positions of the rows that have at least one label."""
        return (~self.values.isnan()).any(dim=1).nonzero()[:, 0].tolist()


def parse_targets(table: Table, names: Sequence[str], kind: TargetKind = "auto") -> Labels:
    """Read target columns, masking blanks and listing text among numbers as bad rows.

    With ``kind="auto"`` each column is judged on its own. Text is classes. So are whole numbers
    that repeat and either take two values or count up from 0 or 1. Other numbers are regression.
    Tasks offer ``kind`` as the flag ``--objective``, which messages refer to.
    """
    names = [part for name in names for part in ([name] if table.find(name) else name.split(","))]
    columns = [table.column(name, flag="--target") for name in names]
    if not columns:
        raise UserError(
            f"name the column to predict with --target; {table.source} has "
            f"{', '.join(map(repr, table.columns[:20]))}"
        )
    if len(set(columns)) < len(columns):
        raise UserError(f"--target names a column twice: {', '.join(names)}")
    sound = [row for row in range(len(table)) if row not in table.errors]
    usable = table.select(sound)
    values = torch.full((len(table), len(columns)), math.nan, dtype=torch.float64)
    targets, errors = [], dict(table.errors)
    for position, column in enumerate(columns):
        target, parsed, problems = _parse_column(usable, column, kind)
        targets.append(target)
        values[sound, position] = values.new_tensor(parsed)
        errors = {sound[row]: reason for row, reason in problems.items()} | errors
    values[list(errors)] = math.nan
    return Labels(Objective(tuple(targets)), values, errors)


def _parse_column(
    table: Table, name: str, kind: TargetKind
) -> tuple[Target, list[float], dict[int, str]]:
    texts = table.texts(name)
    numbers, errors = table.numbers(name)
    known = [number for number in numbers if not math.isnan(number)]
    if not any(texts) or (kind == "regression" and not known):
        example = f" ({table.where(min(errors))}: {errors[min(errors)]})" if errors else ""
        raise UserError(f"column {name!r} of {table.source} has no usable value{example}")
    # Measurements remain numbers even where most are out of range, and written as ">10".
    varied = len(set(known)) > max(10, len({texts[row] for row in errors}))
    mostly_numbers = varied or table.numeric_share(name) > 0.5
    if kind == "auto" and mostly_numbers and len(errors) > len(known):
        raise UserError(
            f"{table.where(min(errors))}: {errors[min(errors)]}. Most of that column is unusable: "
            "correct it, or pass --objective regression to leave those rows out"
        )
    if kind == "regression" or (kind == "auto" and mostly_numbers and not _are_classes(known)):
        return Target(name), numbers, errors

    # Among numbered classes a few words are slips, but many are a class of their own.
    if mostly_numbers and len(errors) <= (0.1 * len(texts) if kind == "auto" else 0):
        spelling: dict[float, str] = {}
        for number, text in zip(numbers, texts, strict=True):
            if not math.isnan(number):
                padded = text.isdigit() or not number.is_integer()
                spelling.setdefault(number, text if padded else str(int(number)))
        labels = [spelling.get(number, "") for number in numbers]
        classes = [spelling[number] for number in sorted(spelling)]
    else:
        blank = MISSING if mostly_numbers else {""}
        labels = _merge_cases(
            [text if text.casefold() not in blank else "" for text in texts], name
        )
        classes, errors = sorted(set(labels) - {""}), {}
        for label in classes:
            if label.casefold() in MISSING - {"none", "-"}:
                _log.warning("%s: %r is a class; leave the cell empty for no label", name, label)
    _check_classes(classes, sum(map(bool, labels)), name, kind)
    index = {label: float(position) for position, label in enumerate(classes)}
    return Target(name, tuple(classes)), [index.get(label, math.nan) for label in labels], errors


def _are_classes(numbers: Sequence[float]) -> bool:
    distinct = set(numbers)
    if not all(number.is_integer() for number in distinct):
        return False
    counts_up = min(distinct) in (-1, 0, 1) and max(distinct) - min(distinct) == len(distinct) - 1
    return len(distinct) <= 2 or (counts_up and len(numbers) >= 3 * len(distinct))


def _merge_cases(labels: Sequence[str], name: str) -> list[str]:
    """Give ``Active`` and ``active`` their commoner spelling. Single letters stay apart."""
    usual: dict[str, str] = {}
    merged = {}
    for label, _ in Counter(labels).most_common():
        merged[label] = usual.setdefault(label.casefold(), label) if len(label) > 1 else label
        if merged[label] != label:
            _log.warning("%s: reading the class %r as %r", name, label, merged[label])
    return [merged[label] for label in labels]


def _check_classes(classes: Collection[str], rows: int, name: str, kind: TargetKind) -> None:
    if len(classes) < 2:
        raise UserError(f"column {name!r} has only the value {list(classes)}; nothing to learn")
    if kind == "auto" and len(classes) > max(20, rows / 2):
        raise UserError(
            f"column {name!r} has {len(classes)} different texts in {rows} rows, such as "
            f"{next(iter(classes))!r}; remove any units from numbers, choose another --target, "
            "or pass --objective classification"
        )
