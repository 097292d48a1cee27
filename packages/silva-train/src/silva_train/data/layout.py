"""Finding the separator and the header of a table, from its first lines."""

from __future__ import annotations

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from unicodedata import normalize

from silva_train.data.numbers import is_number

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """A table's separator, and the number of lines above its header."""

    separator: str
    skipped: int


def fold(name: str) -> str:
    """Return the form in which column names are compared: no case, spaces, ``_`` or ``-``."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", normalize("NFC", name)).casefold()


def records(
    lines: Iterable[str], separator: str, first: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number, counting from ``first``, and the cells of each row that has any.

    Raises:
        csv.Error: A quote is left open, and would swallow the rows below it.
    """
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            if used_width(cells):
                yield first, cells
            first += len(taken)
            taken.clear()
    except csv.Error as error:
        problem = "opens a quote that is not closed" if len(taken) > 1 else f"is no row ({error})"
        raise csv.Error(f"line {first} {problem}") from None


def used_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def find_layout(head: Sequence[str], expect: Sequence[str], header: bool) -> Layout:
    """Choose the reading of ``head`` whose header has the expected names and fits the rows."""
    if declared := re.match(r'"?sep=(.)"?\W*$', head[0], re.IGNORECASE):
        _, layout = _read_as(head[1:], declared[1], expect, header)
        return Layout(layout.separator, layout.skipped + 1)
    readings = [_read_as(head, separator, expect, header) for separator in _SEPARATORS]
    return max(readings, key=lambda reading: reading[0])[1]


def _read_as(
    head: Sequence[str], separator: str, expect: Sequence[str], header: bool
) -> tuple[tuple[float, ...], Layout]:
    lines, rows = [], []
    with contextlib.suppress(csv.Error):  # a wrong separator, or a head that ends inside a quote
        for line, cells in records(head, separator):
            lines.append(line)
            rows.append(cells)
    if not rows:
        return (), Layout(separator, 0)
    wanted = {fold(name) for name in expect}
    found = [len(wanted.intersection(map(fold, cells))) for cells in rows]
    start = _find_header(rows) if header else _find_data(rows)
    if found[start] < max(found):
        # A title may be the very name of a column, so a wider row with that name is preferred.
        named = [index for index, count in enumerate(found) if count == max(found)]
        start = next((index for index in named if used_width(rows[index]) > 1), named[0])
    below = rows[start + 1 :]
    width = len(rows[start]) if header else max(map(len, rows[start:]))
    divided = sum(len(cells) > 1 and used_width(cells) <= width for cells in below)
    exact = sum(used_width(cells) <= width <= len(cells) for cells in below)
    # A wrong separator often fits only once the true header is skipped as a title.
    is_table = width > 1 and (2 * divided > len(below) or not start)
    score = (max(found), is_table, round(exact / max(len(below), 1), 1), -start, width)
    return score, Layout(separator, lines[start] - 1)


def _find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row about as full as most are: titles and notes above a header are emptier."""
    usual = _usual_width(rows)
    for index, cells in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in cells)
        if 2 * filled < usual or (cells[0].startswith("#") and used_width(cells) != usual):
            continue
        # A header may leave its last columns unnamed, which shows when numbers follow at once.
        above_numbers = index + 1 < len(rows) and _has_number(rows[index + 1])
        if used_width(cells) >= usual or (
            len(cells) >= usual and filled > 1 and above_numbers and not _has_number(cells)
        ):
            return index
    return 0


def _find_data(rows: Sequence[Sequence[str]]) -> int:
    """Without a header, the first row that is neither a comment nor a lone title."""
    narrowest = min(2, _usual_width(rows))
    is_data = [used_width(cells) >= narrowest and not cells[0].startswith("# ") for cells in rows]
    return is_data.index(True) if any(is_data) else 0


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(used_width(cells) for cells in rows[len(rows) // 2 :])
    return max(widths, key=lambda width: (widths[width], -width))


def _has_number(cells: Sequence[str]) -> bool:
    return any(is_number(cell.strip()) for cell in cells)
