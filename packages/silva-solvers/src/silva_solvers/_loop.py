"""The solver loop: budget, per-system stopping, non-finite systems, best iterate and trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from silva_solvers._precision import without_autocast
from silva_solvers._stopping import Progress, Stopping
from silva_solvers.config import SolverConfig
from silva_solvers.protocols import Step
from silva_solvers.result import SolveReport
from silva_solvers.rules import rule_name, start_rule
from silva_solvers.rules._secants import Setting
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
    *,
    fixed_budget: bool = False,
) -> Solution:
    """Iterate from the flat state ``z``, given ``fz = f(z)``.

    With ``fixed_budget`` every system takes every step, differentiably, and nothing is read from
    the device. Otherwise each system is frozen once it stops, at the price of one read a step.
    """
    precision, budget = stopping.precision, stopping.budget
    step = start_rule(config, Setting(systems, precision, traced=fixed_budget))
    propose = without_autocast(step, z.device)
    rounds = precision.storage != precision.dtype
    trace: list[Tensor] = []
    kept: dict[int, Tensor] = {}
    going = torch.ones(systems.count, dtype=torch.bool, device=z.device)
    idle = ~going
    iterations = torch.full_like(going, budget, dtype=torch.int64)
    remaining = systems.count

    for iteration in range(budget + 1):
        difference = fz - z
        # The iterate of a half-precision state is held in float32; judge what f was given.
        measured = fz - z.to(precision.storage) if rounds else difference
        now = _Iterate(z, systems.norm(measured.detach()), systems.norm(fz.detach()))
        if iteration == 0:
            first = last = best = now
            progress = Progress(stopping, now.residual)
        last = now if remaining == systems.count else now.where(going, last, z)
        if config.return_best:
            better = last.residual < best.residual
            best = last.where(better, best, systems.where(better, z, best.z))
        if iteration == budget:
            break
        if config.track_residuals:
            trace.append(last.residual)

        if not fixed_budget:
            # A comparison with NaN is false, so a non-finite system stops here too.
            still = going & (now.residual > stopping.threshold(now.size, precision.target))
            newly_idle = progress.idle(iteration, now.residual, now.size)
            if newly_idle is not None:
                idle |= newly_idle & still
                still &= ~newly_idle
            if (count := int(still.count_nonzero())) < remaining:
                iterations.masked_fill_(going & ~still, iteration + 1)
                going, remaining = still, count
            if remaining == 0:
                break

        proposal = propose(z, fz, difference)
        if fixed_budget and config.solver != "picard":
            # Extrapolating from rounding noise is harmless to the value but ruins the gradient.
            settled = now.residual <= precision.floor * now.size
            proposal = systems.where(settled, torch.lerp(z, fz, config.alpha), proposal)
        z = proposal if remaining == systems.count else systems.where(going, proposal, z)
        if iteration + 1 in config.indexing:
            kept[iteration + 1] = z
        if fixed_budget and iteration + 1 == budget:
            with _only_measuring(z.device):
                fz = f(z)
        else:
            fz = f(z)

    if config.backward_mode == "shine":
        # Slower batch mates would have shown the rule this iterate, so always show it.
        propose(z, fz, difference)
    broken = ~(last.residual + last.size).isfinite()
    if not fixed_budget and broken.any():
        z = systems.where(~broken, z, torch.nan)
    final = (
        last.where(broken, best, systems.where(broken, z, best.z)) if config.return_best else None
    )
    final = final or _Iterate(z, last.residual, last.size)
    report = SolveReport(
        solver=rule_name(config),
        system_status=stopping.status(
            (final.residual, final.size), (first.residual, first.size), idle
        ),
        system_residuals=final.residual,
        system_relative_residuals=final.residual / (final.size + config.relative_eps),
        system_iterations=iterations,
        trace=torch.stack(trace) if trace else None,
    )
    return Solution(final.z, [kept.get(k, z) for k in config.indexing], report, step)


@dataclass
class _Iterate:
    """A state, with each system's norm of ``f(z) - z`` and of ``f(z)``."""

    z: Tensor
    residual: Tensor
    size: Tensor

    def where(self, chosen: Tensor, other: _Iterate, z: Tensor) -> _Iterate:
        residual = torch.where(chosen, self.residual, other.residual)
        return _Iterate(z, residual, torch.where(chosen, self.size, other.size))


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
