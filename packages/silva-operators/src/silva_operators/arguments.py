"""Checks of constructor arguments, with errors that give the value and the fix."""

import inspect
import operator
import warnings
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Real

_OWN_MODULES = ("silva_operators.", "silva_presets_", "torch.nn.")


def check_positive(**sizes: int) -> None:
    """Require each keyword to be a whole number of at least 1."""
    for name, value in sizes.items():
        whole = not isinstance(value, bool) and hasattr(value, "__index__")
        if not whole or operator.index(value) < 1:
            raise ValueError(f"{name}={value!r} is invalid; use a whole number of at least 1.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Require one of the given names."""
    if isinstance(value, str) and value in choices:
        return
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(value).lower(), spellings, n=1)
    hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
    raise ValueError(f"{name}={value!r} is unknown; choose one of {list(choices)}.{hint}")


def check_probability(name: str, value: float) -> None:
    """Require a dropout rate."""
    if not (isinstance(value, Real) and 0 <= value < 1):
        raise ValueError(f"{name}={value!r} is invalid; use a probability in [0, 1).")


def warn_unused(name: str, value: object, reason: str) -> None:
    """Warn, at the user's own line, that an argument has no effect.

    It is no error, so that one set of arguments can serve every mode of an ablation.

    Args:
        name: The argument.
        value: Its value, which is not the default.
        reason: Completes "name=value has no effect", as in ``"with graph_mode='none'"``.
    """
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"{name}={value!r} has no effect {reason}; leave it out.", stacklevel=level)


def check_heads(dim: int, heads: int) -> None:
    """Require a width that splits evenly into heads."""
    check_positive(dim=dim, heads=heads)
    if dim % heads:
        raise ValueError(
            f"A width of {dim} does not split into {heads} heads; use a width such as "
            f"{dim + -dim % heads}, or a number of heads that divides {dim}."
        )
