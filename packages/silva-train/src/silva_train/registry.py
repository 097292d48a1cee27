"""Finding tasks, and the options of their models."""

from __future__ import annotations

import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from silva_train.errors import UserError, candidates
from silva_train.options import convert_all
from silva_train.task import Architecture, Task

if TYPE_CHECKING:
    from torch import nn

_GROUP = "silva.tasks"
_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
# Only for the advice on what to install.
_EXTRAS = {"graph": "graph", "complex": "graph", "molecules": "molecular", "images": "vision"}


def task_names() -> list[str]:
    """Return the installed tasks, without importing them."""
    return sorted(entry_points(group=_GROUP).names)


def load_task(name: str) -> Task:
    """Return the installed task ``name``, or say how to install it."""
    advice = "install its package again"
    if name in _EXTRAS:
        advice = f'in the SILVA source folder, run: pip install ".[{_EXTRAS[name]},train]"'
    for entry in entry_points(group=_GROUP, name=name):
        try:
            task: Task = entry.load()()
        except ModuleNotFoundError as error:
            raise UserError(f"the task {name!r} needs the module {error.name}; {advice}") from None
        return task
    if name in _EXTRAS:
        raise UserError(f"the task {name!r} is not installed; {advice}")
    raise UserError(f"there is no task {name!r}; {candidates(name, {*task_names(), *_EXTRAS})}")


def find_model(task: Task, name: str) -> Architecture:
    """Return the task's model ``name``."""
    if name not in task.models:
        raise UserError(f"there is no model {name!r}; {candidates(name, task.models)}")
    return task.models[name]


def model_options(architecture: Architecture) -> dict[str, Any]:
    """Return the name and annotation of every argument that a user may give to a model."""
    from silva_solvers import SolverOptions

    hints, takes_more = _arguments(architecture.build)
    if takes_more and architecture.passes_to is not None:
        passed, takes_more = _arguments(architecture.passes_to)
        hints = passed | hints
    if takes_more:
        solver = {"alpha": float, **typing.get_type_hints(SolverOptions)}
        hints |= {name: hint for name, hint in solver.items() if name not in hints}
    return {name: hint for name, hint in hints.items() if name not in architecture.supplies}


def option_help(architecture: Architecture) -> dict[str, str]:
    """Return the first sentence on each argument, from the docstrings of a model and its solver."""
    from silva_solvers import SolverConfig

    sentences = {}
    for documented in filter(None, (SolverConfig, architecture.passes_to, architecture.build)):
        for name, text in _ARGUMENT.findall(inspect.getdoc(documented) or ""):
            plain = re.sub(r":\w+:|`", "", " ".join(text.split()))
            sentences[name] = plain.partition(". ")[0].removesuffix(".")
    return sentences


def build_model(task: Task, saved: Mapping[str, Any]) -> nn.Module:
    """Build the model that a run's ``model`` record describes."""
    architecture = find_model(task, saved["name"])
    owner = f"the model {saved['name']!r}"
    options = convert_all(saved["options"], model_options(architecture), owner)
    try:
        return architecture.build(**saved["sizes"], **options)
    except (TypeError, ValueError) as error:
        raise UserError(f"cannot build {owner}: {error}") from error


def _arguments(function: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    parameters = inspect.signature(function).parameters.values()
    namespace = vars(sys.modules[function.__module__])
    hints = {
        parameter.name: _resolve(parameter.annotation, namespace)
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    return hints, any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Evaluate one annotation; a missing one, or one only a type checker can see, is ``Any``."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return typing.get_type_hints(holder, namespace, {})["value"]
    except NameError:
        return Any
