"""The settings of a solve."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

import torch

from silva_solvers._budget import UNROLLED_BUDGET, Budget, UnsetBudget
from silva_solvers._checks import check_choice, check_integer, check_number, check_setting_names
from silva_solvers.protocols import StepRule

SOLVERS = ("picard", "anderson", "broyden")
POLICIES = ("raise", "warn", "ignore")
_CHOICES = {
    "stop_mode": ("absolute", "relative"),
    "backward_mode": ("unrolled", "implicit", "phantom", "neumann", "jfb", "shine"),
    "backward_solver": ("gmres", *SOLVERS),
    "backward_stop_mode": ("absolute", "relative"),
    "on_unconverged": POLICIES,
}
_INTEGER_MINIMA = {
    "history": 1,
    "anderson_batch_dims": 0,
    "phantom_steps": 1,
    "neumann_terms": 1,
    "shine_refine_steps": 0,
    "derivative_order": 1,
}
_FRACTIONS = ("alpha", "beta", "phantom_tau")
_NON_NEGATIVE = ("tol", "ridge", "backward_tol")
_POSITIVE = ("relative_eps", "backward_relative_eps")
_BUDGETS = ("max_iter", "backward_max_iter")


@dataclass(frozen=True)
class SolverConfig:
    """How to find a fixed point and how to differentiate it. Frozen, validated, serialisable.

    Args:
        solver: ``"picard"``, ``"anderson"``, ``"broyden"`` or a :class:`StepRule`.
        max_iter: The budget of steps. Unset, it is 50 in unrolled mode. In the other modes it is
            ``4000 / alpha``, and a system that has stopped making progress ends early.
        tol: Tolerance on each system's L2 norm of ``f(z) - z``. A residual at the dtype's
            rounding floor also counts as converged.
        alpha: Damping, in (0, 1].
        history: Secant pairs that Anderson and Broyden remember.
        ridge: Anderson's regulariser, relative to the scale of the residuals.
        beta: Anderson's mixing, in (0, 1]. It multiplies ``alpha``.
        stop_mode: ``"absolute"``, or ``"relative"`` to divide by the norm of ``f(z)``.
        relative_eps: Added to that norm.
        anderson_batch_dims: Leading state dimensions that are separate systems, for any solver.
        return_best: Return each system's iterate of lowest residual.
        indexing: One-based iterations whose states are kept in ``result.states``.
        track_residuals: Keep the residual trace.
        backward_mode: ``"unrolled"`` and ``"implicit"`` are exact; ``"phantom"``, ``"neumann"``,
            ``"jfb"`` and ``"shine"`` are approximations.
        backward_solver: Implicit mode's adjoint solver: ``"gmres"``, ``"picard"``,
            ``"anderson"`` or ``"broyden"``.
        backward_max_iter: The adjoint's budget; unset as for ``max_iter``.
        backward_tol: The adjoint's tolerance.
        backward_stop_mode: ``"relative"`` to the incoming gradient, or ``"absolute"``.
        backward_relative_eps: Added to the norm of the incoming gradient, once that is scaled
            to 1.
        phantom_steps: Differentiable steps of a phantom gradient.
        phantom_tau: Their damping, in (0, 1].
        neumann_terms: Terms of the Neumann series.
        shine_refine_steps: Steps of ``backward_solver`` that refine SHINE's adjoint.
        derivative_order: The highest exact derivative in implicit mode. Going beyond it raises.
        on_unconverged: ``"raise"``, ``"warn"`` or ``"ignore"`` when a solve that assumes an
            equilibrium ends above ``failure_tol``.
        failure_tol: The largest relative residual that passes for an equilibrium. Unset, it is
            1e-3, or eight rounding units in half precision.
        eval_max_iter: The budget that modules use in eval mode, if it is to differ.
    """

    solver: str | StepRule = "picard"
    max_iter: Budget = Budget()  # noqa: RUF009
    tol: float = 1e-6
    alpha: float = 1.0
    history: int = 5
    ridge: float = 1e-4
    beta: float = 1.0
    stop_mode: str = "absolute"
    relative_eps: float = 1e-8
    anderson_batch_dims: int = 0
    return_best: bool = False
    indexing: Sequence[int] = ()
    track_residuals: bool = True
    backward_mode: str = "unrolled"
    backward_solver: str = "gmres"
    backward_max_iter: Budget = Budget()  # noqa: RUF009
    backward_tol: float = 1e-6
    backward_stop_mode: str = "relative"
    backward_relative_eps: float = 1e-8
    phantom_steps: int = 1
    phantom_tau: float = 1.0
    neumann_terms: int = 5
    shine_refine_steps: int = 0
    derivative_order: int = 1
    on_unconverged: str = "raise"
    failure_tol: float | None = None
    eval_max_iter: int | None = None

    def __post_init__(self) -> None:
        self._check_each_field()
        self._check_combinations()

    @property
    def assumes_equilibrium(self) -> bool:
        """Whether the gradient is only meaningful at a fixed point: every mode but unrolled."""
        return self.backward_mode != "unrolled"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed. An unset budget stays unset."""
        check_setting_names(changes, _FIELDS)
        return dataclasses.replace(self, **changes)

    def with_unrolled_budget(self, steps: int) -> Self:
        """Return a copy whose unset ``max_iter`` is ``steps`` in unrolled mode.

        It stays large in the other modes, and a ``max_iter`` that was set is left alone.
        """
        steps = check_integer("unrolled_budget", steps, 1)
        if not isinstance(self.max_iter, UnsetBudget):
            return self
        return self.replace(max_iter=UnsetBudget(steps, steps))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-ready values, with ``None`` for an unset budget."""
        if not isinstance(self.solver, str):
            raise TypeError(
                f"The step rule {type(self.solver).__name__} cannot be written as JSON. Save "
                "config.replace(solver='picard').to_dict() and pass the rule again on loading."
            )
        settings = {name: getattr(self, name) for name in _FIELDS}
        settings |= {name: None for name in _BUDGETS if isinstance(settings[name], UnsetBudget)}
        settings["indexing"] = list(self.indexing)
        if isinstance(self.max_iter, UnsetBudget) and self.max_iter.unrolled != UNROLLED_BUDGET:
            settings["unrolled_budget"] = self.max_iter.unrolled
        return settings

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Build a config from :meth:`to_dict`'s output, or from any part of it."""
        fields = dict(settings)
        steps = check_integer("unrolled_budget", fields.pop("unrolled_budget", UNROLLED_BUDGET), 1)
        check_setting_names(fields, _FIELDS)
        if fields.get("max_iter") is None:
            fields["max_iter"] = UnsetBudget(steps, steps)
        return cls(**fields)

    def _check_each_field(self) -> None:
        def store(name: str, value: object) -> None:  # plain Python values, ready for JSON
            object.__setattr__(self, name, value)

        if isinstance(self.solver, type):
            raise ValueError(f"solver must be an instance: write {self.solver.__name__}().")
        if isinstance(self.solver, str):
            check_choice("solver", self.solver, SOLVERS)
        elif not callable(getattr(self.solver, "start", None)):
            raise ValueError(
                f"solver must be one of {SOLVERS} or a StepRule, which has a method "
                f"start(systems, config); got {self.solver!r}."
            )
        for name, choices in _CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, minimum in _INTEGER_MINIMA.items():
            store(name, check_integer(name, getattr(self, name), minimum))
        for name in _FRACTIONS:
            store(name, check_number(name, getattr(self, name), positive=True, maximum=1))
        for name in _NON_NEGATIVE + _POSITIVE:
            store(name, check_number(name, getattr(self, name), positive=name in _POSITIVE))
        for name in ("return_best", "track_residuals"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False; got {getattr(self, name)!r}.")
        if self.failure_tol is not None:
            store("failure_tol", check_number("failure_tol", self.failure_tol, positive=True))
        if self.eval_max_iter is not None:
            store("eval_max_iter", check_integer("eval_max_iter", self.eval_max_iter, 1))
        if not isinstance(self.indexing, Iterable):
            raise ValueError(f"indexing must be a sequence of iterations; got {self.indexing!r}.")
        store("indexing", tuple(check_integer("indexing", k, 1) for k in self.indexing))

    def _check_combinations(self) -> None:
        if self.indexing and max(self.indexing) > self.max_iter:
            raise ValueError(
                f"indexing asks for iteration {max(self.indexing)}, beyond "
                f"max_iter={self.max_iter}. Raise max_iter or drop that index."
            )
        if self.backward_mode == "shine" and self.solver != "broyden":
            raise ValueError(
                "backward_mode='shine' reuses Broyden's inverse estimate, so it needs "
                f"solver='broyden'; got solver={self.solver!r}."
            )
        if self.derivative_order > 1 and self.backward_mode not in ("implicit", "unrolled"):
            raise ValueError(
                f"derivative_order={self.derivative_order} needs backward_mode='implicit' or "
                f"'unrolled'; {self.backward_mode!r} only approximates the first derivative."
            )


# torch.load's default, weights_only=True, must accept checkpoints that hold settings.
torch.serialization.add_safe_globals([SolverConfig, UnsetBudget])

_FIELDS = tuple(field.name for field in dataclasses.fields(SolverConfig))


class SolverOptions(TypedDict, total=False):
    """Every :class:`SolverConfig` field but ``alpha``, for ``**options: Unpack[SolverOptions]``."""

    solver: str | StepRule
    max_iter: int | None
    tol: float
    history: int
    ridge: float
    beta: float
    stop_mode: str
    relative_eps: float
    anderson_batch_dims: int
    return_best: bool
    indexing: Sequence[int]
    track_residuals: bool
    backward_mode: str
    backward_solver: str
    backward_max_iter: int | None
    backward_tol: float
    backward_stop_mode: str
    backward_relative_eps: float
    phantom_steps: int
    phantom_tau: float
    neumann_terms: int
    shine_refine_steps: int
    derivative_order: int
    on_unconverged: str
    failure_tol: float | None
    eval_max_iter: int | None
