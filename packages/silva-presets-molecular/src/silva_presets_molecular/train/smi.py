"""SMILES files as tables: a molecule on each line, perhaps with further cells and a header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from silva_presets_molecular.parsing import parse_smiles
from silva_train import Table, UserError

_HEAD_LINES = 100
# A CXSMILES extension, such as ` |$;R1$|`, belongs to the SMILES before it.
_WORD = re.compile(r"\S+(?: \|[^|]*\|(?!\S))?")
_AFTER_FIRST_CELL = re.compile(r"[^\s,;]+(?: \|[^|]*\|)? *([\t,;])")


def stream_smi(
    path: Path, size: int | None, names: Sequence[str], smiles_only: bool
) -> Iterator[Table]:
    """Yield tables of the lines that are neither blank nor ``#`` comments.

    Args:
        path: The file.
        size: The rows in a table.
        names: What a header may call the SMILES. Without a header they come first and are called
            ``smiles``, and the other columns ``column_2``, ``column_3``, ...
        smiles_only: Whether no other column will be read, so that uneven rows do no harm.
    """
    with path.open(encoding="utf-8-sig") as file:
        numbered = ((number, line.rstrip()) for number, line in enumerate(file, start=1))
        lines = ((number, line) for number, line in numbered if line.strip(",; \t"))
        head = list(islice(lines, _HEAD_LINES))
        header = _find_header([line for _, line in head], names)
        title = None if header is None else head[header][1].lstrip("# ")
        rest = chain(head if header is None else head[header + 1 :], lines)
        lines = ((number, line) for number, line in rest if not line.lstrip().startswith("#"))
        head = list(islice(lines, _HEAD_LINES))
        if not head:
            raise UserError(f"{path} has no molecules")
        columns, separator = _layout(title, [line for _, line in head])
        is_lenient = smiles_only and (title is None or _names_smiles(columns[:1], names))

        lines = chain(head, lines)  # type: ignore[assignment]
        while chunk := list(islice(lines, size)):
            fitted = [_fit(_cells(line, separator), len(columns), separator) for _, line in chunk]
            errors = {row: error for row, (_, error) in enumerate(fitted) if error}
            yield Table(
                source=str(path),
                columns=columns,
                rows=[cells for cells, _ in fitted],
                lines=[number for number, _ in chunk],
                errors={} if is_lenient else errors,
            )


def _find_header(lines: Sequence[str], names: Sequence[str]) -> int | None:
    """The last line that names the SMILES column, above the first molecule."""
    header = None
    for index, line in enumerate(lines):
        text = line.lstrip("# ")
        cells = _cells(text, _separator(text))
        # A comment is a header only if it starts with that name, as in "#SMILES name".
        if _names_smiles(cells[:1] if line.startswith("#") else cells, names):
            header = index
        elif not line.startswith("#") and cells and _is_smiles(cells[0]):
            break
    return header


def _layout(header: str | None, lines: Sequence[str]) -> tuple[list[str], str]:
    if header is not None:
        separator = _separator(header)
        return [cell.strip() for cell in _cells(header, separator)], separator
    separators = [_separator(line) for line in lines if len(re.split(r"[\s,;]", line.strip())) > 1]
    separator = max(separators, key=separators.count, default=" ")
    widths = {len(_cells(line, separator)) for line in lines} - {1}
    # Between spaces, rows of several lengths mean names that hold spaces.
    width = 2 if separator == " " and len(widths) > 1 else max(widths, default=2)
    return ["smiles", *(f"column_{number}" for number in range(2, width + 1))], separator


def _fit(cells: list[str], width: int, separator: str) -> tuple[list[str], str | None]:
    """Exactly ``width`` cells, and a reason if they may lie under the wrong columns."""
    error = None
    if separator == " " and width > 2 and len(cells) not in (1, width):
        error = f"{len(cells)} words for {width} columns; separate the columns with tabs"
    elif separator != " " and len(cells) > width:
        error = f"{len(cells)} cells for {width} columns; quote any that holds {separator!r}"
    padded = cells + [""] * (width - len(cells))
    return [*padded[: width - 1], separator.join(padded[width - 1 :])], error


def _separator(line: str) -> str:
    found = _AFTER_FIRST_CELL.match(line.strip(" "))
    return found[1] if found else "\t" if "\t" in line else " "


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _WORD.findall(line)
    try:
        return next(csv.reader([line.rstrip(separator)], delimiter=separator, strict=True))
    except csv.Error:  # an open quote or a huge cell, which is then judged as it stands
        return line.split(separator)


def _names_smiles(cells: Sequence[str], names: Sequence[str]) -> bool:
    return not {cell.strip().casefold() for cell in cells}.isdisjoint(map(str.casefold, names))


def _is_smiles(text: str) -> bool:
    try:
        parse_smiles(text)
    except ValueError:
        return False
    return True
