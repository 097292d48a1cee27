"""Turning options into command-line flags."""

from __future__ import annotations

import argparse
import dataclasses
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from silva_train.errors import UserError, candidates
from silva_train.options import flag, is_sequence, members
from silva_train.registry import model_options, option_help
from silva_train.task import Architecture


class Parser(argparse.ArgumentParser):
    """A parser whose errors are one line, and which returns only what the user gave."""

    def __init__(self, prog: str, description: str | None, usage: str | None = None) -> None:
        super().__init__(
            prog, usage, description, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        self._flags: set[str] = {"--help"}
        self._switches: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")

    def add_options(self, title: str, cls: type[Any], *, show_defaults: bool = True) -> None:
        """Add the fields of an options dataclass, under the heading ``title``."""
        group, hints = self.add_argument_group(title), typing.get_type_hints(cls)
        for field in dataclasses.fields(cls):
            text = field.metadata.get("help", "")
            if show_defaults and field.default not in (None, (), False, dataclasses.MISSING):
                text += f" (default: {field.default})"
            if field.metadata.get("positional"):
                many = any(map(is_sequence, members(hints[field.name])))
                group.add_argument(field.name, nargs="*" if many else "?", help=_escape(text))
            else:
                self._add_flag(group, field.name, members(hints[field.name]), text)

    def add_model_options(self, architectures: Mapping[str, Architecture]) -> None:
        """Add the arguments of every model, but for those whose flag is taken."""
        group = self.add_argument_group("model and solver", "Each is an argument of the model.")
        models = {model: model_options(one) for model, one in architectures.items()}
        sentences = {model: option_help(one) for model, one in architectures.items()}
        for name in dict.fromkeys(name for hints in models.values() for name in hints):
            owners = [model for model, hints in models.items() if name in hints]
            kinds = [kind for model in owners for kind in members(models[model][name])]
            if flag(name) not in self._flags:
                text = next(filter(None, (sentences[model].get(name) for model in owners)), "")
                if len(owners) < len(models):
                    text += f" (--model {', '.join(owners)})"
                self._add_flag(group, name, kinds, text)

    def read(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the text of each option that was given, a list where it had several values."""
        spelt: list[str] = []
        for argument in arguments:
            name, equals, value = argument.partition("=")
            if argument.startswith("--") and len(name) > 2:
                name = name.replace("_", "-")
                if name not in self._flags:
                    raise UserError(f"there is no option {name}; {candidates(name, self._flags)}")
                spelt.append(name + equals + value)
            elif spelt and spelt[-1] in self._switches and argument.lower() in ("true", "false"):
                spelt[-1] = spelt[-1] if argument.lower() == "true" else "--no-" + spelt[-1][2:]
            else:
                spelt.append(argument)
        given = vars(self.parse_intermixed_args(spelt))
        return {
            name: value[0] if isinstance(value, list) and len(value) == 1 else value
            for name, value in given.items()
        }

    def _add_flag(
        self, group: argparse._ArgumentGroup, name: str, kinds: Sequence[Any], text: str
    ) -> None:
        self._flags.add(flag(name))
        settings: dict[str, Any] = {"dest": name, "help": _escape(text)}
        values = [kind for kind in kinds if kind is not type(None)]
        if all(kind is bool for kind in values):
            self._switches.add(flag(name))
            self._flags.add(flag(f"no_{name}"))
            settings["action"] = argparse.BooleanOptionalAction
        else:
            if any(is_sequence(kind) or kind is Any for kind in values):
                settings |= {"nargs": "+", "action": "extend"}
            if all(typing.get_origin(kind) is Literal for kind in values):
                choices = (str(choice) for kind in values for choice in typing.get_args(kind))
                settings["metavar"] = "{" + ",".join(dict.fromkeys(choices)) + "}"
        group.add_argument(flag(name), **settings)


def _escape(text: str) -> str:
    return text.replace("%", "%%")
