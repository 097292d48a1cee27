"""What the solves inside a model did, for a step, a row or an epoch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from silva_solvers import EquilibriumModule, SolverResult, Status, record_solves


@dataclass(frozen=True)
class Solves:
    """The solves of one forward pass and its backward.

    Attributes:
        results: In the order in which they ran.
        strict: Whether failing to converge counts, as it does unless the model's own
            ``on_unconverged`` says to carry on.
    """

    results: Sequence[SolverResult[Any]]
    strict: bool

    @property
    def failure(self) -> str | None:
        """The first failure's cause and remedy."""
        failures = (result.failure for result in self.results if self.strict and result.failed)
        return next(failures, None)

    def by_row(self, rows: int, systems: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return each output row's largest relative residual, and whether one of its solves failed.

        Args:
            rows: The number of rows of the model's output.
            systems: Each row's system. Where that cannot be told, every row takes the worst.
        """
        residual = torch.zeros(rows, dtype=torch.float64)
        failed = torch.zeros(rows, dtype=torch.bool)
        for result in self.results:
            own = result.system_relative_residuals.flatten().cpu()
            residual = residual.maximum(_spread(own, rows, systems))
            failed |= _spread(
                result.system_status.flatten().cpu() == Status.NON_FINITE, rows, systems
            )
            if self.strict:
                failed |= _spread(result.system_failed.flatten().cpu(), rows, systems)
        return residual, failed


@contextmanager
def watch_solves(model: nn.Module) -> Iterator[Solves]:
    """Collect the solves inside the block. None raises, so no process leaves a DDP step early."""
    policies = {
        module.config.on_unconverged
        for module in model.modules()
        if isinstance(module, EquilibriumModule)
    }
    strict = not policies or "raise" in policies
    warn = not strict and "warn" in policies
    with record_solves(on_unconverged="warn" if warn else "ignore") as results:
        yield Solves(results, strict)


@dataclass
class SolveTotals:
    """Sums over the systems of many solves, from which an epoch's means are taken."""

    systems: int = 0
    iterations: int = 0
    converged: int = 0
    residual: float = 0.0
    adjoint_systems: int = 0
    adjoint_iterations: int = 0

    def add(self, solves: Solves) -> None:
        """Count these solves."""
        for result in solves.results:
            self.systems += result.system_iterations.numel()
            self.iterations += int(result.system_iterations.sum())
            self.converged += int(result.system_converged.sum())
            self.residual += float(result.system_relative_residuals.sum())
            if result.backward is not None:
                self.adjoint_systems += result.backward.system_iterations.numel()
                self.adjoint_iterations += int(result.backward.system_iterations.sum())

    def __add__(self, other: SolveTotals) -> SolveTotals:
        names = [field.name for field in fields(self)]
        return SolveTotals(*(getattr(self, name) + getattr(other, name) for name in names))

    def means(self) -> dict[str, float]:
        """Return the steps, relative residual and share converged of the average system."""
        systems = self.systems or float("nan")
        return {
            "solver_steps": self.iterations / systems,
            "residual": self.residual / systems,
            "converged": self.converged / systems,
        }

    @property
    def adjoint_steps(self) -> float:
        """The steps of the average adjoint solve, or NaN if there was none."""
        return self.adjoint_iterations / (self.adjoint_systems or float("nan"))


def _spread(values: Tensor, rows: int, systems: Tensor | None) -> Tensor:
    if not len(values):
        return values.new_zeros(rows)
    if systems is not None and len(values) > systems.max():
        return values[systems.cpu()]
    return values if len(values) == rows else values.max().expand(rows)
