"""Linear solves with ``I - J`` or its transpose."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from silva_solvers._loop import FlatMap, iterate
from silva_solvers._precision import Precision, without_autocast
from silva_solvers._stopping import Stopping, failure_tol, patience
from silva_solvers.config import SolverConfig
from silva_solvers.failure import ADJOINT_REMEDIES, describe, enforce
from silva_solvers.gradients._gmres import gmres
from silva_solvers.result import AdjointSlot, SolveReport, Status
from silva_solvers.systems import Systems


@dataclass(frozen=True)
class LinearSolver:
    """Solves ``u = rhs + product(u)`` with a config's ``backward_*`` settings, or says why not."""

    systems: Systems
    precision: Precision
    config: SolverConfig
    policy: str
    slot: AdjointSlot
    name: str = "adjoint"

    def __call__(self, product: FlatMap, rhs: Tensor) -> Tensor:
        with torch.no_grad():
            solution, report = without_autocast(self._solve, rhs.device)(product, rhs)
        self.slot.fill(report)
        enforce(report, self.policy)
        return solution

    def _solve(self, product: FlatMap, rhs: Tensor) -> tuple[Tensor, SolveReport]:
        systems, config = self.systems, self.config
        limit = failure_tol(config, self.precision)
        unit, scale = _normalised(rhs, systems)
        relative = config.backward_stop_mode == "relative"
        reference = 1 + config.backward_relative_eps
        tolerance = config.backward_tol * (reference if relative else 1 / scale)
        stopping = Stopping(
            int(config.backward_max_iter),
            self.precision,
            absolute=torch.as_tensor(tolerance, dtype=rhs.dtype, device=rhs.device).clamp(
                max=limit
            ),
            patience=patience(config.backward_max_iter, config.alpha),
        )
        method = self._gmres if config.backward_solver == "gmres" else self._iterate
        u, residual, iterations, status = method(product, unit, stopping)

        # A huge adjoint has a high rounding floor, which must not pass for convergence.
        failed = ~(residual <= limit * reference)
        status = status.masked_fill(failed & (status == Status.CONVERGED), Status.STALLED)
        # A non-finite incoming gradient is passed on: loss scaling relies on seeing it.
        finite = scale.isfinite()
        failed &= finite
        report = SolveReport(
            solver=config.backward_solver,
            system_status=status.masked_fill(~finite, Status.NON_FINITE),
            system_residuals=residual * scale,
            system_relative_residuals=residual / reference,
            system_iterations=iterations,
            system_failed=failed,
        )
        if failed.any():
            report.message = describe(self.name, report, limit, ADJOINT_REMEDIES)
        return u * systems.expand(torch.where(residual.isfinite(), scale, torch.nan)), report

    def _gmres(self, product: FlatMap, rhs: Tensor, stopping: Stopping) -> tuple[Tensor, ...]:
        u, residual, iterations, idle = gmres(product, rhs, self.systems, stopping)
        start = self.systems.norm(rhs)
        status = stopping.status((residual, self.systems.norm(u)), (start, start), idle)
        return u, residual, iterations, status

    def _iterate(self, product: FlatMap, rhs: Tensor, stopping: Stopping) -> tuple[Tensor, ...]:
        def f(u: Tensor) -> Tensor:
            return rhs + product(u)

        config = self.config
        config = SolverConfig(
            solver=config.backward_solver,
            alpha=config.alpha,
            history=config.history,
            ridge=config.ridge,
            beta=config.beta,
            track_residuals=False,
        )
        solution = iterate(f, rhs, f(rhs), self.systems, config, stopping)
        report = solution.report
        return solution.z, report.system_residuals, report.system_iterations, report.system_status


def _normalised(rhs: Tensor, systems: Systems) -> tuple[Tensor, Tensor]:
    """Each system at unit norm, and its norm. The L1 norm goes first: squares would underflow."""
    tiny = torch.finfo(rhs.dtype).tiny
    coarse = systems.sum(rhs.abs().sum(1)).clamp(min=tiny)
    rhs = systems.where(coarse.isfinite(), rhs / systems.expand(coarse), 0.0)
    fine = systems.norm(rhs)
    fine = torch.where(fine > 0, fine, 1.0)
    return rhs / systems.expand(fine), coarse * fine
