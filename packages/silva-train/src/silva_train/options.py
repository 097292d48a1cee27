"""Typed options: one dataclass field is a flag, a key in a config file and a saved setting."""

from __future__ import annotations

import dataclasses
import json
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Union

from silva_train.errors import UserError, candidates

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def option(default: T, help: str, *, positional: bool = False) -> T:
    """Declare a field of an options dataclass, which becomes a flag and a config-file key.

    The field ``split_column`` is the flag ``--split-column``. Its annotation says how text is
    converted: ``str``, ``int``, ``float``, ``Path``, ``Literal[...]``, ``X | None``, ``bool``
    (``--directed`` / ``--no-directed``) or ``tuple[X, ...]`` (``--target a b``, or the flag
    repeated). Every field has a default: raise `UserError` from ``__post_init__`` when something
    required is missing or two fields contradict each other.

    Args:
        default: The value when the user gives none.
        help: One line for ``--help``.
        positional: Given without a flag, as the file is in ``silva predict RUN new.csv``.
    """
    return dataclasses.field(default=default, metadata={"help": help, "positional": positional})


def flag(name: str) -> str:
    """Return the flag that sets the option ``name``."""
    return "--" + name.replace("_", "-")


def convert_all(values: Mapping[str, Any], hints: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Convert each value to its annotated type, refusing names that ``owner`` does not have."""
    converted = {}
    for name, value in values.items():
        if name not in hints:
            raise UserError(f"{owner} has no option {name!r}; {candidates(name, hints)}")
        try:
            converted[name] = _convert(value, hints[name])
        except UserError:
            raise
        except (TypeError, ValueError):
            raise UserError(
                f"{flag(name)} is {value!r}, but must be {_describe(hints[name])}"
            ) from None
    return converted


def build_options(cls: type[T], values: Mapping[str, Any], owner: str) -> T:
    """Make the options dataclass ``cls`` from flags' text or a config file's values."""
    return cls(**convert_all(values, typing.get_type_hints(cls), owner))


def to_plain(value: Any) -> Any:
    """Return ``value`` as JSON would give it back, with dataclasses as dicts and absolute paths."""

    def encode(item: Any) -> Any:
        if isinstance(item, Path):
            return str(item.resolve())
        if hasattr(item, "to_dict"):
            return item.to_dict()
        if dataclasses.is_dataclass(item):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        raise TypeError(f"{item!r} cannot be saved as JSON; use numbers, text, lists and dicts")

    return json.loads(json.dumps(value, default=encode))


def members(hint: Any) -> tuple[Any, ...]:
    """Return the alternatives of a union, or the one type that ``hint`` is."""
    is_union = typing.get_origin(hint) in (Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def is_sequence(hint: Any) -> bool:
    """Whether ``hint`` is a list, tuple or sequence type."""
    return (typing.get_origin(hint) or hint) in (tuple, list, Sequence)


def _convert(value: Any, hint: Any) -> Any:
    # `str` accepts any text, and a sequence a lone item, so each is tried after the stricter ones.
    # A plain `str` beside None is still tried first: "none" names a branch that is switched off.
    options = sorted(
        members(hint), key=lambda one: (is_sequence(one), one is type(None), one is str)
    )
    for member in options:
        try:
            return _convert_one(value, member)
        except UserError:
            raise
        except (TypeError, ValueError):
            continue
    raise ValueError(value)


def _convert_one(value: Any, hint: Any) -> Any:
    text = value.strip().casefold() if isinstance(value, str) else None
    origin = typing.get_origin(hint) or hint
    scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    if hint is Any:
        return _from_json(value)
    if hint is type(None) and (value is None or text in ("none", "null")):
        return None
    if hint is bool and str(value).casefold() in _BOOLEANS:
        return _BOOLEANS[str(value).casefold()]
    if hint is int and scalar and not isinstance(value, float):
        return int(value)
    if hint in (float, str) and scalar:
        return hint(value)
    if hint is Path and isinstance(value, str | Path):
        return Path(value).expanduser()
    if origin is Literal:
        for spell in (str, lambda choice: str(choice).casefold()):
            for choice in typing.get_args(hint):
                if spell(choice) == spell(value):
                    return choice
    if is_sequence(hint) and value is not None:
        return _convert_items(value, hint)
    if origin in (dict, Mapping) and isinstance(mapping := _from_json(value), dict):
        return mapping
    if hasattr(hint, "from_dict") and isinstance(mapping := _from_json(value), dict):
        try:
            return hint.from_dict(mapping)
        except (TypeError, ValueError) as error:
            raise UserError(f"{hint.__name__}: {error}") from None
    raise TypeError(value)


def _convert_items(value: Any, hint: Any) -> Sequence[Any]:
    arguments = typing.get_args(hint) or (Any,)
    item_hint = arguments[0]
    if isinstance(value, str) and item_hint not in (str, Path):
        value = _from_json(value) if value.lstrip().startswith(("[", "{")) else value.split(",")
    items = value if isinstance(value, list | tuple) else [value]
    is_tuple = typing.get_origin(hint) is tuple
    if is_tuple and Ellipsis not in arguments and len(items) != len(arguments):
        raise ValueError(value)
    converted = [_convert(item, item_hint) for item in items]
    return tuple(converted) if is_tuple else converted


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(item) for item in value]
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        return value


def _describe(hint: Any) -> str:
    words = {
        int: "a whole number",
        float: "a number",
        bool: "true or false",
        str: "one piece of text",
        Path: "a path",
        type(None): "none",
    }
    parts = []
    for member in members(hint):
        arguments = typing.get_args(member)
        if typing.get_origin(member) is Literal:
            parts.append("one of " + ", ".join(map(str, arguments)))
        elif is_sequence(member) and arguments:
            fixed = typing.get_origin(member) is tuple and Ellipsis not in arguments
            count = f"{len(arguments)} values" if fixed else "a list"
            parts.append(f"{count}, each {_describe(arguments[0])}")
        elif typing.get_origin(member) in (dict, Mapping) or hasattr(member, "from_dict"):
            parts.append('a table, written as {"name": value}')
        elif member in words:
            parts.append(words[member])
    return ", or ".join(parts) or "an object, which only Python code can pass"
