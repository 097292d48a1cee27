"""Finding the separator and the header of a table, from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """A table's separator, and the number of lines above its header."""

    separator: str
    skipped: int


def fold(name: str) -> str:
    """Return the form in which column names are compared: no case, spaces, ``_`` or ``-``."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", name).casefold()


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the first and last line (one-based) and the cells of each row that is not empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last = 0
    for cells in reader:
        first, last = last + 1, reader.line_num
        if any(cell.strip() for cell in cells):
            yield first, last, cells


def used_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def find_layout(head: Sequence[str], expect: Sequence[str]) -> Layout:
    """Choose the reading of ``head`` whose header has the expected names and fits the rows."""
    if declared := re.match(r'"?sep=(.)"?\W*$', head[0], re.IGNORECASE):
        _, layout = _read_as(head[1:], declared[1], expect)
        return Layout(layout.separator, layout.skipped + 1)
    readings = [_read_as(head, separator, expect) for separator in _SEPARATORS]
    return max(readings, key=lambda reading: reading[0])[1]


def _read_as(
    head: Sequence[str], separator: str, expect: Sequence[str]
) -> tuple[tuple[float, ...], Layout]:
    rows = [(first, cells) for first, _, cells in records(head, separator)]
    if not rows:
        return (), Layout(separator, 0)
    wanted = {fold(name) for name in expect}
    found = [len(wanted.intersection(map(fold, cells))) for _, cells in rows]
    if max(found):
        # A title may be the very name of a column, so the widest such row is the header.
        named = [index for index, count in enumerate(found) if count == max(found)]
        start = next((index for index in named if used_width(rows[index][1]) > 1), named[0])
    else:
        start = _first_full_row([cells for _, cells in rows])
    width = len(rows[start][1])
    below = rows[start + 1 :]
    fitting = sum(used_width(cells) <= width <= len(cells) for _, cells in below)
    share = fitting / len(below) if below else 0.0
    # A wrong separator often fits only once the true header is skipped as a title.
    score = (max(found), width > 1 and (share > 0.5 or not start), round(share, 1), -start, width)
    return score, Layout(separator, rows[start][0] - 1)


def _first_full_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row about as wide as most are: titles and notes above a header are narrower."""
    widths = Counter(used_width(cells) for cells in rows[len(rows) // 2 :])
    usual = max(widths, key=lambda width: (widths[width], width))
    for index, cells in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in cells)
        is_comment = cells[0].startswith("#") and used_width(cells) != usual
        if used_width(cells) >= usual and 2 * filled >= usual and not is_comment:
            return index
    return 0
