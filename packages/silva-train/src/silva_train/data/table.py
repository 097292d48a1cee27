"""The one reader of users' tables."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from silva_train.data.layout import find_layout, fold, records, used_width
from silva_train.data.numbers import MISSING, decimal_marks, is_number, parse_numbers
from silva_train.errors import BadRow, UserError, candidates

_HEAD_LINES = 100


@dataclass(frozen=True, kw_only=True)
class Table:
    """Rows of text. Nothing is converted until asked for, so ids such as ``007`` survive.

    Rows are addressed by position, from 0; messages use the lines of the file.

    Attributes:
        source: The file's name, for messages.
        columns: The header, without stray spaces.
        rows: The cells as they were written, as many in each row as there are columns.
        lines: The line on which each row starts.
        errors: Why a row is malformed (such as more cells than the header has), by position. Such a
            row's cells may be shifted, so it must not be used.
        marks: The decimal marks that the file's first rows use.
        unit: What ``lines`` counts; a table made from an SDF file might say ``"record"``.
    """

    source: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    lines: Sequence[int]
    errors: Mapping[int, str] = dataclasses.field(default_factory=dict)
    marks: frozenset[str] = frozenset()
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, *names: str) -> str | None:
        """Return the header's spelling of the first of ``names`` that it has, in any case."""
        for name in names:
            matches = self._spellings.get(fold(name), [])
            matches = [match for match in matches if match == name] or matches
            if len(matches) > 1:
                raise UserError(
                    f"{self.source} has {len(matches)} columns called {name!r} "
                    f"({', '.join(map(repr, matches))}); rename all but one"
                )
            if matches:
                return matches[0]
        return None

    def column(self, name: str, *alternatives: str, flag: str | None = None) -> str:
        """Like `find`, but a missing column is an error that lists those there are.

        Args:
            name: The column wanted.
            alternatives: Other names that would do.
            flag: The flag with which the user can name another column, for the message.
        """
        found = self.find(name, *alternatives)
        if found is None:
            remedy = f" (choose one with {flag})" if flag else ""
            raise UserError(
                f"{self.source} has no column {name!r}{remedy}; {candidates(name, self.columns)}"
            )
        return found

    def texts(self, name: str) -> list[str]:
        """Return a column's cells, without stray spaces, and with accents composed (NFC)."""
        position = self._positions[self.column(name)]
        return [normalize("NFC", row[position].strip()) for row in self.rows]

    def numbers(self, name: str) -> tuple[list[float], dict[int, str]]:
        """Return a column as numbers, NaN where blank, ``NA`` or bad, and each bad row's reason.

        Decimal commas and thousands separators are understood. ``1,500`` is read as the rest of
        the column shows; where that leaves a doubt, it is a bad row.
        """
        texts = self.texts(name)
        if "," not in self.marks and "_" not in "".join(texts):
            with contextlib.suppress(ValueError):  # the quick way, for nothing but plain numbers
                values = list(map(float, texts))
                if math.isfinite(sum(values)):
                    return values, {}
        values, errors = parse_numbers(texts, self.marks)
        return values, {row: f"{self.column(name)} is {what}" for row, what in errors.items()}

    def numeric_share(self, name: str) -> float:
        """The share of a column's filled cells that are numbers; 0 if none is filled."""
        texts = self.texts(name)
        kinds = {text: is_number(text) for text in set(texts) if text.casefold() not in MISSING}
        filled = [kinds[text] for text in texts if text in kinds]
        return sum(filled) / len(filled) if filled else 0.0

    def where(self, row: int) -> str:
        """Return the place of a row, such as ``"data.csv line 7"``."""
        return f"{self.source} {self.unit} {self.lines[row]}"

    def bad_rows(self, errors: Mapping[int, str]) -> list[BadRow]:
        """Turn reasons by position into `BadRow` records, in the file's order."""
        return [BadRow(self.where(row), errors[row]) for row in sorted(errors)]

    def select(self, rows: Iterable[int]) -> Table:
        """Return a table of these rows, which keep their line numbers."""
        kept = list(rows)
        return dataclasses.replace(
            self,
            rows=[self.rows[row] for row in kept],
            lines=[self.lines[row] for row in kept],
            errors={new: self.errors[old] for new, old in enumerate(kept) if old in self.errors},
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.columns:
            spellings.setdefault(fold(name), []).append(name)
        return spellings


def read_table(path: str | Path, *, expect: Sequence[str] = (), header: bool = True) -> Table:
    """Read a UTF-8 table separated by commas, semicolons, tabs or bars.

    Titles above the header, empty rows and empty columns at the right are dropped.

    Args:
        path: The file.
        expect: Names that the header probably has. They settle which row it is, and need not be
            present. Without them a title above a single column is taken for the header.
        header: If false, every row is data and the columns are called ``"1"``, ``"2"``, ...

    Raises:
        UserError: The file is missing, unreadable or has no rows.
    """
    (table,) = stream_table(path, None, expect=expect, header=header)
    return table


def stream_table(
    path: str | Path, size: int | None, *, expect: Sequence[str] = (), header: bool = True
) -> Iterator[Table]:
    """Like `read_table`, but yield ``size`` rows at a time, in memory that does not grow."""
    path = Path(path)
    if path.suffix.casefold() in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a workbook; save the sheet as 'CSV UTF-8' and pass that file")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _chunks(file, str(path), size, expect, header)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text (it has the byte 0x{error.object[error.start]:02x}); "
            "save it as 'CSV UTF-8'"
        ) from None
    except csv.Error as error:
        raise UserError(f"{path} {error}; correct that line") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def _chunks(
    file: Iterator[str], source: str, size: int | None, expect: Sequence[str], header: bool
) -> Iterator[Table]:
    head = list(itertools.islice(file, _HEAD_LINES))
    if not any(line.strip(",;| \t\r\n") for line in head):
        raise UserError(f"{source} is empty")
    layout = find_layout(head, expect, header)
    separator = layout.separator
    rows = records(itertools.chain(head[layout.skipped :], file), separator, layout.skipped + 1)
    first = list(itertools.islice(rows, _HEAD_LINES))
    if len(first) <= header:
        raise UserError(f"{source} has a header but no rows")
    longest = max((cells for _, cells in first), key=len)
    names = list(first[0][1] if header else longest)
    width = max(used_width(cells[: len(names)]) for _, cells in first)
    columns = [
        " ".join(name.split()) or f"column_{number}" if header else str(number)
        for number, name in enumerate(names[:width], start=1)
    ]
    marks = decimal_marks({cell.strip() for _, cells in first for cell in cells})
    rows = itertools.chain(first[header:], rows)
    while chunk := list(itertools.islice(rows, size)):
        errors = {}
        for position, (_, cells) in enumerate(chunk):
            if header and width > 1 and cells == names and not is_number(names[-1].strip()):
                errors[position] = "it repeats the header"
            if len(cells) > width and (used := used_width(cells)) > width:
                errors[position] = (
                    f"{used} cells under a header of {width}; quote any that holds {separator!r}"
                )
                cells[width - 1 :] = [separator.join(cells[width - 1 : used])]
            cells[width:] = []
            cells.extend([""] * (width - len(cells)))
        yield Table(
            source=source,
            columns=columns,
            rows=[cells for _, cells in chunk],
            lines=[line for line, _ in chunk],
            errors=errors,
            marks=frozenset(marks),
        )
