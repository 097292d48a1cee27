"""Dividing rows into training, validation and test sets."""

from __future__ import annotations

import random
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from silva_train.data.table import Table
from silva_train.errors import UserError

Fractions = tuple[float, float, float]

_DEFAULT: Fractions = (0.8, 0.1, 0.1)
_PARTS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}


class Split(NamedTuple):
    """The rows of each set, in ascending order."""

    train: list[int]
    val: list[int]
    test: list[int]


def random_split(rows: Iterable[int], seed: int, fractions: Fractions = _DEFAULT) -> Split:
    """Divide ``rows`` at random. A set with a positive fraction gets at least one row."""
    kept = list(rows)
    return stratified_split(kept, [None] * len(kept), seed, fractions)


def stratified_split(
    rows: Iterable[int], labels: Sequence[Hashable], seed: int, fractions: Fractions = _DEFAULT
) -> Split:
    """Divide ``rows`` so that each class is in proportion, and has a row in the training set.

    ``labels`` has one entry for each of ``rows``.
    """
    classes = _shuffled_groups(rows, labels, seed)
    count = sum(map(len, classes))
    _, val, test = _sizes(count, fractions)
    # Evenly spaced picks from the rows, laid out class by class, keep every class in proportion.
    spare = [row for members in classes for row in members[1:]]
    if len(spare) < val + test:
        raise UserError(f"{count} labelled rows in {len(classes)} classes are too few to split")
    held = _evenly(spare, val + test)
    tested = set(_evenly(held, test))
    trained = {row for members in classes for row in members}.difference(held)
    return Split(sorted(trained), sorted(set(held) - tested), sorted(tested))


def group_split(
    rows: Iterable[int], groups: Sequence[Hashable], seed: int, fractions: Fractions = _DEFAULT
) -> Split:
    """Divide ``rows`` so that no group, such as a scaffold, is in two sets.

    ``groups`` has one entry for each of ``rows``. Groups larger than half the validation set go
    to training first; the others are dealt at random.
    """
    shuffled = _shuffled_groups(rows, groups, seed)
    sizes = _sizes(sum(map(len, shuffled)), fractions)
    parts: tuple[list[int], list[int], list[int]] = ([], [], [])
    for members in sorted(shuffled, key=lambda members: len(members) <= sizes[1] / 2):
        room = [size - len(part) for size, part in zip(sizes, parts, strict=True)]
        fitting = (index for index in range(3) if room[index] >= len(members))
        parts[next(fitting, room.index(max(room)))].extend(members)
    if any(size and not part for size, part in zip(sizes, parts, strict=True)):
        raise UserError(
            f"the rows fall into {len(shuffled)} groups, too few or too uneven to keep each in "
            "one set; use a random split"
        )
    return Split(*map(sorted, parts))


def supplied_split(
    table: Table, column: str, rows: Iterable[int], seed: int
) -> tuple[Split, dict[int, str]]:
    """Divide ``rows`` as a column of ``train``, ``val`` and ``test`` says.

    Rows that it leaves blank are in no set. If it has no validation row, a tenth of the training
    rows is held out.

    Returns:
        The split, and the reason for each row whose cell is some other word.
    """
    column = table.column(column, flag="--split-column")
    texts = table.texts(column)
    split, errors = Split([], [], []), {}
    for row in sorted(rows):
        if texts[row].casefold() in _PARTS:
            split[_PARTS[texts[row].casefold()]].append(row)
        elif texts[row]:
            errors[row] = f"{column} is {texts[row]!r}, not train, val or test"
    if not split.train:
        raise UserError(
            f"column {column!r} of {table.source} marks no labelled row as 'train'; it has "
            f"{sorted(set(texts))[:8]}, and should have train, val and test"
        )
    if not split.val:
        split = random_split(split.train, seed, (0.9, 0.1, 0.0))._replace(test=split.test)
    return split, errors


def _shuffled_groups(rows: Iterable[int], keys: Sequence[Hashable], seed: int) -> list[list[int]]:
    pairs = list(zip(rows, keys, strict=True))
    generator = random.Random(seed)
    generator.shuffle(pairs)
    by_key: dict[Hashable, list[int]] = {}
    for row, key in pairs:
        by_key.setdefault(key, []).append(row)
    groups = list(by_key.values())
    generator.shuffle(groups)
    return groups


def _sizes(count: int, fractions: Fractions) -> tuple[int, int, int]:
    if not (min(fractions[:2]) > 0 and fractions[2] >= 0 and abs(sum(fractions) - 1) < 1e-6):
        raise UserError(
            f"the split fractions are {fractions}; they must add up to 1, with training and "
            "validation above 0"
        )
    val, test = (max(1, round(count * share)) if share else 0 for share in fractions[1:])
    if count <= val + test:
        raise UserError(f"only {count} usable labelled row(s): too few to train, validate and test")
    return count - val - test, val, test


def _evenly(items: Sequence[int], count: int) -> list[int]:
    return [items[(2 * pick + 1) * len(items) // (2 * count)] for pick in range(count)]
