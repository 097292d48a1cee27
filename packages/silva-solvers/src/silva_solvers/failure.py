"""Saying why a solve failed, and what to do about it."""

from __future__ import annotations

import warnings

from silva_solvers.result import SolveReport, Status


class ConvergenceError(RuntimeError):
    """A solve that assumes an equilibrium did not find one.

    Attributes:
        report: The failed solve's outcome, system by system.
    """

    def __init__(self, message: str, report: SolveReport | None = None) -> None:
        super().__init__(message)
        self.report = report


class ConvergenceWarning(RuntimeWarning):
    """Issued in place of :class:`ConvergenceError` when ``on_unconverged="warn"``."""


_CONTRACT = "make the transition contractive (smaller weights, spectral normalisation)"
FORWARD_REMEDIES = {
    Status.MAX_ITER: "The budget ran out: raise max_iter or leave it unset, try "
    f"solver='anderson' or a smaller alpha, or {_CONTRACT}.",
    Status.STALLED: "The residual stopped shrinking: try a smaller alpha or solver='anderson', "
    f"or {_CONTRACT}. Setting max_iter makes the solve use all of that budget.",
    Status.DIVERGED: "The state kept growing, so there may be no fixed point: try a smaller "
    f"alpha or solver='anderson', or {_CONTRACT}. If it is only slow, raise max_iter.",
    Status.NON_FINITE: "The state became non-finite: check the inputs and weights for NaN and "
    f"infinity; if they are finite, try a smaller alpha or solver='picard', or {_CONTRACT}.",
}
_SINGULAR = (
    "I - J may be singular at this state: try another backward_solver, raise backward_max_iter, "
    f"or {_CONTRACT}."
)
ADJOINT_REMEDIES = {
    Status.MAX_ITER: "The budget ran out: raise backward_max_iter or leave it unset, or try "
    "another backward_solver.",
    Status.STALLED: f"The residual stopped shrinking. {_SINGULAR}",
    Status.DIVERGED: f"The adjoint kept growing. {_SINGULAR}",
    Status.NON_FINITE: "The adjoint became non-finite: the transition's derivative may be "
    f"infinite, or {_SINGULAR}",
}
RANDOM_TRANSITION = (
    "The transition is not deterministic (two calls on one state differ), so it has no fixed "
    "point: replace nn.Dropout with SILVAVariationalDropout, or use backward_mode='unrolled'."
)
_SYSTEMS_SHOWN = 8


def describe(what: str, report: SolveReport, limit: float, remedies: dict[Status, str]) -> str:
    """The message for a report's failed systems."""
    failed = report.system_failed
    ids = failed.nonzero().flatten().tolist()
    shown = ", ".join(map(str, ids[:_SYSTEMS_SHOWN]))
    if len(ids) > _SYSTEMS_SHOWN:
        shown += f" and {len(ids) - _SYSTEMS_SHOWN} more"
    statuses = sorted(set(report.system_status[failed].tolist()), reverse=True)
    advice = " ".join(dict.fromkeys(remedies[Status(status)] for status in statuses))
    return (
        f"The {what} solve ({report.solver}) did not converge in "
        f"system{'s' if len(ids) > 1 else ''} {shown} (of {failed.numel()}): residual "
        f"{float(report.system_residuals[failed].max()):.3g}, relative residual "
        f"{float(report.system_relative_residuals[failed].max()):.3g} (failure_tol={limit:.3g}) "
        f"after {int(report.system_iterations[failed].max())} iterations. {advice} "
        "To carry on regardless, set on_unconverged='warn'."
    )


def enforce(report: SolveReport, policy: str) -> None:
    if report.message is None or policy == "ignore":
        return
    if policy == "raise":
        raise ConvergenceError(report.message, report)
    warnings.warn(report.message, ConvergenceWarning, stacklevel=2)
