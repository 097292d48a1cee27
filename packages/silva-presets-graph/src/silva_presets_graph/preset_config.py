"""The graph preset's settings as plain data."""

import inspect
from dataclasses import dataclass, fields
from typing import Any, get_args

from silva_operators.toolkit import check_choice, check_positive
from silva_presets_graph.preset_layer import UNROLLED_BUDGET, AttentionMode, GraphMode
from silva_presets_graph.preset_network import DEFAULT_ALPHAS, SILVAGraphPresetNetwork
from silva_solvers import SolverConfig, SolverOptions

_SOLVER_FIELDS = {field.name for field in fields(SolverConfig)}
_SIZES = ("hidden_dim", "num_heads", "k_neighbors", "local_depth")
_PRESET_SHAPE = (*_SIZES, "attention_mode", "graph_mode")
_PRESET_SOLVER = (
    *("max_iter", "solver"),
    *("backward_mode", "backward_solver", "backward_max_iter", "backward_tol"),
)


@dataclass(frozen=True)
class SILVAGraphPresetConfig:
    """One graph layer's settings.

    An unset ``max_iter`` reads 15, and ``backward_max_iter`` 50, in unrolled mode; in the other
    modes both are large enough to converge.
    """

    hidden_dim: int = 64
    attention_mode: AttentionMode = "simple"
    graph_mode: GraphMode = "GAT"
    num_heads: int = 4
    k_neighbors: int = 16
    local_depth: int = 1
    alpha: float = 0.5
    max_iter: int | None = None
    solver: str = "picard"
    tol: float = 1e-6
    backward_mode: str = "unrolled"
    backward_solver: str = "gmres"
    backward_max_iter: int | None = None
    backward_tol: float = 1e-6
    backward_stop_mode: str = "relative"
    backward_relative_eps: float = 1e-8

    def __post_init__(self) -> None:
        check_choice("attention_mode", self.attention_mode, get_args(AttentionMode))
        check_choice("graph_mode", self.graph_mode, get_args(GraphMode))
        check_positive(**{name: getattr(self, name) for name in _SIZES})
        resolved = self.solver_config()
        for budget in ("max_iter", "backward_max_iter"):
            object.__setattr__(self, budget, getattr(resolved, budget))

    def solver_config(self) -> SolverConfig:
        """The solver's part of these settings."""
        settings = {name: value for name, value in vars(self).items() if name in _SOLVER_FIELDS}
        return SolverConfig(**settings).with_unrolled_budget(UNROLLED_BUDGET)


def silva_graph_preset(**overrides: Any) -> dict[str, Any]:
    """The network's defaults as a JSON-ready dict, with any of its arguments overridden.

    Use it as ``SILVAGraphPresetNetwork(in_dim=..., out_dim=..., **preset)``.
    """
    known = {*inspect.signature(SILVAGraphPresetNetwork).parameters, *SolverOptions.__annotations__}
    for name in overrides:
        check_choice("argument", name, sorted(known - {"solver_options"}))
    layer_fields = {field.name for field in fields(SILVAGraphPresetConfig)} - {"hidden_dim"}
    layer = SILVAGraphPresetConfig(**{k: v for k, v in overrides.items() if k in layer_fields})
    preset = {name: getattr(layer, name) for name in _PRESET_SHAPE}
    # Beside solver_configs, spelt-out defaults would count as contradictions.
    if overrides.get("solver_configs") is None:
        preset |= {name: getattr(layer, name) for name in _PRESET_SOLVER}
        preset |= zip(("layer1_alpha", "layer2_alpha"), DEFAULT_ALPHAS, strict=True)
    return preset | overrides
