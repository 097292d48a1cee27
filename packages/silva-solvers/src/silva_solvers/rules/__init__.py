"""The built-in step rules, and the one place where a config chooses among them."""

from collections.abc import Callable

import torch
from torch import Tensor

from silva_solvers._precision import Precision
from silva_solvers.config import SolverConfig
from silva_solvers.protocols import Step
from silva_solvers.rules.anderson import Anderson
from silva_solvers.rules.broyden import Broyden
from silva_solvers.systems import Systems


def _picard(systems: Systems, config: SolverConfig, precision: Precision) -> Step:
    def step(z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        return damped(z, fz, config.alpha)

    return step


def damped(z: Tensor, fz: Tensor, alpha: float) -> Tensor:
    return fz if alpha == 1 else torch.lerp(z, fz, alpha)


_RULES: dict[str, Callable[[Systems, SolverConfig, Precision], Step]] = {
    "picard": _picard,
    "anderson": Anderson,
    "broyden": Broyden,
}


def rule_name(config: SolverConfig) -> str:
    return config.solver if isinstance(config.solver, str) else type(config.solver).__name__


def start_rule(config: SolverConfig, systems: Systems, precision: Precision) -> Step:
    if isinstance(config.solver, str):
        return _RULES[config.solver](systems, config, precision)
    step = config.solver.start(systems, config)

    def checked(z: Tensor, fz: Tensor, residual: Tensor) -> Tensor:
        proposal = step(z, fz, residual)
        if not isinstance(proposal, Tensor) or (proposal.shape, proposal.dtype) != (
            z.shape,
            z.dtype,
        ):
            raise ValueError(
                f"The step rule {rule_name(config)} must return a tensor like the flat state it "
                f"is given, of shape {tuple(z.shape)} and dtype {z.dtype}."
            )
        return proposal

    return checked
