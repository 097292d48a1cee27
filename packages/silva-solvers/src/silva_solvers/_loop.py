"""The solver loop: budget, per-system stopping, non-finite systems, best iterate and trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from silva_solvers._ledger import Iterate, Ledger
from silva_solvers._precision import without_autocast
from silva_solvers._state import Layout
from silva_solvers._stopping import Progress, Stopping
from silva_solvers.config import SolverConfig
from silva_solvers.protocols import Step, Unroll
from silva_solvers.result import SolveReport
from silva_solvers.rules import rule_name, start_rule
from silva_solvers.rules._secants import Setting
from silva_solvers.rules.picard import damped
from silva_solvers.systems import Systems

FlatMap = Callable[[Tensor], Tensor]


@dataclass
class Solution:
    z: Tensor
    states: list[Tensor]
    report: SolveReport
    step: Step


def iterate(
    f: FlatMap,
    z: Tensor,
    fz: Tensor,
    systems: Systems,
    config: SolverConfig,
    stopping: Stopping,
    rounding: FlatMap | None = None,
    fixed_budget: bool = False,
) -> Solution:
    """Iterate from the flat state ``z``, given ``fz = f(z)``.

    With ``fixed_budget`` every system takes every step, differentiably, and nothing is read from
    the device. Otherwise each system is frozen once it stops, at the price of one read a step.
    """
    step = start_rule(config, Setting(systems, stopping.precision, traced=fixed_budget))
    propose = without_autocast(step, z.device)
    ledger = Ledger(systems, config, fixed_budget)
    progress = Progress(stopping, systems.count, z.device)

    for iteration in range(stopping.budget + 1):
        difference = fz - z
        # The iterate of a half-precision state is held in float32; judge what f was given.
        measured = difference if rounding is None or fixed_budget else fz - rounding(z)
        residual, size = systems.norm(measured.detach()), systems.norm(fz.detach())
        ledger.add(iteration, Iterate(z, residual, size), progress)
        if iteration == stopping.budget:
            break
        if not fixed_budget and progress.all_done(iteration, residual, size):
            break

        proposal = propose(z, fz, difference)
        if fixed_budget and config.solver != "picard":
            # Extrapolating from rounding noise is harmless to the value but ruins the gradient.
            settled = residual <= stopping.precision.floor * size
            proposal = systems.where(settled, damped(z, fz, config.alpha), proposal)
        if fixed_budget and rounding is not None:
            proposal = rounding(proposal)
        z = _advance(z, proposal, systems, progress, trusted=isinstance(config.solver, str))
        if fixed_budget and iteration + 1 == stopping.budget:
            with _only_measuring(z.device):
                fz = f(z)
        else:
            fz = f(z)

    if config.backward_mode == "shine":
        # Slower batch mates would have shown the rule this iterate, so always show it.
        propose(z, fz, difference)
    last, final = ledger.close()
    report = _report(config, stopping, ledger, final, progress, min(iteration + 1, stopping.budget))
    return Solution(final.z, [ledger.kept.get(k, last) for k in config.indexing], report, step)


def iterate_at_once(
    f: FlatMap,
    unroll: Unroll[Any],
    z0: Any,
    layout: Layout,
    config: SolverConfig,
    stopping: Stopping,
) -> Solution:
    """What :func:`iterate` gives for a fixed budget of Picard steps, when the caller takes them."""
    systems, iterations = layout.systems, itertools.count()
    ledger = Ledger(systems, config, fixed_budget=True)
    progress = Progress(stopping, systems.count, layout.structure.device)

    def record(z: Tensor, fz: Tensor) -> None:
        with torch.no_grad():
            now = Iterate(z, systems.norm(fz - z), systems.norm(fz))
        ledger.add(next(iterations), now, progress)

    def watch(z: Any, fz: Any) -> None:
        record(layout.flatten(z), layout.flatten(fz))

    last = layout.flatten(unroll(z0, stopping.budget, config.alpha, watch), "The output of unroll")
    with _only_measuring(last.device):
        record(last, f(last))
    report = _report(config, stopping, ledger, ledger.close()[1], progress, stopping.budget)
    step = start_rule(config, Setting(systems, stopping.precision, traced=True))
    return Solution(last, [], report, step)


def _report(
    config: SolverConfig,
    stopping: Stopping,
    ledger: Ledger,
    final: Iterate,
    progress: Progress,
    iterations: int,
) -> SolveReport:
    return SolveReport(
        solver=rule_name(config),
        system_status=stopping.status((final.residual, final.size), ledger.start(), progress.idle),
        system_residuals=final.residual,
        system_relative_residuals=final.residual / (final.size + config.relative_eps),
        system_iterations=progress.iterations,
        system_failed=torch.zeros_like(progress.going),
        trace=ledger.trace(iterations),
    )


def _advance(
    z: Tensor, proposal: Tensor, systems: Systems, progress: Progress, trusted: bool
) -> Tensor:
    """Move the systems that are still going, and freeze the others."""
    if not progress.any_done:
        return proposal
    if trusted:  # as exact as `where` and several times faster, if the proposal is finite
        return torch.lerp(z, proposal, systems.expand(progress.going.to(z.dtype)))
    return systems.where(progress.going, proposal, z)


@contextmanager
def _only_measuring(device: torch.device) -> Iterator[None]:
    """Asking for a residual records no gradient and leaves later random numbers as they were."""
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    with torch.no_grad():
        if torch.compiler.is_compiling() or capturing:
            yield
        else:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                yield
