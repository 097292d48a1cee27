"""From a layer's modules to the field that it solves."""

import warnings
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from silva_operators.binding import Bound, Context, Norm, Operator
from silva_operators.branches import bind_term, chained, summed
from silva_operators.contractive_field import check_contraction, contractive_signal
from silva_operators.custom import keeps_graphs_apart
from silva_operators.field import Field
from silva_operators.operators.top_k import TopKGlobalAttention, TopKLocal
from silva_operators.output import Activation, WithDropout, bind_output, fastest
from silva_operators.shortcuts import can_skip, has_hooks
from silva_solvers import SolverConfig


@dataclass(frozen=True)
class Parts:
    """What a layer consists of at this moment; the fields are :class:`SILVALayer`'s arguments."""

    terms: dict[str, list[nn.Module]]
    activation: Activation | None
    output_activation: Activation | None
    norm: nn.Module
    dropout: nn.Module | None
    local_depth: int
    contraction: float | None
    contraction_norm: Norm
    declared_apart: bool
    """Whether the layer itself vouches that its parts keep graphs apart."""

    @property
    def all_terms(self) -> list[nn.Module]:
        return [term for terms in self.terms.values() for term in terms]

    @property
    def is_discrete(self) -> bool:
        """Whether a term takes neighbours from the state; a contractive field's never do."""
        chooses = any(isinstance(term, Operator) and term.discrete for term in self.all_terms)
        return chooses and self.contraction is None

    def check_contraction(self) -> None:
        if self.contraction is None:
            return
        maps = [self.activation, self.output_activation, self.norm]
        for part in (*self.all_terms, *maps):
            if isinstance(part, nn.Module) and _has_lost_bound(part):
                raise ValueError(
                    f"{type(part).__name__} cannot be part of a contractive field with a hook or "
                    "an overridden forward, which could change its gain. Remove that, or use "
                    "contraction=None. To watch it, hook the layer or use record_fields."
                )
        check_contraction(self.contraction, self.all_terms, maps, self.dropout)

    def field(self, context: Context, start: Tensor, config: SolverConfig) -> Field:
        """Bind every part."""
        norm, shape = self.norm, tuple(context.like.shape)
        if isinstance(norm, nn.LayerNorm) and shape[-1] != norm.normalized_shape[-1]:
            raise ValueError(
                f"The stimulus has shape {shape}, but the LayerNorm has width "
                f"{norm.normalized_shape[-1]}; make them agree, or use normalize=False."
            )
        signal = fastest(self.activation)
        if self.contraction is not None:
            context = replace(context, anchor=signal(context.like), norm=self.contraction_norm)
        terms = {role: self._bind(role, context) for role in self.terms}
        if self.local_depth > 1 and terms["local"]:
            terms["local"] = [self._deepened(terms["local"], context)]
        output = bind_output(self.output_activation, self.norm, context)
        if (dropout := self.dropout) is not None:
            output = WithDropout(output, dropout)
        separable = self.declared_apart or self._keeps_graphs_apart()
        if self.contraction is not None:
            signal = contractive_signal(
                signal, self.contraction, terms, dropout, separable, context
            )
        if config.anderson_batch_dims and self._links_rows(terms, context):
            config = _without_batch_dims(config)
        return Field(context, signal, terms, output, config, start, separable, self.contraction)

    def frozen(self, field: Field, steps: int) -> Field:
        """The field with the neighbourhoods that it has after some steps, starting from there."""
        with torch.no_grad():
            z = field.start.detach()
            for _ in range(steps):
                z = torch.lerp(z, field.step(z), max(field.config.alpha, 0.5))
            signal = field.signal(z)
        return self.field(replace(field.context, frozen=signal), z, field.config)

    def _bind(self, role: str, context: Context) -> list[Bound]:
        return [bind_term(term, context) for term in self.terms[role]]

    def _deepened(self, local: list[Bound], context: Context) -> Bound:
        between, levels = fastest(self.activation), [summed(local, context)]
        while len(levels) < self.local_depth:
            if context.frozen is None:
                levels.append(levels[0])
                continue
            # Each application chooses neighbours from the signal that reaches it.
            with torch.no_grad():
                context = replace(context, frozen=between(levels[-1].step(context.frozen)))
            levels.append(summed(self._bind("local", context), context))
        return chained(levels, between)

    def _keeps_graphs_apart(self) -> bool:
        maps = (self.activation, self.output_activation, self.norm, self.dropout)
        modules = [*self.all_terms, *(part for part in maps if isinstance(part, nn.Module))]
        return all(keeps_graphs_apart(module) for module in modules)

    def _links_rows(self, terms: dict[str, list[Bound]], context: Context) -> bool:
        structure = context.structure
        if structure.num_graphs >= structure.num_nodes:
            return False
        return (
            (bool(terms["local"]) and structure.edge_index.shape[1] > 0)
            or any(term.per_graph for role in terms.values() for term in role)
            or any(isinstance(term, TopKLocal | TopKGlobalAttention) for term in self.all_terms)
        )


def _has_lost_bound(part: nn.Module) -> bool:
    if hasattr(part, "lipschitz_bound"):
        return False
    return not can_skip(part) if isinstance(part, Operator) else has_hooks(part)


def _without_batch_dims(config: SolverConfig) -> SolverConfig:
    if torch.compiler.is_compiling():
        raise ValueError("This layer's terms link rows; remove anderson_batch_dims to compile it.")
    warnings.warn(
        f"anderson_batch_dims={config.anderson_batch_dims} would solve each row on its own, but "
        "this layer's terms link rows, so it solves graph by graph. Remove the setting.",
        stacklevel=2,
    )
    return config.replace(anderson_batch_dims=0)
