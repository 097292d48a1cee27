"""Modules that solve for an equilibrium."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from silva_solvers.config import SolverConfig
from silva_solvers.protocols import State
from silva_solvers.result import SolverResult
from silva_solvers.rules import rule_name
from silva_solvers.solve import fixed_point, solve_equilibrium

_KEY = "solver_config"
# Tools that load or average checkpoints in place expect every entry to keep its shape.
_SAVED_BYTES = 1024


class EquilibriumModule(nn.Module):
    """A module that owns solver settings and saves them with its weights.

    ``state_dict()`` holds the settings as JSON in a ``uint8`` tensor named ``solver_config``.
    ``load_state_dict`` restores them, and warns if that changes any. A state dict without the
    entry leaves the settings alone, and a user's step rule is never replaced.

    Args:
        config: The settings; by default ``SolverConfig()``.
    """

    def __init__(self, config: SolverConfig | None = None) -> None:
        super().__init__()
        self.config = SolverConfig() if config is None else config

    @property
    def config(self) -> SolverConfig:
        """The solver settings. Assign a new :class:`SolverConfig` to change them."""
        return self._config

    @config.setter
    def config(self, config: SolverConfig) -> None:
        if not isinstance(config, SolverConfig):
            raise TypeError(f"config must be a SolverConfig; got {type(config).__name__}.")
        self._config = self._eval_config = config
        if (budget := config.eval_max_iter) is not None:
            indexing = [min(index, budget) for index in config.indexing]
            self._eval_config = config.replace(max_iter=budget, indexing=indexing)

    @property
    def active_config(self) -> SolverConfig:
        """The settings to solve with now: in eval mode, ``eval_max_iter`` is the budget."""
        return self._config if self.training else self._eval_config

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        text = json.dumps(_settings(self.config)).encode().ljust(_SAVED_BYTES)
        destination[prefix + _KEY] = torch.tensor(list(text), dtype=torch.uint8, device="cpu")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        saved = state_dict.pop(prefix + _KEY, None)  # load_state_dict works on a copy
        if saved is not None and not saved.is_meta:
            self._restore(saved, prefix + _KEY)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _restore(self, saved: Tensor, key: str) -> None:
        try:
            # Casting or averaging whole checkpoints turns the bytes into floats.
            settings = dict(json.loads(bytes(round(byte) for byte in saved.tolist())))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"The entry {key!r} does not hold solver settings. Delete it from the state dict "
                "to load the weights alone."
            ) from error
        rule = settings.pop("step_rule", None)
        if not isinstance(self.config.solver, str):
            settings["solver"] = self.config.solver
        elif rule is not None:
            settings["solver"] = self.config.solver
            warnings.warn(
                f"{key} was saved with the step rule {rule}, which a state dict cannot hold; "
                f"keeping solver={self.config.solver!r}. Set the rule in config before loading.",
                stacklevel=2,
            )
        config = SolverConfig.from_dict(settings)
        old, new = _settings(self.config), _settings(config)
        changes = [
            f"{name} from {old.get(name)!r} to {new.get(name)!r}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        if changes:
            warnings.warn(
                f"Loading {key} changed {', '.join(changes)}. To use other settings, assign "
                "config after loading.",
                stacklevel=2,
            )
        self.config = config


def _settings(config: SolverConfig) -> dict[str, Any]:
    if isinstance(config.solver, str):
        return config.to_dict()
    return config.replace(solver="picard").to_dict() | {"step_rule": rule_name(config)}


class DEQLayer(EquilibriumModule):
    """A layer whose output solves ``z = transition(z, *args, **kwargs)``.

    A weight under ``torch.nn.utils.parametrize``, such as a spectrally normalised one, is
    computed once per solve, so the transition stays the same map from step to step.

    Args:
        transition: A module, whose parameters become the layer's, or any callable.
        config: The solver settings.
    """

    def __init__(self, transition: Callable[..., Any], config: SolverConfig | None = None) -> None:
        super().__init__(config)
        if not callable(transition):
            raise TypeError(f"transition must be callable; got {type(transition).__name__}.")
        self.transition = transition

    @overload
    def forward(
        self, z0: State, *args: Any, return_result: Literal[False] = False, **kwargs: Any
    ) -> State: ...
    @overload
    def forward(
        self, z0: State, *args: Any, return_result: Literal[True], **kwargs: Any
    ) -> SolverResult[State]: ...
    @overload
    def forward(
        self, z0: State, *args: Any, return_result: bool, **kwargs: Any
    ) -> State | SolverResult[State]: ...
    def forward(self, z0: Any, *args: Any, return_result: bool = False, **kwargs: Any) -> Any:
        """Solve from ``z0``, which may be an earlier solution.

        Args:
            z0: The first state, a tensor or a pytree of tensors.
            *args: Passed to the transition after the state.
            return_result: Return the :class:`SolverResult` in place of the state.
            **kwargs: Passed to the transition, ``batch`` included. To solve each graph of a
                ragged batch on its own, call :func:`fixed_point` with ``batch``.
        """

        def f(z: Any) -> Any:
            return self.transition(z, *args, **kwargs)

        solve = solve_equilibrium if return_result else fixed_point
        owners = [module for module in self.modules() if parametrize.is_parametrized(module)]
        if not owners:
            return solve(f, z0, self.active_config)
        with parametrize.cached():
            # Fill the cache now: an equilibrium is searched for under no_grad.
            for owner in owners:
                for name in cast(nn.ModuleDict, owner.parametrizations):
                    getattr(owner, name)
            return solve(f, z0, self.active_config)

    if TYPE_CHECKING:
        __call__ = forward
