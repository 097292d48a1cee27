"""The two kinds of solve: a weight-tied network of some steps, and a search for an equilibrium."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from silva_solvers._loop import FlatMap, Solution, iterate, iterate_at_once
from silva_solvers._precision import autocast_enabled
from silva_solvers._scope import Scope
from silva_solvers._state import Layout, Structure, check_systems
from silva_solvers._stopping import Stopping, failure_tol
from silva_solvers.config import SolverConfig
from silva_solvers.failure import FORWARD_REMEDIES, RANDOM_TRANSITION, describe
from silva_solvers.gradients import METHODS
from silva_solvers.gradients.approximate import phantom_steps
from silva_solvers.gradients.linear import LinearSolver
from silva_solvers.protocols import Unroll
from silva_solvers.result import AdjointSlot, SolverResult, Status
from silva_solvers.rules.picard import damped


class Problem:
    """The checked arguments of one solve."""

    def __init__(
        self,
        f: Callable[[Any], Any],
        z0: Any,
        config: SolverConfig,
        batch: Any,
        num_systems: int | None,
        lipschitz: float | None,
        scope: Scope,
        unroll: Unroll[Any] | None,
    ) -> None:
        self.f, self.config, self.lipschitz, self.scope = f, config, lipschitz, scope
        self.is_plain = config.solver == "picard" and not config.return_best
        self.unroll = unroll if self.is_plain and not config.indexing else None
        self.structure = Structure(z0)
        self.z0 = self.structure.leaves(z0)
        self._systems = (config.anderson_batch_dims, batch, num_systems)
        check_systems(self.structure, *self._systems)

    def layout(self) -> Layout:
        return Layout(self.structure, *self._systems)

    def evaluate(self, z: list[Tensor]) -> list[Tensor]:
        return self.structure.evaluate(self.f, z, self.scope)

    def result(self, layout: Layout, solution: Solution, slot: AdjointSlot) -> SolverResult[Any]:
        report, lipschitz = solution.report, self.lipschitz
        return SolverResult(
            z=layout.unflatten(solution.z),
            states=[layout.unflatten(state) for state in solution.states],
            solver=report.solver,
            system_status=report.system_status,
            system_residuals=report.system_residuals,
            system_relative_residuals=report.system_relative_residuals,
            system_iterations=report.system_iterations,
            system_failed=report.system_failed,
            trace=report.trace,
            message=report.message,
            error_bound=None if lipschitz is None else report.system_residuals / (1 - lipschitz),
            _adjoint=slot,
        )


def unrolled_state(problem: Problem) -> Any:
    """The state of an unrolled solve. Plain steps to a fixed budget need no bookkeeping."""
    config, structure = problem.config, problem.structure
    if problem.unroll is not None:
        last = problem.unroll(structure.build(problem.z0), config.max_iter, config.alpha, None)
        return structure.build(structure.leaves(last, "The output of unroll"))
    fz = problem.evaluate(problem.z0)
    if not problem.is_plain or not _fixed_budget(problem, fz):
        return solve_unrolled(problem, fz).z
    z = problem.z0
    for step in range(config.max_iter):
        if step:
            fz = problem.evaluate(z)
        z = [damped(old, new, config.alpha) for old, new in zip(z, fz, strict=True)]
    return structure.build(z)


def solve_unrolled(problem: Problem, first: list[Tensor] | None = None) -> SolverResult[Any]:
    layout, config = problem.layout(), problem.config
    f = layout.flat_transition(problem.f, problem.scope)
    stopping = Stopping.of(config, layout.precision)
    if problem.unroll is not None:
        z0 = problem.structure.build(problem.z0)
        solution = iterate_at_once(f, problem.unroll, z0, layout, config, stopping)
        return problem.result(layout, solution, AdjointSlot())
    first = problem.evaluate(problem.z0) if first is None else first
    fixed = _fixed_budget(problem, first)
    z, fz = layout.join(problem.z0), layout.join(first)
    with torch.set_grad_enabled(fixed and torch.is_grad_enabled()):
        # A solve that stops at once must not hand back the caller's own tensor.
        z = z if fixed else z.clone()
        solution = iterate(f, z, fz, layout.systems, config, stopping, layout.rounding, fixed)
    return problem.result(layout, solution, AdjointSlot())


def _fixed_budget(problem: Problem, first: list[Tensor]) -> bool:
    if torch.compiler.is_compiling() or problem.config.tol == 0 or first[0].is_meta:
        return True
    if torch._C._are_functorch_transforms_active():  # under vmap, no residual can be read
        return True
    leaves = first + problem.z0
    recording = torch.is_grad_enabled() and any(leaf.requires_grad for leaf in leaves)
    return recording or any(_has_tangent(leaf) for leaf in leaves)


def _has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def solve_at_equilibrium(problem: Problem, policy: str) -> SolverResult[Any]:
    layout, config, slot = problem.layout(), problem.config, AdjointSlot()
    f = layout.flat_transition(problem.f, problem.scope)
    with torch.no_grad():
        z = layout.join(problem.z0).detach().clone()
        fz = f(z)
        if _has_tangent(fz):
            raise NotImplementedError(
                f"backward_mode={config.backward_mode!r} has no forward-mode derivative. Use "
                "reverse mode, linear_response, or backward_mode='unrolled'."
            )
        stopping = Stopping.of(config, layout.precision)
        solution = iterate(f, z, fz, layout.systems, config, stopping, layout.rounding)
        _judge(f, solution, failure_tol(config, layout.precision))
    if torch.is_grad_enabled():
        if autocast_enabled(z.device):
            torch.clear_autocast_cache()  # weights cast under no_grad would get no gradient
        solver = LinearSolver(layout.systems, layout.precision, config, policy, slot)
        solution.z = METHODS[config.backward_mode](f, solution, solver)
        solution.states = [
            phantom_steps(f, state, config.phantom_steps, config.phantom_tau)
            for state in solution.states
        ]
    return problem.result(layout, solution, slot)


def _judge(f: FlatMap, solution: Solution, limit: float) -> None:
    """Mark the systems that are no equilibrium, and find out why."""
    report = solution.report
    failed = (report.system_relative_residuals > limit) & ~report.system_converged
    failed |= report.system_status >= Status.DIVERGED
    if not failed.any():
        return
    remedies = FORWARD_REMEDIES
    once, again = f(solution.z).nan_to_num(), f(solution.z).nan_to_num()
    if (once - again).norm() > 0.1 * limit * once.norm():
        remedies = remedies | dict.fromkeys((Status.MAX_ITER, Status.STALLED), RANDOM_TRANSITION)
    report.system_failed = failed
    report.message = describe("forward", report, limit, remedies)
