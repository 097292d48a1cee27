"""The two front doors: a solve with its report, and a solve for the state alone."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from silva_solvers._modes import Problem, solve_at_equilibrium, solve_unrolled, unrolled_state
from silva_solvers._scope import open_scope
from silva_solvers.config import SolverConfig
from silva_solvers.failure import enforce
from silva_solvers.protocols import State, Transition, Unroll
from silva_solvers.recording import Recorder, recorders_for
from silva_solvers.result import SolverResult

_DEFAULT = SolverConfig()


def solve_equilibrium(
    f: Transition[State],
    z0: State,
    config: SolverConfig | None = None,
    *,
    batch: Tensor | State | None = None,
    num_systems: int | None = None,
    lipschitz: float | None = None,
    unroll: Unroll[State] | None = None,
) -> SolverResult[State]:
    r"""Solve :math:`z = f(z)` and report how each system fared.

    Whatever ``f`` uses gets its gradient, by the method that ``config.backward_mode`` names. With
    neither ``batch`` nor ``config.anderson_batch_dims``, the state is one coupled system.

    Args:
        f: The transition. It must keep separate systems apart, and leave its argument unchanged.
        z0: The first state: a floating-point tensor or a pytree of them.
        config: The settings; by default 50 unrolled Picard steps.
        batch: Each row's system, shape ``(rows,)``, in any order. If the tensors of a pytree have
            different rows (nodes and edges, say), a matching pytree of such tensors.
        num_systems: How many systems there are. It shows trailing empty ones, and saves reading
            ``batch`` from the device.
        lipschitz: A Lipschitz constant of ``f`` in [0, 1), in the L2 norm or one that L2 bounds
            (the max norm, say). The result then bounds each system's error in that norm.
        unroll: Takes the whole budget of an unrolled Picard solve in one call, so that it never
            stops early. Other solves, and those with ``return_best`` or ``indexing``, ignore it.

    Raises:
        ConvergenceError: If the mode assumes an equilibrium and none was found.
    """
    problem = _problem(f, z0, config, batch, num_systems, lipschitz, unroll)
    return _solve(problem, recorders_for(problem.scope))


def fixed_point(
    f: Transition[State],
    z0: State,
    config: SolverConfig | None = None,
    *,
    batch: Tensor | State | None = None,
    num_systems: int | None = None,
    lipschitz: float | None = None,
    unroll: Unroll[State] | None = None,
) -> State:
    """Return the state that :func:`solve_equilibrium` would, without paying for its report.

    A fixed-budget Picard solve then costs one call of ``f`` and one ``torch.lerp`` per step. The
    arguments are the same; ``lipschitz`` reaches the result that :func:`record_solves` keeps.
    """
    problem = _problem(f, z0, config, batch, num_systems, lipschitz, unroll)
    recorders = recorders_for(problem.scope)
    reported = recorders or problem.config.assumes_equilibrium
    z: State = _solve(problem, recorders).z if reported else unrolled_state(problem)
    return z


def _problem(
    f: Any,
    z0: Any,
    config: SolverConfig | None,
    batch: Any,
    num_systems: int | None,
    lipschitz: float | None,
    unroll: Unroll[Any] | None,
) -> Problem:
    if config is not None and not isinstance(config, SolverConfig):
        raise TypeError(f"config must be a SolverConfig or None; got {type(config).__name__}.")
    if lipschitz is not None and not 0 <= lipschitz < 1:
        raise ValueError(f"lipschitz must be in [0, 1) to bound the error; got {lipschitz!r}.")
    config = _DEFAULT if config is None else config
    return Problem(f, z0, config, batch, num_systems, lipschitz, open_scope(), unroll)


def _solve(problem: Problem, recorders: list[Recorder]) -> SolverResult[Any]:
    policy = problem.config.on_unconverged
    for recorder in recorders:
        policy = recorder.on_unconverged or policy
    if not problem.config.assumes_equilibrium:
        result = solve_unrolled(problem)
    elif torch.compiler.is_compiling():
        result = torch.compiler.disable(solve_at_equilibrium)(problem, policy)  # type: ignore[no-untyped-call]
    else:
        result = solve_at_equilibrium(problem, policy)
    for recorder in recorders:
        recorder.add(result)
    enforce(result, policy)
    return result
