"""The paper's layer over one sample's hidden channels."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, overload

import torch
from torch import Tensor, nn

from silva_operators import Field, Init, SILVALayer, Structure, quadratic_interaction_energy
from silva_operators.toolkit import check_positive, no_autocast, skippable
from silva_presets_vision.channels import (
    UNROLLED_BUDGET,
    AttentionMode,
    GraphMode,
    channel_terms,
    shrinks,
    spread_stimulus,
)
from silva_solvers import SolverConfig, SolverResult

DEFAULT_ALPHA = 0.25


def as_vectors(x: Tensor) -> Tensor:
    """One row per sample."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor of samples, not {type(x).__name__}; convert it.")
    if x.dim() < 2:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but must be (samples, features) or (samples, channels, "
            "height, width); pass a single sample as x[None]."
        )
    return x.flatten(1)


class SILVAVisionVectorLayer(SILVALayer):
    r"""The fixed point of a field whose entities are one sample's hidden channels.

    .. math:: z = W_{stim} x + L(\tanh z) + G(\tanh z)

    Each sample is solved on its own.

    Args:
        in_dim: The number of values in a sample.
        hidden_dim: The state's width.
        attention_mode: :math:`G`: channel attention (``"simple"``, ``"multi-head"``), a learned
            matrix (``"static"``) or ``"none"``.
        graph_mode: :math:`L`: :class:`DynamicChannelLocal` (``"GAT"``, ``"GNN"``, ``"knn"``) or
            ``"none"``.
        k_neighbors: Each channel's neighbours.
        num_heads: Heads of the multi-head attention.
        config: The solver's settings; by default 20 unrolled steps with ``alpha=0.25``.
        contraction: Makes the field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
    """

    attribute_names: ClassVar[dict[str, str]] = {"stimulus": "input_injection"}
    input_names = ()
    input_injection: nn.Module

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int = 64,
        *,
        attention_mode: AttentionMode = "simple",
        graph_mode: GraphMode = "GAT",
        k_neighbors: int = 4,
        num_heads: int = 4,
        config: SolverConfig | None = None,
        contraction: float | None = None,
        init: Init = "stable",
    ) -> None:
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        stimulus, shrink = nn.Linear(in_dim, hidden_dim), shrinks(init, contraction)
        local, global_term = channel_terms(
            hidden_dim, graph_mode, attention_mode, k_neighbors, num_heads, shrink
        )
        if shrink:
            spread_stimulus(stimulus, attention_mode)
        default = SolverConfig(alpha=DEFAULT_ALPHA).with_unrolled_budget(UNROLLED_BUDGET)
        super().__init__(
            in_dim,
            hidden_dim,
            local=local,
            global_term=global_term,
            config=default if config is None else config,
            output_activation=None,
            normalize=False,
            stimulus=stimulus,
            contraction=contraction,
            init=init,
        )

    @overload  # type: ignore[override]
    def f(self, z: Tensor, x: Tensor, return_energy: Literal[False] = False) -> Tensor: ...
    @overload
    def f(self, z: Tensor, x: Tensor, return_energy: Literal[True]) -> tuple[Tensor, Tensor]: ...
    @skippable
    def f(
        self, z: Tensor, x: Tensor, return_energy: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """One undamped step from the state ``z``, and if asked for, the energy at ``z``."""
        x = as_vectors(x)
        structure = Structure.of_samples(x)
        step = self.step_once(z, x, structure)
        return (step, _energy(self.bind(x, structure), z)) if return_energy else step

    def branches(self, z: Tensor, x: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """Each branch's contribution at the state ``z``; see :meth:`Field.branches`."""
        x = as_vectors(x)
        return super().branches(z, x, batch=Structure.of_samples(x).batch)

    @overload  # type: ignore[override]
    def forward(
        self,
        x: Tensor,
        z0: Tensor | None = None,
        return_result: Literal[False] = False,
        return_energy_trace: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def forward(
        self, x: Tensor, z0: Tensor | None = None, *, return_result: Literal[True]
    ) -> SolverResult[Tensor]: ...
    @overload
    def forward(
        self, x: Tensor, z0: Tensor | None = None, *, return_energy_trace: Literal[True]
    ) -> tuple[Tensor, list[float]]: ...
    @overload
    def forward(
        self,
        x: Tensor,
        z0: Tensor | None = None,
        *,
        return_result: Literal[True],
        return_energy_trace: Literal[True],
    ) -> tuple[SolverResult[Tensor], list[float]]: ...
    @overload
    def forward(
        self,
        x: Tensor,
        z0: Tensor | None = None,
        return_result: bool = False,
        return_energy_trace: Literal[False] = False,
    ) -> Tensor | SolverResult[Tensor]: ...
    @overload
    def forward(
        self,
        x: Tensor,
        z0: Tensor | None = None,
        return_result: bool = False,
        return_energy_trace: bool = False,
    ) -> Tensor | SolverResult[Tensor] | tuple[Tensor | SolverResult[Tensor], list[float]]: ...
    @skippable
    def forward(
        self,
        x: Tensor,
        z0: Tensor | None = None,
        return_result: bool = False,
        return_energy_trace: bool = False,
    ) -> Tensor | SolverResult[Tensor] | tuple[Tensor | SolverResult[Tensor], list[float]]:
        r"""Solve for the (samples, hidden_dim) state.

        Args:
            x: (samples, in_dim), or images of that many values.
            z0: Where to start; zero by default.
            return_result: Return the solver's report in place of the state.
            return_energy_trace: Return a pair whose second part has one number per evaluation of
                the field: the mean energy of :math:`\tanh z` against :math:`G(\tanh z)`.
        """
        x = as_vectors(x)
        structure = Structure.of_samples(x)
        if not return_energy_trace:
            return self.solve(x, structure, z0, return_result)
        field = self.field_to_solve(x, structure, z0)
        energies: list[float] = []

        def step(z: Tensor) -> Tensor:
            with torch.no_grad():
                energies.append(float(_energy(field, z)))
            return field.step(z)

        traced = replace(field, override=step)
        solved = traced.solve() if return_result else traced.equilibrium()
        return solved, energies.copy()

    if TYPE_CHECKING:
        __call__ = forward  # type: ignore[assignment]


def _energy(field: Field, z: Tensor) -> Tensor:
    with no_autocast(z):
        z = z.to(field.stimulus.dtype)
        interaction = field.branches(z).get("global", torch.zeros_like(z))
        return quadratic_interaction_energy(torch.tanh(z), interaction)
