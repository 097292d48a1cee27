"""Iteration budgets that remember having been left unset."""

from __future__ import annotations

import math
from typing import Any, overload

import torch

from silva_solvers._checks import check_integer

UNROLLED_BUDGET = 50
# Undamped steps; 0.99 ** 4000 is 3e-18, so this converges in float64 at spectral radius 0.99.
_EQUILIBRIUM_BUDGET = 4000


class UnsetBudget(int):
    """What an unset budget reads as.

    Being a type of its own, it is still unset after ``dataclasses.replace`` has read it from one
    config and passed it to the next.
    """

    unrolled: int

    def __new__(cls, value: int, unrolled: int = UNROLLED_BUDGET) -> UnsetBudget:
        budget = super().__new__(cls, value)
        budget.unrolled = unrolled
        return budget


class Budget:
    """A config field that accepts ``int | None`` and reads as the ``int`` that suits the mode."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._storage = name, f"_{name}"

    @overload
    def __get__(self, config: None, owner: type) -> None: ...
    @overload
    def __get__(self, config: object, owner: type) -> int: ...
    def __get__(self, config: Any, owner: type) -> Any:
        if config is None:
            return None  # the dataclass's default
        steps, is_set = getattr(config, self._storage)
        if is_set:
            return steps
        value = steps
        if config.assumes_equilibrium:
            value = math.ceil(_EQUILIBRIUM_BUDGET / config.alpha)
        # The compiler cannot trace a subclass of int.
        return value if torch.compiler.is_compiling() else UnsetBudget(value, steps)

    def __set__(self, config: object, value: int | None) -> None:
        if value is None:
            stored = (UNROLLED_BUDGET, False)
        elif isinstance(value, UnsetBudget):
            stored = (value.unrolled, False)
        else:
            stored = (check_integer(self._name, value, 1), True)
        object.__setattr__(config, self._storage, stored)
