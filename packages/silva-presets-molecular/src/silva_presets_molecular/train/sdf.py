"""SD files as tables.

RDKit's own readers drop the title and fields of a record whose structure is bad, and a prediction
must keep them. So the records are cut apart here, and RDKit reads only the structures.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from rdkit import Chem

from silva_presets_molecular.parsing import parse_mol_block
from silva_train import Table, UserError

_HEADER_LINES = 3
_COUNTS = re.compile(r"^[ \d]{6}[ \d]*[Vv][23]000", re.MULTILINE)
_END = re.compile(r"^M  END.*\n?", re.MULTILINE)
_FIELD = re.compile(r"^>[^<\n]*<(.+)>.*\n((?:(?!>[^<\n]*<.+>).*\S.*\n?)*)", re.MULTILINE)


class _Record(NamedTuple):
    line: int
    title: str
    block: str
    fields: dict[str, tuple[str, str]]
    """Each field's name and value, by its name without case."""
    error: str | None


def stream_sdf(path: Path, size: int | None, read_structures: bool) -> Iterator[Table]:
    """Yield tables of each record's title, its structure as SMILES if asked for, and its fields."""
    # Records need not share their fields, so a first pass finds the columns.
    names: dict[str, str] = {}
    has_structures = False
    for record in _records(path):
        names = names | {key: name for key, (name, _) in record.fields.items() if key not in names}
        has_structures |= bool(record.block)
    if not has_structures:
        raise UserError(f"{path} holds no mol block ending in 'M  END'; is it an SD file?")
    own = ["title", "smiles"] if read_structures else ["title"]
    columns = [f"structure_{name}" if name in names else name for name in own]

    records = _records(path)
    while chunk := list(islice(records, size)):
        rows, errors = [], {}
        for row, record in enumerate(chunk):
            smiles, error = _structure(record) if read_structures else ("", record.error)
            values = [record.fields.get(key, ("", ""))[1] for key in names]
            rows.append([record.title, smiles][: len(own)] + values)
            if error:
                errors[row] = error
        yield Table(
            source=str(path),
            columns=[*columns, *names.values()],
            rows=rows,
            lines=[record.line for record in chunk],
            errors=errors,
        )


def _structure(record: _Record) -> tuple[str, str | None]:
    if record.error:
        return "", record.error
    try:
        return Chem.MolToSmiles(parse_mol_block(record.block)), None
    except ValueError as error:
        return "", str(error)


def _records(path: Path) -> Iterator[_Record]:
    with path.open(encoding="utf-8-sig") as file:
        for line, text in _texts(file):
            yield _parse(line, text)


def _texts(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each record's first line number and text. The last need not end in ``$$$$``."""
    held: list[str] = []
    for number, line in enumerate(chain(lines, ["$$$$"]), start=1):
        if line.strip() != "$$$$":
            held.append(line)
            continue
        if (text := "".join(held)).strip():
            yield number - len(held), text
        held = []


def _parse(line: int, text: str) -> _Record:
    ends, counts = list(_END.finditer(text)), _COUNTS.search(text)
    end = ends[0].end() if ends else 0
    lines = text[:end].splitlines(keepends=True) or [text.partition("\n")[0]]
    if counts and counts.start() < end:
        # Editors add and remove blank lines above a record, which would shift its header.
        above = text.count("\n", 0, counts.start())
        lines = (["\n"] * _HEADER_LINES + lines)[above:]
    fields: dict[str, tuple[str, str]] = {}
    for name, value in _FIELD.findall(text, end):
        name, value = " ".join(name.split()), value.strip()
        _, earlier = fields.setdefault(name.casefold(), (name, value))
        if earlier != value:
            fields[name.casefold()] = name, f"{earlier}\n{value}"
    error = None
    if len(ends) != 1:
        error = f"the record has {len(ends)} lines 'M  END'; end each structure so, then with $$$$"
    return _Record(line, lines[0].strip(), "".join(lines) if ends else "", fields, error)
