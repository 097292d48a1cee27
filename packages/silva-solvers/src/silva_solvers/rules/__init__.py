"""The built-in step rules, and the one place where a config chooses among them."""

from collections.abc import Callable

from torch import Tensor

from silva_solvers.config import SolverConfig
from silva_solvers.protocols import Step
from silva_solvers.rules._secants import Setting
from silva_solvers.rules.anderson import Anderson
from silva_solvers.rules.broyden import Broyden
from silva_solvers.rules.picard import Picard

_RULES: dict[str, Callable[[Setting, SolverConfig], Step]] = {
    "picard": Picard,
    "anderson": Anderson,
    "broyden": Broyden,
}


def rule_name(config: SolverConfig) -> str:
    return config.solver if isinstance(config.solver, str) else type(config.solver).__name__


def start_rule(config: SolverConfig, setting: Setting) -> Step:
    if isinstance(config.solver, str):
        return _RULES[config.solver](setting, config)
    step = config.solver.start(setting.systems, config)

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
