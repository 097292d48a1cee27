"""The solve in progress on this thread, which owns the random masks its transition draws."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

T = TypeVar("T")


class _Running(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_running = _Running()


class Scope:
    """Values that stay the same across all evaluations of one solve's transition.

    The n-th request of an evaluation gets what the n-th request of the first evaluation got. A
    solve inside a transition keeps its scope here too, so its masks last for the outer solve.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[int, int], Any] = {}
        self._requests = 0
        self.nested = False

    def keep(self, owner: int, make: Callable[[], T]) -> T:
        key = (self._requests, owner)
        self._requests += 1
        if key not in self._kept:
            self._kept[key] = make()
        value: T = self._kept[key]
        return value

    def evaluate(self, f: Callable[[Any], Any], z: Any) -> Any:
        self._requests = 0
        _running.scopes.append(self)
        try:
            fz = f(z)
        finally:
            _running.scopes.pop()
        if self._kept and not torch.compiler.is_compiling():
            # A checkpointed transition asks for its masks again during backward.
            for leaf in pytree.tree_leaves(fz):
                if isinstance(leaf, Tensor) and leaf.grad_fn is not None:
                    leaf.grad_fn.metadata["silva_scope"] = self  # type: ignore[index]
        return fz


def current_scope() -> Scope | None:
    return _running.scopes[-1] if _running.scopes else None


def open_scope() -> Scope:
    outer = current_scope()
    if outer is None:
        return Scope()
    scope = outer.keep(0, Scope)
    scope.nested = True
    return scope
