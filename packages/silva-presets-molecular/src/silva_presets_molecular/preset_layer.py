"""The paper's molecular layer."""

from typing import TYPE_CHECKING, ClassVar, Literal, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators import Init, SILVALayer, Structure, quadratic_interaction_energy
from silva_operators.toolkit import (
    StepDropout,
    check_choice,
    check_positive,
    check_probability,
    no_autocast,
    skippable,
    stabilise,
)
from silva_presets_molecular.spectral import MoleculeMean, SpectralLinear
from silva_solvers import SILVAVariationalDropout, SolverConfig, SolverResult

DropoutMode = Literal["independent", "variational", "disabled"]
UNROLLED_BUDGET = 20
_DROPOUTS = {"independent": StepDropout, "variational": SILVAVariationalDropout}


class SILVAMolecularLayer(SILVALayer):
    r"""The fixed point of the paper's molecular field.

    .. math::
        z = \mathrm{Dropout}(\mathrm{LayerNorm}(\mathrm{ReLU}(W_{stim} x + L(z, e) + W_g \bar z)))

    :math:`L` is attention over the bonds, whose features are :math:`e`, and :math:`\bar z` is the
    molecule's mean state.

    Args:
        hidden_dim: The width of the input, the bond features and the state.
        num_heads: Heads of the attention, each of that width.
        dropout: The rate, in [0, 1).
        dropout_mode: ``"independent"`` draws a mask each step, ``"variational"`` one per solve, and
            ``"disabled"`` none. Unset, it is independent in unrolled mode without ``contraction``,
            and variational otherwise.
        spectral_norm: Divide :math:`W_{stim}` and :math:`W_g` by their spectral norms.
        config: The solver's settings; by default 20 unrolled steps with ``alpha=0.5``.
        edge_messages: Whether bonds send messages. With False, the paper's operator, they only
            weigh neighbours, and benzene cannot be told from cyclohexane.
        contraction: Makes the field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
    """

    attribute_names: ClassVar[dict[str, str]] = {"stimulus": "W_stim", "global_term": "global_attr"}
    W_stim: nn.Module
    global_attr: nn.Module

    def __init__(
        self,
        hidden_dim: int,
        *,
        num_heads: int = 4,
        dropout: float = 0.1,
        dropout_mode: DropoutMode | None = None,
        spectral_norm: bool = True,
        config: SolverConfig | None = None,
        edge_messages: bool = True,
        contraction: float | None = None,
        init: Init = "stable",
    ) -> None:
        check_positive(hidden_dim=hidden_dim, num_heads=num_heads)
        check_probability("dropout", dropout)
        if dropout_mode is not None:
            check_choice("dropout_mode", dropout_mode, get_args(DropoutMode))
        default = SolverConfig(alpha=0.5).with_unrolled_budget(UNROLLED_BUDGET)
        mean_field = MoleculeMean(hidden_dim, spectral_norm)
        if init == "stable" and contraction is None:
            stabilise(mean_field)
        super().__init__(
            hidden_dim,
            hidden_dim,
            local="gat",
            global_term=mean_field,
            config=default if config is None else config,
            activation=None,
            output_activation=torch.relu,
            local_kwargs={
                "heads": num_heads,
                "edge_dim": hidden_dim,
                "concat": False,
                "edge_messages": edge_messages,
            },
            stimulus=(SpectralLinear if spectral_norm else nn.Linear)(hidden_dim, hidden_dim),
            contraction=contraction,
            init=init,
        )
        self._dropout_rate, self._asked_mode = dropout, dropout_mode
        self._use_dropout(self._mode_for(self.config))

    def __setattr__(self, name: str, value: Tensor | nn.Module | SolverConfig) -> None:
        # New settings, assigned or loaded, may ask for an equilibrium, which fresh masks prevent.
        is_new_config = name == "config" and isinstance(value, SolverConfig)
        if is_new_config and hasattr(self, "dropout_mode"):
            mode = self._mode_for(value)  # type: ignore[arg-type]
            if mode != self.dropout_mode:
                self._use_dropout(mode)
        super().__setattr__(name, value)

    @overload
    def f(
        self,
        z: Tensor,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_energy: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def f(
        self,
        z: Tensor,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        return_energy: Literal[True],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def f(
        self,
        z: Tensor,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_energy: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]: ...
    @skippable
    def f(
        self,
        z: Tensor,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        return_energy: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """One undamped step; ``return_energy`` adds the energy of ``z`` against :math:`L + G`."""
        structure = Structure(x_input, edge_index, edge_attr, batch)
        stepped = self.step_once(z, x_input, structure)
        if not return_energy:
            return stepped
        field, z = self.bind(x_input, structure), z.to(stepped.dtype)
        with no_autocast(z):
            terms = [term for role, term in field.branches(z).items() if role != "stimulus"]
        return stepped, quadratic_interaction_energy(z, sum(terms, torch.zeros_like(z)))

    @overload
    def forward(
        self,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: Literal[False] = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        *,
        return_result: Literal[True],
        num_graphs: int | None = None,
    ) -> SolverResult[Tensor]: ...
    @overload
    def forward(
        self,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SolverResult[Tensor]: ...
    @skippable
    def forward(
        self,
        x_input: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SolverResult[Tensor]:
        """Solve for the (atoms, hidden_dim) state.

        Args:
            x_input: (atoms, hidden_dim).
            edge_index: (2, edges), sources in row 0; a bond is two edges.
            edge_attr: (edges, hidden_dim).
            batch: (atoms,) each atom's molecule.
            z0: Where to start; zero by default.
            return_result: Return the solver's report, whose ``z`` is the state.
            num_graphs: Counts trailing empty molecules.
        """
        structure = Structure(x_input, edge_index, edge_attr, batch, num_graphs)
        return self.solve(x_input, structure, z0, return_result)

    if TYPE_CHECKING:
        __call__ = forward  # type: ignore[assignment]

    def _mode_for(self, config: SolverConfig) -> DropoutMode:
        needs_one_mask = config.assumes_equilibrium or self.contraction is not None
        if self._asked_mode == "independent" and self._dropout_rate and needs_one_mask:
            cause = f"backward_mode={config.backward_mode!r}"
            if self.contraction is not None:
                cause = f"contraction={self.contraction}"
            raise ValueError(
                f"dropout_mode='independent' changes the field at every step, but {cause} needs a "
                "fixed point. Use dropout_mode='variational' or 'disabled'."
            )
        return self._asked_mode or ("variational" if needs_one_mask else "independent")

    def _use_dropout(self, mode: DropoutMode) -> None:
        self.dropout_mode = mode
        is_on = self._dropout_rate > 0 and mode != "disabled"
        self.dropout = _DROPOUTS[mode](self._dropout_rate).train(self.training) if is_on else None
