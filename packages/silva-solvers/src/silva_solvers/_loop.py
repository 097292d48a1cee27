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
    ledger = _Ledger(systems, config)
    progress = Progress(stopping, systems.count, z.device)

    for iteration in range(stopping.budget + 1):
        difference = fz - z
        # The iterate of a half-precision state is held in float32; judge what f was given.
        measured = difference if rounding is None or fixed_budget else fz - rounding(z)
        residual, size = systems.norm(measured.detach()), systems.norm(fz.detach())
        ledger.add(iteration, _Iterate(z, residual, size), progress)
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
        del fz, difference, measured, proposal  # f can reuse their memory
        if fixed_budget and iteration + 1 == stopping.budget:
            with _only_measuring(z.device):
                fz = f(z)
        else:
            fz = f(z)

    if config.backward_mode == "shine":
        # Slower batch mates would have shown the rule this iterate, so always show it.
        propose(z, fz, difference)
    first, (last, final) = ledger.first, ledger.close(fixed_budget)
    report = SolveReport(
        solver=rule_name(config),
        system_status=stopping.status(
            (final.residual, final.size), (first.residual, first.size), progress.idle
        ),
        system_residuals=final.residual,
        system_relative_residuals=final.residual / (final.size + config.relative_eps),
        system_iterations=progress.iterations,
        system_failed=torch.zeros_like(progress.going),
        trace=torch.stack(ledger.trace[: stopping.budget]) if ledger.trace else None,
    )
    return Solution(final.z, [ledger.kept.get(k, last) for k in config.indexing], report, step)


def _advance(
    z: Tensor, proposal: Tensor, systems: Systems, progress: Progress, trusted: bool
) -> Tensor:
    """Move the systems that are still going, and freeze the others."""
    if not progress.any_done:
        return proposal
    if trusted:  # as exact as `where` and several times faster, if the proposal is finite
        return torch.lerp(z, proposal, systems.expand(progress.going.to(z.dtype)))
    return systems.where(progress.going, proposal, z)


@dataclass
class _Iterate:
    """A state, with each system's norm of ``f(z) - z`` and of ``f(z)``."""

    z: Tensor
    residual: Tensor
    size: Tensor

    def merged(self, chosen: Tensor, other: _Iterate, z: Tensor) -> _Iterate:
        residual = torch.where(chosen, self.residual, other.residual)
        return _Iterate(z, residual, torch.where(chosen, self.size, other.size))


class _Ledger:
    """What the loop remembers of its iterates."""

    def __init__(self, systems: Systems, config: SolverConfig) -> None:
        self._systems, self._config = systems, config
        self.trace: list[Tensor] = []
        self.kept: dict[int, Tensor] = {}

    def add(self, iteration: int, now: _Iterate, progress: Progress) -> None:
        config = self._config
        if iteration == 0:
            self.first = self._last = self._best = now
        self._last = now.merged(progress.going, self._last, now.z) if progress.any_done else now
        if config.return_best:
            better = self._last.residual < self._best.residual
            z = self._systems.where(better, now.z, self._best.z)
            self._best = self._last.merged(better, self._best, z)
        if config.track_residuals:
            self.trace.append(self._last.residual)
        if iteration in config.indexing:
            self.kept[iteration] = now.z

    def close(self, fixed_budget: bool) -> tuple[Tensor, _Iterate]:
        """The last state and the iterate to return. A non-finite system is so in both."""
        systems, last = self._systems, self._last
        broken = ~(last.residual + last.size).isfinite()
        if not fixed_budget and broken.any():  # frozen at its last finite state until now
            last.z = systems.where(~broken, last.z, torch.nan)
        if not self._config.return_best:
            return last.z, last
        return last.z, last.merged(broken, self._best, systems.where(broken, last.z, self._best.z))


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
