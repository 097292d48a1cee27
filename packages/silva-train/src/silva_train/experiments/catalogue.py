"""The experiments that the installed packages describe.

The entry point ``silva.experiments`` maps a task to a package whose ``experiments`` folder holds a
TOML file for each of that task's experiments.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from silva_train.errors import UserError, candidates


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A data set and the ways to train on it.

    Attributes:
        name: Its file's name.
        task: The task of ``silva train`` that runs it.
        about: What the data are, and what a reader of the scores must know.
        seeds: The usual number of seeds.
        files: The task's options that are paths, relative to the root.
        data: The task's other options.
        recipes: Each one's options of ``silva train``; ``extends`` names a recipe to start from.
    """

    name: str
    task: str
    about: str
    seeds: int
    files: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    recipes: Mapping[str, Mapping[str, Any]]

    def options(self, recipe: str, root: Path | None) -> dict[str, Any]:
        """Return everything that ``silva train`` needs to follow a recipe, but for the seed."""
        if recipe not in self.recipes:
            raise UserError(
                f"{self.name} has no recipe {recipe!r}; {candidates(recipe, self.recipes)}"
            )
        paths = {}
        for name, relative in self.files.items():
            if root is None or not (root / relative).exists():
                missing = "" if root is None else f"there is no {root / relative}; "
                raise UserError(f"{missing}pass the folder that holds {relative} as --root")
            paths[name] = root / relative
        return {**self.data, **paths, **self._flattened(recipe)}

    def _flattened(self, recipe: str) -> dict[str, Any]:
        own = dict(self.recipes[recipe])
        base = own.pop("extends", None)
        return own if base is None else self._flattened(base) | own


def experiment_names() -> list[str]:
    """Return the installed experiments, without importing their packages."""
    return sorted(_files())


def find_experiment(name: str) -> Experiment:
    """Return the installed experiment ``name``, in any letter case."""
    files, key = _files(), name.casefold()
    if key not in files:
        raise UserError(
            f"there is no experiment {name!r} (each domain package installs its own); "
            f"{candidates(key, files)}"
        )
    task, path = files[key]
    return Experiment(name=key, task=task, **tomllib.loads(path.read_text("utf-8")))


def _files() -> dict[str, tuple[str, Path]]:
    files = {}
    for entry in entry_points(group="silva.experiments"):
        # Finding a subpackage would import its parent, and with it torch.
        top, *inner = entry.module.split(".")
        spec = find_spec(top)
        for place in (spec and spec.submodule_search_locations) or ():
            for path in Path(place, *inner, "experiments").glob("*.toml"):
                files[path.stem] = entry.name, path
    return files
