"""The one equilibrium layer, which every preset fills with other parts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_choice, check_positive, warn_unused
from silva_operators.assembly import Parts
from silva_operators.binding import Context, Norm, Operator, in_weight_precision
from silva_operators.branches import build_branch, takes_options, terms_of
from silva_operators.custom import check_stated_bound, declares_graphs_apart
from silva_operators.field import Field, announce
from silva_operators.initialisation import Init, stabilise
from silva_operators.kernels.dispatch import no_autocast
from silva_operators.operators.linear import StimulusEncoder
from silva_operators.output import Activation
from silva_operators.protocols import GlobalBranch, LocalBranch, OneOrMore, SelfBranch
from silva_operators.shortcuts import is_overridden, skippable
from silva_operators.stimulus import checked_state, encode
from silva_operators.structure import Structure
from silva_solvers import EquilibriumModule, SolverConfig, SolverResult

_ROLES = {"self": "self_term", "local": "local", "global": "global_term"}
_FREEZE_AFTER = 20


class SILVALayer(EquilibriumModule):
    r"""The fixed point of stimulus + self + local + global interaction.

    .. math:: z = \Phi\big(S(x) + H(\chi(z)) + L(\chi(z)) + G(\chi(z))\big)

    A branch is an operator's name, a module, a factory from width to module, a list of these to be
    summed, or None. Assigning a branch, overriding ``f`` and hooks all take effect. Under autocast
    the solve runs in the weights' precision.

    Args:
        in_dim: The input's width.
        hidden_dim: The state's width.
        local: :math:`L`.
        global_term: :math:`G`.
        self_term: :math:`H`.
        config: The solver's settings; by default 20 unrolled steps with ``alpha=0.5``.
        activation: The signal map :math:`\chi`; None is the identity.
        output_activation: The first part of :math:`\Phi`; None is the identity.
        normalize: Whether a LayerNorm follows it. A contractive field has none.
        local_kwargs: Arguments for a named or factory-made local term.
        global_kwargs: The same for the global term.
        self_kwargs: The same for the self term.
        stimulus: A module to use as :math:`S` in place of an affine map.
        local_depth: How often :math:`L` is applied, with tied weights and :math:`\chi` between.
        dropout: A module applied last, usually a :class:`SILVAVariationalDropout`.
        contraction: A constant in (0, 1) that provably bounds the field's gain for any weights.
        contraction_norm: Its norm: ``"max"`` (of the rows' lengths) or ``"l2"``. By default the
            one that suits the local term.
        init: ``"stable"`` shrinks named operators and the LayerNorm so that the field converges
            from the start; ``"paper"`` does not.
        freeze_after: In the equilibrium modes, the steps after which discrete neighbourhoods are
            held fixed. A field whose neighbours keep changing has no fixed point.
    """

    attribute_names: ClassVar[dict[str, str]] = {}
    """A preset's own names for ``stimulus``, ``norm`` and the three branches."""
    input_names: ClassVar[tuple[str, ...]] = ("edge_index", "edge_attr", "batch")
    """Which of :meth:`Structure.inputs` this class's ``forward`` and ``f`` take."""
    local: nn.Module | None
    global_term: nn.Module | None
    self_term: nn.Module | None
    norm: nn.Module | None

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int,
        local: OneOrMore[LocalBranch] = "graph",
        global_term: OneOrMore[GlobalBranch] = "mean",
        self_term: OneOrMore[SelfBranch] = None,
        config: SolverConfig | None = None,
        activation: Activation | None = torch.tanh,
        output_activation: Activation | None = torch.tanh,
        normalize: bool = True,
        local_kwargs: Mapping[str, Any] | None = None,
        global_kwargs: Mapping[str, Any] | None = None,
        self_kwargs: Mapping[str, Any] | None = None,
        *,
        stimulus: nn.Module | None = None,
        local_depth: int = 1,
        dropout: nn.Module | None = None,
        contraction: float | None = None,
        contraction_norm: Norm | None = None,
        init: Init = "stable",
        freeze_after: int = _FREEZE_AFTER,
    ) -> None:
        super().__init__(
            SolverConfig(alpha=0.5).with_unrolled_budget(20) if config is None else config
        )
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        check_positive(local_depth=local_depth, freeze_after=freeze_after)
        check_choice("init", init, get_args(Init))
        _check_maps(activation, output_activation, dropout)
        self.in_dim, self.hidden_dim = in_dim, hidden_dim
        self.activation, self.output_activation = activation, output_activation
        self.local_depth, self.freeze_after = local_depth, freeze_after
        self.contraction = contraction

        # A contractive field converges as it is, and shrinking would only waste its gain.
        shrinks = init == "stable" and contraction is None
        initialise: Callable[[nn.Module], None] = stabilise if shrinks else lambda _: None
        norm = nn.LayerNorm(hidden_dim) if normalize and contraction is None else nn.Identity()
        initialise(norm)
        encoder = StimulusEncoder(in_dim, hidden_dim) if stimulus is None else stimulus
        parts: dict[str, nn.Module | None] = {"stimulus": encoder}
        for part, choice, argument, options in (
            ("local", local, "local_kwargs", local_kwargs),
            ("global_term", global_term, "global_kwargs", global_kwargs),
            ("self_term", self_term, "self_kwargs", self_kwargs),
        ):
            if options and not takes_options(choice):
                warn_unused(argument, options, f"unless {part} is an operator's name or a factory")
            parts[part] = build_branch(part, choice, hidden_dim, options, initialise)
        for part, module in (parts | {"norm": norm}).items():
            self.register_module(self.attribute_names.get(part, part), module)
        self.dropout = dropout

        suited = [t.natural_norm for t in terms_of(parts["local"]) if isinstance(t, Operator)]
        self.contraction_norm: Norm = contraction_norm or (suited[0] if suited else "max")
        check_choice("contraction_norm", self.contraction_norm, get_args(Norm))
        self.lipschitz_bound()
        if contraction is None and contraction_norm is not None:
            raise ValueError(
                f"contraction_norm={contraction_norm!r} needs contraction, such as 0.9."
            )
        if local_depth > 1 and parts["local"] is None:
            warn_unused("local_depth", local_depth, "without a local term")
        if freeze_after != _FREEZE_AFTER and not self._parts().is_discrete:
            warn_unused(
                "freeze_after", freeze_after, "unless a term takes neighbours from the state"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        # torch would register the module beside the one that runs.
        if name == "input_injection":
            name = self.attribute_names.get("stimulus", "stimulus")
        elif name in self.attribute_names and not hasattr(type(self), name):
            raise AttributeError(
                f"{type(self).__name__} has no {name}; assign {self.attribute_names[name]}."
            )
        super().__setattr__(name, value)

    @property
    def input_injection(self) -> nn.Module:
        """The stimulus's module, under the name that the presets share."""
        name = self.attribute_names.get("stimulus", "stimulus")
        return cast(nn.Module, super().__getattr__(name))

    def terms(self) -> dict[str, list[nn.Module]]:
        """The modules that are summed into ``"self"``, ``"local"`` and ``"global"``."""
        return {role: terms_of(self._part(part)) for role, part in _ROLES.items()}

    def lipschitz_bound(self) -> float:
        """The field's proven Lipschitz bound in ``contraction_norm``; infinite if there is none.

        Raises:
            ValueError: If there is a ``contraction``, but a part for which it cannot be proven.
        """
        if self.contraction is None:
            return math.inf
        for term in self._parts().all_terms:
            check_stated_bound(term)
        return self.contraction

    def bind(self, x: Tensor, structure: Structure, z0: Tensor | None = None) -> Field:
        """Do everything that does not depend on the state, and return the field to be solved."""
        stimulus = in_weight_precision(encode(self._part("stimulus"), x, structure), self)
        start = torch.zeros_like(stimulus) if z0 is None else checked_state("z0", z0, stimulus)
        context = Context(structure, stimulus, in_weight_precision(x, self))
        with no_autocast(stimulus):
            return self._parts().field(context, start, self.active_config)

    def solve(
        self, x: Tensor, structure: Structure, z0: Tensor | None, return_result: bool
    ) -> Tensor | SolverResult[Tensor]:
        """What ``forward`` does once it has the structure, which a network shares among layers."""
        field = self.field_to_solve(x, structure, z0)
        return field.solve() if return_result else field.equilibrium()

    def field_to_solve(self, x: Tensor, structure: Structure, z0: Tensor | None = None) -> Field:
        """:meth:`bind`, with an overridden ``f`` honoured and neighbourhoods frozen if need be."""
        field = self.bind(x, structure, z0)
        if is_overridden(self, "f"):
            step = self.step_through_f(in_weight_precision(x, self), structure)
            field = replace(field, override=step, separable=bool(declares_graphs_apart(self)))
        elif field.config.assumes_equilibrium and (parts := self._parts()).is_discrete:
            with no_autocast(field.start):
                field = parts.frozen(field, self.freeze_after)
        announce(self, field)
        return field

    def step_through_f(self, x: Tensor, structure: Structure) -> Callable[[Tensor], Tensor]:
        """The step of a layer whose ``f`` is overridden."""
        inputs = self.inputs_from(structure)
        return lambda z: self.f(z, x, **inputs)

    def inputs_from(self, structure: Structure) -> dict[str, Any]:
        """The structure as keyword arguments of this class's ``forward`` and ``f``."""
        inputs = structure.inputs()
        return {name: inputs[name] for name in self.input_names if inputs[name] is not None}

    def step_once(self, z: Tensor, x: Tensor, structure: Structure) -> Tensor:
        """What ``f`` does once it has the structure."""
        field = self.bind(x, structure)
        with no_autocast(field.start):
            return field.step(checked_state("z", z, field.stimulus))

    @skippable
    def f(
        self,
        z: Tensor,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """One undamped step from the state ``z``."""
        return self.step_once(z, x, Structure(x, edge_index, edge_attr, batch))

    def branches(
        self,
        z: Tensor,
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Each branch's contribution at the state ``z``; see :meth:`Field.branches`."""
        field = self.bind(x, Structure(x, edge_index, edge_attr, batch))
        return field.branches(checked_state("z", z, field.stimulus))

    @overload
    def forward(
        self,
        x: Tensor,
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
        x: Tensor,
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
        x: Tensor,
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
        x: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        z0: Tensor | None = None,
        return_result: bool = False,
        *,
        num_graphs: int | None = None,
    ) -> Tensor | SolverResult[Tensor]:
        """Solve for the (nodes, hidden_dim) state.

        Args:
            x: (nodes, in_dim).
            edge_index: (2, edges), sources in row 0.
            edge_attr: (edges, features).
            batch: (nodes,) each row's graph.
            z0: Where to start; zero by default.
            return_result: Return the solver's report, whose ``z`` is the state.
            num_graphs: Counts trailing empty graphs.
        """
        return self.solve(
            x, Structure(x, edge_index, edge_attr, batch, num_graphs), z0, return_result
        )

    if TYPE_CHECKING:
        __call__ = forward

    def _part(self, name: str) -> Any:
        return getattr(self, self.attribute_names.get(name, name))

    def _parts(self) -> Parts:
        """The parts as they are now, since any of them may have been assigned or hooked."""
        if self.contraction is not None and is_overridden(self, "f"):
            raise ValueError(
                f"{type(self).__name__} overrides f, so no bound can be proven. Use "
                "contraction=None, or add the change as a branch with lipschitz_bound(norm)."
            )
        norm = self._part("norm")
        parts = Parts(
            self.terms(),
            self.activation,
            self.output_activation,
            nn.Identity() if norm is None else norm,
            self.dropout,
            self.local_depth,
            self.contraction,
            self.contraction_norm,
            bool(declares_graphs_apart(self)),
        )
        parts.check_contraction()
        return parts


def _check_maps(activation: object, output_activation: object, dropout: object) -> None:
    for name, value in (("activation", activation), ("output_activation", output_activation)):
        if value is not None and (isinstance(value, type) or not callable(value)):
            raise TypeError(
                f"{name}={value!r} is invalid; use a function such as torch.tanh, a module such as "
                "nn.Tanh(), or None."
            )
    if getattr(activation, "inplace", False):
        raise ValueError(f"activation={activation} would overwrite the state; use inplace=False.")
    if dropout is not None and not isinstance(dropout, nn.Module):
        raise TypeError(f"dropout must be a module; use SILVAVariationalDropout({dropout!r}).")
