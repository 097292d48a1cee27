"""An equilibrium point assembled from the user's own modules."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from silva_operators import (
    ChannelSelfAttentionGlobal,
    DynamicChannelLocal,
    Field,
    GlobalBranch,
    Init,
    LocalBranch,
    MultiHeadChannelAttentionGlobal,
    SelfBranch,
    SelfInteraction,
    SILVALayer,
    StaticChannelGlobal,
    Structure,
)
from silva_operators.toolkit import (
    Activation,
    OneOrMore,
    check_positive,
    keeps_graphs_apart,
    terms_of,
    wanted_inputs,
)
from silva_presets_vision.aliases import Aliased, alias
from silva_presets_vision.feature_maps import FeatureMapTerm
from silva_solvers import SolverConfig

_ROW_OPERATORS = (
    ChannelSelfAttentionGlobal,
    DynamicChannelLocal,
    FeatureMapTerm,
    MultiHeadChannelAttentionGlobal,
    SelfInteraction,
    StaticChannelGlobal,
)


class SILVACortexLayer(Aliased, SILVALayer):
    r"""A :class:`SILVALayer` with no default terms, and a network inside its field.

    .. math:: z = \Phi\big(u + B(\chi(z)) + H(\chi(z)) + L(\chi(z)) + G(\chi(z))\big)

    The state has the shape of :math:`u`, so an encoder may make it a stack of feature maps. If
    every term is known to act on each row alone, each row is solved on its own.

    Args:
        input_dim: The input's width; needed without ``input_encoder``.
        state_dim: The state's width; needed without ``input_encoder``, for the LayerNorm, and for
            terms given by name or factory.
        input_encoder: Makes :math:`u` from the input; by default a Linear.
        state_network: :math:`B`: a module, or a list that is applied in order.
        self_terms: :math:`H`: a module, or a list that is summed.
        local_terms: :math:`L`, likewise.
        global_terms: :math:`G`, likewise.
        config: The solver's settings; by default 20 unrolled steps with ``alpha=0.5``.
        activation: The signal map :math:`\chi`; None is the identity.
        output_activation: The first part of :math:`\Phi`; None is the identity.
        normalize: Whether a LayerNorm follows it.
        contraction: Makes the field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``. The weights of modules that you pass are left alone.
    """

    attribute_names: ClassVar[dict[str, str]] = {
        "stimulus": "input_encoder",
        "self_term": "self_terms",
        "local": "local_terms",
        "global_term": "global_terms",
        "norm": "normalizer",
    }
    input_encoder: nn.Module
    input_injection = alias("input_encoder", "The other presets' name for ``input_encoder``.")
    local = alias("local_terms", "Their name for ``local_terms``.")
    global_term = alias("global_terms", "Their name for ``global_terms``.")
    self_term = alias("self_terms", "Their name for ``self_terms``.")
    norm = alias("normalizer", "Their name for ``normalizer``.")

    def __init__(
        self,
        input_dim: int | None = None,
        state_dim: int | None = None,
        *,
        input_encoder: nn.Module | None = None,
        state_network: nn.Module | list[nn.Module] | tuple[nn.Module, ...] | None = None,
        self_terms: OneOrMore[SelfBranch] = None,
        local_terms: OneOrMore[LocalBranch] = None,
        global_terms: OneOrMore[GlobalBranch] = None,
        config: SolverConfig | None = None,
        activation: Activation | None = torch.tanh,
        output_activation: Activation | None = torch.tanh,
        normalize: bool = True,
        contraction: float | None = None,
        init: Init = "stable",
    ) -> None:
        sizes = {"input_dim": input_dim, "state_dim": state_dim}
        check_positive(**{name: size for name, size in sizes.items() if size is not None})
        if input_encoder is None:
            if input_dim is None or state_dim is None:
                raise ValueError(
                    f"input_dim={input_dim} and state_dim={state_dim} cannot make the input's "
                    "Linear; give both, or an input_encoder."
                )
            input_encoder = nn.Linear(input_dim, state_dim)
        own, local, shared = _listed(self_terms), _listed(local_terms), _listed(global_terms)
        if state_dim is None:
            _check_needs_no_width(normalize and contraction is None, [*own, *local, *shared])
        super().__init__(
            input_dim or 1,
            state_dim or 1,
            local=local,
            global_term=shared,
            self_term=own,
            config=config,
            activation=activation,
            output_activation=output_activation,
            normalize=normalize,
            stimulus=input_encoder,
            contraction=contraction,
            init=init,
        )
        self.input_dim = self.in_dim = input_dim  # type: ignore[assignment]
        self.state_dim = self.hidden_dim = state_dim  # type: ignore[assignment]
        self.state_network = _chained(_listed(state_network))
        self.lipschitz_bound()

    def terms(self) -> dict[str, list[nn.Module]]:
        """:meth:`SILVALayer.terms`, with the state network among the self terms."""
        terms = super().terms()
        return terms | {"self": [*terms_of(self._modules.get("state_network")), *terms["self"]]}

    def bind(self, x: Tensor, structure: Structure, z0: Tensor | None = None) -> Field:
        """:meth:`SILVALayer.bind`, with independent rows as separate systems."""
        if structure.batch is None and self._acts_on_each_row():
            structure = Structure.of_samples(x)
        return super().bind(x, structure, z0)

    def _acts_on_each_row(self) -> bool:
        parts = [self.norm, *(term for role in self.terms().values() for term in role)]
        return all(_is_row_wise(part) for part in parts)


def _is_row_wise(module: nn.Module | None) -> bool:
    if module is None:
        return True
    # A module that declares itself, or any other operator, may link the rows of one graph.
    return keeps_graphs_apart(module) and all(
        isinstance(part, _ROW_OPERATORS) or type(part).__module__.startswith("torch.nn.")
        for part in module.modules()
    )


def _listed(terms: object) -> list[Any]:
    several = isinstance(terms, list | tuple) or type(terms) is nn.ModuleList
    items: Iterable[Any] = terms if several else [terms]  # type: ignore[assignment]
    return [item for item in items if item is not None]


def _check_needs_no_width(has_norm: bool, terms: list[Any]) -> None:
    if has_norm:
        raise ValueError(
            "The LayerNorm needs the state's width; give state_dim or normalize=False."
        )
    for term in terms:
        if not isinstance(term, nn.Module):
            raise ValueError(f"The term {term!r} needs the state's width; give state_dim.")


def _chained(modules: list[Any]) -> nn.Module | None:
    for module in modules:
        if not isinstance(module, nn.Module):
            raise TypeError(f"state_network must hold nn.Modules, not {type(module).__name__}.")
        if (inputs := wanted_inputs(module)) and len(modules) > 1:
            raise TypeError(
                f"{type(module).__name__} takes {inputs[0][0]}, which a list in state_network "
                "would not pass on; wrap the list in one module whose forward does."
            )
    return nn.Sequential(*modules) if len(modules) > 1 else nn.ModuleList(modules) or None
