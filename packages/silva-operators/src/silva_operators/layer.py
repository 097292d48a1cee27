"""The one equilibrium layer, which every preset fills with other parts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args, overload

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_choice, check_positive
from silva_operators.binding import Context, Norm, Operator, in_weight_precision
from silva_operators.branches import bind_term, build_branch, repeated, terms_of
from silva_operators.contractive_field import check_contraction, contractive_signal
from silva_operators.custom import keeps_graphs_apart
from silva_operators.field import Field, announce
from silva_operators.initialisation import Init, stabilise
from silva_operators.kernels.dispatch import is_autocast, no_autocast
from silva_operators.operators.linear import StimulusEncoder
from silva_operators.output import Activation, bind_output, fastest
from silva_operators.protocols import GlobalBranch, LocalBranch, OneOrMore, SelfBranch
from silva_operators.shortcuts import is_overridden, skippable
from silva_operators.structure import Structure
from silva_solvers import EquilibriumModule, SolverConfig, SolverResult

_ROLES = {"self": "self_term", "local": "local", "global": "global_term"}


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
    """A preset's own names for ``stimulus``, ``self_term``, ``local``, ``global_term``, ``norm``."""
    input_names: ClassVar[tuple[str, ...]] = ("edge_index", "edge_attr", "batch")
    """Which of :meth:`Structure.inputs` this class's ``forward`` and ``f`` take."""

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
        freeze_after: int = 20,
    ) -> None:
        super().__init__(
            SolverConfig(alpha=0.5).with_unrolled_budget(20) if config is None else config
        )
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim)
        check_positive(local_depth=local_depth, freeze_after=freeze_after)
        check_choice("init", init, get_args(Init))
        self.in_dim, self.hidden_dim = in_dim, hidden_dim
        self.activation, self.output_activation = activation, output_activation
        self.local_depth, self.freeze_after = local_depth, freeze_after
        self.contraction = contraction

        # A contractive field converges as it is, and shrinking would only waste its gain.
        shrinks = init == "stable" and contraction is None
        initialise: Callable[[nn.Module], None] = stabilise if shrinks else lambda _: None
        norm = nn.LayerNorm(hidden_dim) if normalize and contraction is None else nn.Identity()
        initialise(norm)
        parts = {
            "stimulus": StimulusEncoder(in_dim, hidden_dim) if stimulus is None else stimulus,
            "local": build_branch("local", local, hidden_dim, local_kwargs, initialise),
            "global_term": build_branch(
                "global_term", global_term, hidden_dim, global_kwargs, initialise
            ),
            "self_term": build_branch("self_term", self_term, hidden_dim, self_kwargs, initialise),
            "norm": norm,
        }
        for part, module in parts.items():
            self.register_module(self.attribute_names.get(part, part), module)
        self.dropout = dropout

        suited = [t.natural_norm for t in terms_of(parts["local"]) if isinstance(t, Operator)]
        self.contraction_norm: Norm = contraction_norm or (suited[0] if suited else "max")
        check_choice("contraction_norm", self.contraction_norm, get_args(Norm))
        if contraction is not None:
            self._check_contraction(contraction)
        elif contraction_norm is not None:
            raise ValueError(
                f"contraction_norm={contraction_norm!r} needs contraction, such as 0.9."
            )

    def lipschitz_bound(self) -> float:
        """The field's proven Lipschitz bound in ``contraction_norm``; infinite if there is none."""
        return math.inf if self.contraction is None else self.contraction

    def bind(self, x: Tensor, structure: Structure, z0: Tensor | None = None) -> Field:
        """Do everything that does not depend on the state, and return the field to be solved."""
        stimulus = self._stimulus(x, structure)
        start = (
            torch.zeros_like(stimulus) if z0 is None else self._checked_state("z0", z0, stimulus)
        )
        context = Context(structure, stimulus, in_weight_precision(x, self))
        with no_autocast(stimulus):
            return self._field(context, start)

    @overload
    def solve(
        self, x: Tensor, structure: Structure, z0: Tensor | None, return_result: Literal[False]
    ) -> Tensor: ...
    @overload
    def solve(
        self, x: Tensor, structure: Structure, z0: Tensor | None, return_result: bool
    ) -> Tensor | SolverResult[Tensor]: ...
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
            inputs, f = self.inputs_from(structure), self.f
            field = replace(field, override=lambda z: f(z, x, **inputs), separable=self._declares())
        elif field.config.assumes_equilibrium and self.contraction is None and self._is_discrete():
            with no_autocast(field.start):
                field = self._frozen(field)
        announce(self, field)
        return field

    def inputs_from(self, structure: Structure) -> dict[str, Any]:
        """The structure as keyword arguments of this class's ``forward`` and ``f``."""
        inputs = structure.inputs()
        return {name: inputs[name] for name in self.input_names}

    def step_once(self, z: Tensor, x: Tensor, structure: Structure) -> Tensor:
        """What ``f`` does once it has the structure."""
        field = self.bind(x, structure)
        with no_autocast(field.start):
            return field.step(self._checked_state("z", z, field.stimulus))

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
        return field.branches(self._checked_state("z", z, field.stimulus))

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

    def _terms(self) -> list[nn.Module]:
        return [term for part in _ROLES.values() for term in terms_of(self._part(part))]

    def _declares(self) -> bool:
        return bool(getattr(self, "keeps_graphs_apart", False))

    def _is_discrete(self) -> bool:
        return any(isinstance(term, Operator) and term.discrete for term in self._terms())

    def _check_contraction(self, contraction: float) -> None:
        if is_overridden(self, "f"):
            raise ValueError(
                f"{type(self).__name__} overrides f, so no bound can be proven. Use "
                "contraction=None, or add the change as a branch with lipschitz_bound(norm)."
            )
        maps = [self.activation, self.output_activation, self._part("norm")]
        check_contraction(contraction, self._terms(), maps, self.dropout)

    def _field(self, context: Context, start: Tensor) -> Field:
        signal = activation = fastest(self.activation)
        if self.contraction is not None:
            self._check_contraction(self.contraction)
            context = replace(context, anchor=signal(context.like), norm=self.contraction_norm)
        terms = {
            role: [bind_term(term, context) for term in terms_of(self._part(part))]
            for role, part in _ROLES.items()
        }
        if self.local_depth > 1 and terms["local"]:
            terms["local"] = [repeated(terms["local"], self.local_depth, activation, context)]
        norm = self._part("norm")
        output = block = bind_output(
            self.output_activation, nn.Identity() if norm is None else norm, context
        )
        if (dropout := self.dropout) is not None:
            output = lambda per_row, per_graph: dropout(block(per_row, per_graph))  # noqa: E731
        mixers = self._terms() if norm is None else [*self._terms(), norm]
        separable = self._declares() or all(keeps_graphs_apart(part) for part in mixers)
        if self.contraction is not None:
            signal = contractive_signal(
                signal, self.contraction, terms, dropout, separable, context
            )
        config = self.active_config
        return Field(context, signal, terms, output, config, start, separable, self.contraction)

    def _frozen(self, field: Field) -> Field:
        with torch.no_grad():
            z = field.start.detach()
            for _ in range(self.freeze_after):
                z = torch.lerp(z, field.step(z), max(field.config.alpha, 0.5))
            frozen = field.signal(z)
        return self._field(replace(field.context, frozen=frozen), z)

    def _stimulus(self, x: Tensor, structure: Structure) -> Tensor:
        encoder = self._part("stimulus")
        if isinstance(encoder, nn.Linear | StimulusEncoder):
            if x.dim() < 2 or x.shape[-1] != encoder.in_features:
                raise ValueError(
                    f"x has shape {tuple(x.shape)}, but in_dim={encoder.in_features}; pass "
                    f"(rows, {encoder.in_features}) or build the model with the width of x."
                )
            dtype = next(iter(encoder.parameters())).dtype
            if x.dtype != dtype and not (is_autocast(x) and x.is_floating_point()):
                raise TypeError(f"x is {x.dtype} but the weights are {dtype}; use x.to({dtype}).")
        stimulus: Tensor = encoder(x)
        if stimulus.shape[0] != structure.num_nodes:
            raise ValueError(
                f"The stimulus has shape {tuple(stimulus.shape)}, but must have one row for each "
                f"of the {structure.num_nodes} rows of x."
            )
        return in_weight_precision(stimulus, self)

    def _checked_state(self, name: str, z: Tensor, stimulus: Tensor) -> Tensor:
        if z.shape != stimulus.shape:
            raise ValueError(
                f"{name} has shape {tuple(z.shape)}, but the state is {tuple(stimulus.shape)}: one "
                "row per row of x, and hidden_dim columns."
            )
        return z.to(stimulus.dtype)
