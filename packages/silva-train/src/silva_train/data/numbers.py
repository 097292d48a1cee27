"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence, Set

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014", "?"})

_GROUPING = "[ '\u00a0\u202f\u2019]"
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GROUPING})\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_OTHER = {".": ",", ",": "."}
_NUMBER = {mark: _pattern(mark, other) for mark, other in _OTHER.items()}


def is_number(text: str) -> bool:
    """Whether ``text`` is a number, with either decimal mark."""
    text = text.replace("\u2212", "-")
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that ``texts`` prove: ``0,5`` proves a comma, but ``1,500`` nothing."""
    return {mark for text in texts if (mark := _proven_mark(text.replace("\u2212", "-")))}


def parse_numbers(
    texts: Sequence[str], table_marks: Set[str]
) -> tuple[list[float], dict[int, str]]:
    """Parse a column, returning its values, NaN where blank or bad, and the fault of each bad one.

    The mark in ``1,500`` or ``1.500`` is decimal if the column, or failing that the table, uses
    it so. It separates thousands only if the column proves that too, as ``2,500.5`` would.
    Otherwise the value is refused: a wrong guess would be out by a factor of a thousand.
    """
    distinct = {text: text.replace("\u2212", "-") for text in set(texts)}
    marks = decimal_marks(distinct) or table_marks or {"."}
    grouping = {
        _OTHER[mark]
        for text in distinct.values()
        if (mark := _proven_mark(text)) and _OTHER[mark] in text
    }
    values, faults = dict.fromkeys(distinct, math.nan), {}
    for given, text in distinct.items():
        if text.casefold() in MISSING:
            continue
        mark = _proven_mark(text) or "."
        if _EITHER.fullmatch(text):
            used = text[-4]
            mark = _OTHER[used] if used in grouping else used
            if marks != {mark} and not (used == mark == "." and "." in marks):
                small, large = text.replace(",", "."), text.replace(used, "")
                faults[given] = (
                    f"{given!r}, which could be {small} or {large}; "
                    "save numbers with one decimal mark and no thousands separator"
                )
                continue
        value = math.nan
        if _NUMBER[mark].fullmatch(text):
            value = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
        if math.isfinite(value):
            values[given] = value
        else:
            faults[given] = f"{given!r}, not a number"
    errors = {row: faults[text] for row, text in enumerate(texts) if text in faults}
    return [values[text] for text in texts], errors


def _proven_mark(text: str) -> str | None:
    if "." not in text and "," not in text:
        return None
    fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None
