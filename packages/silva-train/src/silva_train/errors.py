"""How problems with a user's input are reported."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_SHOWN = 12


class UserError(ValueError):
    """A problem that the user can fix. The command prints it as one line, with no traceback.

    The message names the cause (the file, line and value) and the remedy.
    """


class TrainingStopped(UserError):
    """Training cannot go on. Every DDP process raises this at once, so only the first prints it."""


@dataclass(frozen=True)
class BadRow:
    """An input that was left out of training.

    Attributes:
        where: Such as ``"data.csv line 7"``, or the path of an image.
        reason: Such as ``"logS is 'high', not a number"``.
    """

    where: str
    reason: str


def candidates(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown ``name``: the nearest and the known names.

    For example ``"did you mean 'logS'? Candidates: 'smiles', 'logS'"``. Long lists are cut.
    """
    names = list(known)
    by_folded = {other.casefold(): other for other in names}
    near = [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded)]
    if len(names) > _SHOWN:
        names = near + [other for other in names if other not in near]
    listed = ", ".join(map(repr, names[:_SHOWN])) or "none"
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (
        f"did you mean {near[0]!r}? Candidates: {listed}{more}"
        if near
        else (f"candidates: {listed}{more}")
    )
