"""Watching the solves inside a model without changing its code."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from silva_solvers._checks import check_choice
from silva_solvers._scope import Scope
from silva_solvers.config import POLICIES
from silva_solvers.result import SolverResult


@dataclasses.dataclass(eq=False)
class Recorder:
    on_unconverged: str | None
    results: list[SolverResult[Any]]

    def add(self, result: SolverResult[Any]) -> None:
        z, states = pytree.tree_map(Tensor.detach, (result.z, result.states))
        self.results.append(dataclasses.replace(result, z=z, states=states))


class _Open(threading.local):
    def __init__(self) -> None:
        self.recorders: list[Recorder] = []


_open = _Open()


@contextmanager
def record_solves(on_unconverged: str | None = None) -> Iterator[list[SolverResult[Any]]]:
    """Collect the result of every top-level solve that this thread runs inside the block.

    The results hold no graph, and a later backward pass fills in their ``backward``. Solves
    inside a transition, adjoint solves, diagnostics and compiled solves are not recorded.

    Args:
        on_unconverged: Overrides that setting for the recorded solves and for their backward,
            whenever it runs. With ``"ignore"``, look at each result's ``failed`` and ``failure``.

    Yields:
        The list that receives the results, in order.
    """
    if on_unconverged is not None:
        check_choice("on_unconverged", on_unconverged, POLICIES)
    recorder = Recorder(on_unconverged, [])
    _open.recorders.append(recorder)
    try:
        yield recorder.results
    finally:
        _open.recorders.remove(recorder)


def recorders_for(scope: Scope) -> list[Recorder]:
    """The open recorders that see this solve, outermost first."""
    return [] if torch.compiler.is_compiling() or scope.nested else list(_open.recorders)
