"""Validation of settings, with errors that give the name, the value and the valid range."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real


def _suggestion(word: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} must be one of {options}; got {value!r}.{_suggestion(value, choices)}"
        )


def check_integer(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(name: str, value: object, *, positive: bool, maximum: float = math.inf) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(number) or not 0 <= number <= maximum or (positive and number == 0):
        lower = "(0" if positive else "[0"
        upper = "inf)" if math.isinf(maximum) else f"{maximum:g}]"
        raise ValueError(f"{name} must be a number in {lower}, {upper}; got {value!r}.")
    return number


def check_setting_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            hint = _suggestion(name, known) or f" The settings are: {', '.join(known)}."
            raise TypeError(f"Unknown solver setting {name!r}.{hint}")
