"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014", "?"})

_GROUPING = "[ '\u00a0\u202f\u2019]"
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GROUPING})\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(text: str) -> bool:
    """Whether ``text`` is a number, with either decimal mark."""
    text = text.replace("\u2212", "-")
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that ``texts`` prove: ``0,5`` proves a comma, but ``1,500`` nothing."""
    return {mark for text in texts if (mark := _proven_mark(text.replace("\u2212", "-")))}


def parse_numbers(texts: Sequence[str], marks: set[str]) -> tuple[list[float], dict[int, str]]:
    """Parse a column, reading values such as ``1,500`` by the decimal ``marks`` in use.

    Returns:
        The values, NaN where blank or bad, and what is wrong with each bad one.
    """
    values, errors = [], {}
    for index, given in enumerate(texts):
        text = given.replace("\u2212", "-")
        value = math.nan
        if _EITHER.fullmatch(text) and len(marks) != 1 and "," in text:
            errors[index] = (
                f"{given!r}, which could be {text.replace(',', '.')} or {text.replace(',', '')}; "
                "write it without a comma"
            )
        elif text.casefold() not in MISSING:
            mark = _proven_mark(text) or ("," if marks == {","} else ".")
            if _NUMBER[mark].fullmatch(text):
                value = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
            if not math.isfinite(value):
                value, errors[index] = math.nan, f"{given!r}, not a number"
        values.append(value)
    return values, errors


def _proven_mark(text: str) -> str | None:
    if "." not in text and "," not in text:
        return None
    fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None
