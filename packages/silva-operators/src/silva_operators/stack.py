"""The one stack of layers, and how a network's arguments become its layers' settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.kernels.tail import tanh
from silva_operators.layer import SILVALayer
from silva_operators.shortcuts import can_skip, has_global_hooks, is_overridden
from silva_operators.structure import Structure
from silva_solvers import SolverConfig, SolverResult


class SILVANetworkOutput(NamedTuple):
    """What a network returns with ``return_state`` or ``return_results``."""

    output: Tensor
    """The head's output."""
    state: Tensor
    """The last layer's state."""
    solver_results: list[SolverResult[Tensor]] | None = None
    """Each layer's report, with ``return_results``."""


class StackOutput(NamedTuple):
    """Every layer's state and, if they were asked for, their reports."""

    states: list[Tensor]
    results: list[SolverResult[Tensor]] | None

    def finish(self, output: Tensor, return_state: bool) -> Tensor | SILVANetworkOutput:
        """What a network's ``forward`` returns, given its head's output."""
        if return_state or self.results is not None:
            return SILVANetworkOutput(output, self.states[-1], self.results)
        return output


class SILVAStack(nn.ModuleList):
    """Equilibrium layers in sequence, sharing one :class:`Structure`."""

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return [layer.hidden_dim for layer in self]

    def forward(
        self,
        x: Tensor,
        structure: Structure | Sequence[Structure],
        link: Callable[[int, Tensor], Tensor] | None = lambda _, z: tanh(z),
        return_results: bool = False,
    ) -> StackOutput:
        """Solve each layer in turn.

        Args:
            x: The first layer's input.
            structure: One for all layers, or one each.
            link: From a layer's index and state to the next layer's input; by default tanh, and
                None passes the state on.
            return_results: Keep each layer's report.
        """
        states: list[Tensor] = []
        results: list[SolverResult[Tensor]] = []
        for index, layer in enumerate(self):
            if states:
                x = states[-1] if link is None else link(index - 1, states[-1])
            own = structure if isinstance(structure, Structure) else structure[index]
            solved = _run(layer, x, own, return_results)
            if not isinstance(solved, Tensor):
                results.append(solved)
                solved = solved.z
            states.append(solved)
        return StackOutput(states, results if return_results else None)

    if TYPE_CHECKING:
        __call__ = forward

        def __iter__(self) -> Iterator[SILVALayer]: ...
        @overload
        def __getitem__(self, idx: slice) -> Self: ...
        @overload
        def __getitem__(self, idx: int) -> SILVALayer: ...
        def __getitem__(self, idx: int | slice) -> Self | SILVALayer: ...


def _run(
    layer: nn.Module, x: Tensor, structure: Structure, return_result: bool
) -> Tensor | SolverResult[Tensor]:
    own_forward = isinstance(layer, SILVALayer) and is_overridden(layer, "forward")
    needs_call = has_global_hooks() or layer._compiled_call_impl is not None
    if isinstance(layer, SILVALayer) and can_skip(layer) and not needs_call:
        return layer.solve(x, structure, None, return_result)
    # Wrappers for compiling or checkpointing pass attributes through.
    inputs_from = getattr(layer, "inputs_from", None)
    if inputs_from is None:
        raise TypeError(f"A stack holds SILVALayers, not {type(layer).__name__}; subclass one.")
    inputs = inputs_from(structure)
    if "batch" in inputs and not own_forward:
        inputs["num_graphs"] = structure.num_graphs
    if return_result:
        inputs["return_result"] = True
    solved: Tensor | SolverResult[Tensor] = layer(x, **inputs)
    return solved


def plan_layers(
    hidden_dim: int | Sequence[int],
    alphas: Sequence[float | None] | None,
    solver_configs: SolverConfig | Sequence[SolverConfig] | None,
    options: Mapping[str, Any],
    *,
    default_alphas: Sequence[float],
    unrolled_budget: int,
) -> list[tuple[int, SolverConfig]]:
    """Turn a network's arguments into each layer's width and solver settings.

    Args:
        hidden_dim: One width, or one per layer.
        alphas: The damping values that the user gave, one per layer; None where they gave none.
        solver_configs: One for all layers, or one each.
        options: The :class:`SolverOptions` that the user gave.
        default_alphas: The preset's damping values.
        unrolled_budget: The preset's steps in unrolled mode.

    Raises:
        ValueError: If the lists differ in length, or ``solver_configs`` contradicts an argument.
    """
    if "alpha" in options:
        raise TypeError("A network has a damping value per layer; set those instead of alpha.")
    listed = solver_configs if isinstance(solver_configs, Sequence) else None
    if alphas is None:
        alphas = [None] * len(default_alphas if listed is None else listed)
    if not isinstance(alphas, Sequence) or not alphas:
        raise ValueError(
            f"A network needs a list with one damping value per layer, not {alphas!r}."
        )
    if listed is not None and len(listed) != len(alphas):
        raise ValueError(
            f"There are {len(listed)} solver_configs for {len(alphas)} layers; give one per layer."
        )
    configs = []
    for index, alpha in enumerate(alphas):
        given = {**options} if alpha is None else {**options, "alpha": alpha}
        config = solver_configs if listed is None else listed[index]
        if config is None:
            default = SolverConfig(alpha=default_alphas[index] if alpha is None else alpha)
            config = default.with_unrolled_budget(unrolled_budget).replace(**given)
        configs.append(_agreeing(config, given, index))

    widths = list(hidden_dim) if isinstance(hidden_dim, Sequence) else [hidden_dim] * len(configs)
    if len(widths) != len(configs):
        raise ValueError(
            f"hidden_dim={widths} does not fit the damping values {[c.alpha for c in configs]}; "
            "give one width, or one per damping value."
        )
    for width in widths:
        check_positive(hidden_dim=width)
    return list(zip(widths, configs, strict=True))


def _agreeing(config: object, given: Mapping[str, Any], index: int) -> SolverConfig:
    if not isinstance(config, SolverConfig):
        raise TypeError(f"solver_configs must hold SolverConfigs, not {type(config).__name__}.")
    wanted = config.replace(**given)
    for name, value in given.items():
        if value is not None and getattr(wanted, name) != getattr(config, name):
            raise ValueError(
                f"{name}={value!r} contradicts the SolverConfig of layer {index}, which has "
                f"{name}={getattr(config, name)!r}; set it in one place."
            )
    return config
