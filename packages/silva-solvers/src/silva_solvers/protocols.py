"""What a user plugs into a solve: the transition and, optionally, a step rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from torch import Tensor

if TYPE_CHECKING:
    from silva_solvers.config import SolverConfig
    from silva_solvers.systems import Systems

State = TypeVar("State")


class Transition(Protocol[State]):
    """One undamped step :math:`f(z)` of a state, which is a tensor or a pytree of tensors."""

    def __call__(self, z: State, /) -> State:
        """Return a new state of the same structure, shapes, dtypes and device."""


class Unroll(Protocol[State]):
    """A faster way to take many damped steps of one transition, with their gradient."""

    def __call__(
        self, z: State, steps: int, alpha: float, watch: Callable[[State, State], None] | None, /
    ) -> State:
        """Return the state after that many steps ``z = (1 - alpha) * z + alpha * f(z)``.

        Before each, call ``watch(z, f(z))`` if there is a ``watch``. It keeps neither argument.
        """


class Step(Protocol):
    """A step rule at work on one solve. It may remember earlier calls."""

    def __call__(self, z: Tensor, fz: Tensor, residual: Tensor, /) -> Tensor:
        """Propose the next state from ``z``, ``f(z)`` and ``f(z) - z``, changing none of them.

        All four have shape ``(rows, width)``, whatever the structure of the user's state.
        """


class StepRule(Protocol):
    """A method of choosing the next state, to pass as ``SolverConfig(solver=rule)``.

    The solver loop owns the budget, stopping, freezing and the trace. A rule that takes every
    reduction through :class:`Systems` keeps batch mates independent of one another.
    """

    def start(self, systems: Systems, config: SolverConfig, /) -> Step:
        """Begin a solve, with empty memory."""
