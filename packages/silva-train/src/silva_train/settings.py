"""A user's choices, from flags, a config file or Python, sorted by what they belong to."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import tomllib
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from silva_train.config import TrainingConfig
from silva_train.errors import UserError, candidates
from silva_train.options import convert_all, flag, to_plain
from silva_train.registry import find_model, model_options
from silva_train.task import Task

_SECTIONS = ("data", "training", "model")
_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
    ".json": json.loads,
}
# A resumed run may be made longer, or moved to other hardware.
_MAY_CHANGE = frozenset(
    {"epochs", "patience", "max_skipped", "accelerator", "devices", "num_nodes", "workers"}
)


@dataclass(frozen=True)
class Choices:
    """What the user set, and nothing that was left to its default.

    Attributes:
        data: Fields of the task's ``train_options``.
        training: Fields of `TrainingConfig`.
        model: Arguments of the model, and its ``name``.
    """

    data: dict[str, Any]
    training: dict[str, Any]
    model: dict[str, Any]

    @classmethod
    def sort(cls, task: Task, values: Mapping[str, Any], origin: str) -> Choices:
        """Sort a mapping of sections, single options, or both, refusing unknown names."""
        known = {
            "data": [field.name for field in dataclasses.fields(task.train_options)],
            "training": [field.name for field in dataclasses.fields(TrainingConfig)],
            "model": ["name", *(n for one in task.models.values() for n in model_options(one))],
        }
        sections: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}

        def place(key: object, value: Any, allowed: tuple[str, ...]) -> None:
            name = str(key).replace("-", "_")
            for section in allowed:
                if name in known[section]:
                    sections[section][name] = value
                    return
            if home := next((section for section in _SECTIONS if name in known[section]), None):
                raise UserError(f"{origin}: {name!r} belongs under [{home}], not [{allowed[0]}]")
            names = dict.fromkeys(name for section in allowed for name in known[section])
            raise UserError(f"{origin} has the unknown option {key!r}; {candidates(name, names)}")

        for key, value in values.items():
            if key in _SECTIONS and isinstance(value, Mapping):
                for inner, item in value.items():
                    place(inner, item, (key,))
            elif key == "model":
                place("name", value, ("model",))
            else:
                place(key, value, _SECTIONS)
        if "name" in sections["model"]:
            find_model(task, str(sections["model"]["name"]))
        return cls(
            convert_all(sections["data"], typing.get_type_hints(task.train_options), "the task"),
            convert_all(sections["training"], typing.get_type_hints(TrainingConfig), "training"),
            sections["model"],
        )

    def __or__(self, later: Choices) -> Choices:
        return Choices(
            self.data | later.data, self.training | later.training, self.model | later.model
        )


def read_config(path: Path) -> Mapping[str, Any]:
    """Read a TOML, YAML or JSON config file."""
    if path.suffix.casefold() not in _PARSERS:
        raise UserError(f"the config file {path} must end in one of {', '.join(_PARSERS)}")
    try:
        values = _PARSERS[path.suffix.casefold()](path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    if not isinstance(values, Mapping):
        raise UserError(f"{path} must hold option names and their values")
    return values


def check_unchanged(saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Refuse to resume the run whose manifest is ``saved`` as a different one."""
    current = to_plain(current)
    advice = "resume with the same settings and data, or start a new run"
    for old, new in (
        (saved["training"], current["training"]),
        (saved["model"].get("options", {}), current["model"].get("options", {})),
    ):
        for name in sorted((old.keys() | new.keys()) - _MAY_CHANGE):
            if old.get(name) != new.get(name):
                was = f"was {old[name]}" if name in old else "was left to its default"
                raise UserError(f"cannot resume: {flag(name)} {was}, not {new.get(name)}; {advice}")
    for part in ("task", "model", "objective", "description", "samples"):
        if saved.get(part) != current.get(part):
            raise UserError(f"cannot resume: the run's {part} would change; {advice}")
    for name, value in saved.get("fingerprint", {}).items():
        if current["fingerprint"].get(name) != value:
            raise UserError(f"cannot resume: the input {name!r} has changed; {advice}")


def fingerprint(data_options: Any) -> dict[str, Any]:
    """Return a task's data options with files as their digests, so that they may move."""
    values = {}
    for field in dataclasses.fields(data_options):
        value = getattr(data_options, field.name)
        if not isinstance(value, Path):
            values[field.name] = value
        elif value.is_file():
            with value.open("rb") as file:
                values[field.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return values
