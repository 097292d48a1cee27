"""What a solve reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic

import torch
from torch import Tensor

from silva_solvers.protocols import State


class Status(IntEnum):
    """How one system's solve ended."""

    CONVERGED = 0
    """The residual met the tolerance or reached the rounding floor."""
    MAX_ITER = 1
    """The budget ran out first."""
    STALLED = 2
    """The residual stopped shrinking."""
    DIVERGED = 3
    """The state grew and the residual did not shrink."""
    NON_FINITE = 4
    """A NaN or an infinity appeared."""


def _largest(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0


@dataclass(kw_only=True, eq=False)
class SolveReport:
    """The outcome of a forward or adjoint solve.

    The ``system_*`` tensors have one entry per system and stay on the state's device. The scalar
    properties read from the device only when they are used.

    Attributes:
        solver: The method's name.
        system_status: Each system's :class:`Status`, as integers.
        system_residuals: The L2 norm of ``f(z) - z`` at the returned state.
        system_relative_residuals: The same over the norm of ``f(z)``; for an adjoint, over the
            norm of the incoming gradient.
        system_iterations: Iterations until the system stopped.
        system_failed: The systems that ``message`` is about. A system that missed ``tol`` but met
            ``failure_tol`` has not failed, and in unrolled mode none does.
        trace: Residuals at the start of each iteration, shape ``(iterations, systems)``, or
            ``None`` without ``track_residuals``.
        message: Why this solve counts as failed and what to do about it, or ``None``.
    """

    solver: str
    system_status: Tensor
    system_residuals: Tensor
    system_relative_residuals: Tensor
    system_iterations: Tensor
    system_failed: Tensor
    trace: Tensor | None = field(default=None, repr=False)
    message: str | None = None

    @property
    def system_converged(self) -> Tensor:
        """Whether each system converged."""
        return self.system_status == int(Status.CONVERGED)

    @property
    def converged(self) -> bool:
        """Whether every system converged."""
        return bool(self.system_converged.all())

    @property
    def status(self) -> Status:
        """The worst status of any system."""
        return Status(int(_largest(self.system_status)))

    @property
    def residual(self) -> float:
        """The largest residual of any system."""
        return _largest(self.system_residuals)

    @property
    def relative_residual(self) -> float:
        """The largest relative residual of any system."""
        return _largest(self.system_relative_residuals)

    @property
    def iterations(self) -> int:
        """The iterations that the slowest system took."""
        return int(_largest(self.system_iterations))

    @property
    def residuals(self) -> list[float]:
        """The largest residual of any system at the start of each iteration."""
        if self.trace is None:
            return []
        return torch.nn.functional.pad(self.trace, (0, 1)).amax(1).tolist()


@dataclass(eq=False)
class AdjointSlot:
    """Where backward leaves its report; shared by all copies of a result."""

    report: SolveReport | None = None

    def fill(self, report: SolveReport) -> None:
        # Higher derivatives take several solves, and a later success must not hide a failure.
        if self.report is None or self.report.message is None:
            self.report = report


@dataclass(kw_only=True, eq=False)
class SolverResult(SolveReport, Generic[State]):
    """A solve's state, with everything in :class:`SolveReport`.

    Attributes:
        z: The final state, with the structure of ``z0``.
        states: One state for each entry of ``indexing``.
        error_bound: Each system's ``residual / (1 - lipschitz)``, if ``lipschitz`` was given.
    """

    z: State
    states: list[State] = field(default_factory=list)
    error_bound: Tensor | None = None
    _adjoint: AdjointSlot = field(default_factory=AdjointSlot, repr=False)

    @property
    def backward(self) -> SolveReport | None:
        """The adjoint solve's outcome, once backward has run in implicit mode."""
        return self._adjoint.report

    @property
    def failure(self) -> str | None:
        """The message of the forward or the adjoint solve, if either failed."""
        return self.message or (self.backward.message if self.backward else None)

    @property
    def failed(self) -> bool:
        """Whether either solve raised, or would have with ``on_unconverged="raise"``."""
        return self.failure is not None
