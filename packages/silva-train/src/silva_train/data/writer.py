"""Writing tables that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from silva_train.data.numbers import is_number
from silva_train.files import atomic


def write_table(path: str | Path, rows: Iterable[Sequence[object]]) -> None:
    """Write ``rows``, the header first, as UTF-8 CSV: atomically, and one row at a time.

    Text that a spreadsheet would run as a formula (it starts with ``=``, ``+``, ``-`` or ``@``)
    gets an apostrophe in front. Numbers such as ``-1.5`` and all other text stay as they are.
    """
    with (
        atomic(Path(path)) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    is_formula = text.startswith(("=", "+", "-", "@")) and len(text) > 1 and not is_number(text)
    return "'" + cell if is_formula else cell
