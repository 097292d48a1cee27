"""Fixed-point solvers and gradients for PyTorch that are right, or say why not."""

from silva_solvers.config import SolverConfig, SolverOptions
from silva_solvers.diagnostics import linear_response, spectral_radius
from silva_solvers.dropout import SILVAVariationalDropout
from silva_solvers.failure import ConvergenceError, ConvergenceWarning
from silva_solvers.layer import DEQLayer, EquilibriumModule
from silva_solvers.protocols import Step, StepRule, Transition, Unroll
from silva_solvers.recording import record_solves
from silva_solvers.regularisers import correction_loss, jacobian_penalty
from silva_solvers.result import SolveReport, SolverResult, Status
from silva_solvers.solve import fixed_point, solve_equilibrium
from silva_solvers.systems import Systems

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "DEQLayer",
    "EquilibriumModule",
    "SILVAVariationalDropout",
    "SolveReport",
    "SolverConfig",
    "SolverOptions",
    "SolverResult",
    "Status",
    "Step",
    "StepRule",
    "Systems",
    "Transition",
    "Unroll",
    "correction_loss",
    "fixed_point",
    "jacobian_penalty",
    "linear_response",
    "record_solves",
    "solve_equilibrium",
    "spectral_radius",
]
