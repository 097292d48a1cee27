"""Iteration budgets that remember having been left unset."""

from __future__ import annotations

from typing import Any, overload

UNROLLED_BUDGET = 50
# Undamped steps; 0.99 ** 4000 is 3e-18, so this converges in float64 at spectral radius 0.99.
EQUILIBRIUM_BUDGET = 4000


class UnsetBudget(int):
    """The value an unset budget takes in one mode.

    Being a type of its own, it is still unset after ``dataclasses.replace`` has read it from one
    config and passed it to the next.
    """

    unrolled: int

    def __new__(cls, value: int, unrolled: int = UNROLLED_BUDGET) -> UnsetBudget:
        budget = super().__new__(cls, value)
        budget.unrolled = unrolled
        return budget


class Budget:
    """A dataclass field that accepts ``int | None`` and reads as ``int``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> None: ...
    @overload
    def __get__(self, instance: object, owner: type) -> int: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return None if instance is None else instance.__dict__[self._name]

    def __set__(self, instance: object, value: int | None) -> None:
        instance.__dict__[self._name] = UnsetBudget(UNROLLED_BUDGET) if value is None else value
