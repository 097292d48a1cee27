"""Turns a name, module, factory or list into a layer's branch, and binds that branch."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from silva_operators.arguments import check_choice
from silva_operators.binding import Bound, Context, Operator
from silva_operators.custom import bind_module, wanted_inputs
from silva_operators.operators.channel_attention import (
    ChannelSelfAttentionGlobal,
    MultiHeadChannelAttentionGlobal,
)
from silva_operators.operators.channel_neighbours import DynamicChannelLocal
from silva_operators.operators.graph_attention import GraphAttentionLocal
from silva_operators.operators.graph_local import GraphLocal
from silva_operators.operators.linear import SelfInteraction, StaticChannelGlobal
from silva_operators.operators.mean_field import (
    GatedMeanFieldGlobal,
    MeanFieldGlobal,
    StaticMeanFieldGlobal,
)
from silva_operators.operators.top_k import TopKGlobalAttention, TopKLocal
from silva_operators.shortcuts import can_skip, has_global_hooks

_NAMED: dict[str, dict[str, Callable[..., Operator]]] = {
    "self_term": {"linear": SelfInteraction},
    "local": {
        **dict.fromkeys(("graph", "mean"), GraphLocal),
        **dict.fromkeys(("gat", "GAT", "graph_attention"), GraphAttentionLocal),
        "topk": TopKLocal,
        "channel_knn": DynamicChannelLocal,
    },
    "global_term": {
        "mean": MeanFieldGlobal,
        "static": StaticMeanFieldGlobal,
        **dict.fromkeys(("simple", "gated_mean"), GatedMeanFieldGlobal),
        "topk": TopKGlobalAttention,
        "channel_attention": ChannelSelfAttentionGlobal,
        "multi_head_channel_attention": MultiHeadChannelAttentionGlobal,
        "static_channel": StaticChannelGlobal,
    },
}


def takes_options(choice: object) -> bool:
    """Whether the choice holds a name or a factory, which is what options are passed to."""
    if isinstance(choice, list | tuple):
        return any(takes_options(part) for part in choice)
    return not (choice is None or choice == "none" or isinstance(choice, nn.Module))


def build_branch(
    role: str,
    choice: object,
    width: int,
    options: Mapping[str, Any] | None,
    initialise: Callable[[Operator], None],
) -> nn.Module | None:
    """Build one branch. ``initialise`` sees named operators only: a user's weights are theirs."""
    if isinstance(choice, list | tuple):
        parts = [build_branch(role, part, width, options, initialise) for part in choice]
        return nn.ModuleList(part for part in parts if part is not None) or None
    if choice is None or choice == "none":
        return None
    if isinstance(choice, str):
        check_choice(role, choice, [*_NAMED[role], "none"])
        operator = _NAMED[role][choice](width, **(options or {}))
        initialise(operator)
        return operator
    if callable(choice) and not isinstance(choice, nn.Module):
        choice = _call_factory(role, choice, width, options or {})
    if not isinstance(choice, nn.Module):
        raise TypeError(
            f"{role} must be a name, an nn.Module or a factory from width to nn.Module, but gave "
            f"{type(choice).__name__}. Wrap a plain function of the state in a module."
        )
    for term in terms_of(choice):
        wanted_inputs(term)
    return choice


def _call_factory(
    role: str, factory: Callable[..., object], width: int, options: Mapping[str, Any]
) -> object:
    try:
        return factory(width, **options)
    except (TypeError, AttributeError) as error:
        error.add_note(
            f"{role} is no module, so it was called as a factory with the width {width}. Pass a "
            "module, or a function such as `lambda width: nn.Linear(width, width)`."
        )
        raise


def terms_of(branch: nn.Module | None) -> list[nn.Module]:
    """The modules whose sum the branch is."""
    if isinstance(branch, nn.ModuleList) and type(branch).forward is nn.Module.forward:
        return [term for part in branch for term in terms_of(part)]
    return [] if branch is None else [branch]


def bind_term(term: nn.Module, context: Context) -> Bound:
    """Bind an operator, or adapt any other module."""
    # Anchors and frozen neighbourhoods exist only when bound, and a profiler must not undo them.
    is_watched = has_global_hooks() and context.anchor is None and context.frozen is None
    if is_watched or not (isinstance(term, Operator) and can_skip(term)):
        return bind_module(term, context)
    term.check_signal(context.like)
    bound = term.bind(context)
    if context.anchor is not None and bound.gain is None:
        raise ValueError(
            f"{type(term).__name__} cannot be part of a contractive field: its bind returns no "
            f"gain. Return Bound(step, gain) for norm={context.norm!r}, or use contraction=None."
        )
    return bound


def in_rows(bound: Bound, out: Tensor, context: Context) -> Tensor:
    """A term's output with one row per node."""
    return context.structure.to_rows(out) if bound.per_graph else out


def summed(terms: list[Bound], context: Context) -> Bound:
    """The sum of one or more terms, with one row per node."""

    def step(y: Tensor) -> Tensor:
        first, *others = [in_rows(term, term.step(y), context) for term in terms]
        return sum(others, first)

    gains = [term.gain for term in terms if term.gain is not None]
    return Bound(step, sum(gains[1:], gains[0]) if gains else None)


def chained(levels: list[Bound], between: Callable[[Tensor], Tensor]) -> Bound:
    """One term after another, with a non-expansive map between."""
    first, *others = levels

    def step(y: Tensor) -> Tensor:
        y = first.step(y)
        for level in others:
            y = level.step(between(y))
        return y

    gain = first.gain
    for level in others:
        gain = None if gain is None or level.gain is None else gain * level.gain
    return Bound(step, gain)
