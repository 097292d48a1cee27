"""Adapts a user's plain module to the bind-once contract."""

import inspect
from difflib import get_close_matches

import torch
from torch import Tensor, nn

from silva_operators.binding import Bound, Context, Operator
from silva_operators.contraction import is_non_expansive, stated_gain
from silva_operators.shortcuts import is_overridden, is_plain

INPUTS = ("edge_index", "edge_attr", "batch", "x")
_NEAR_MISSES = {
    **{name: name for name in INPUTS},
    **dict.fromkeys(("batch_idx", "batch_index", "batch_ids", "batch_vector"), "batch"),
    **dict.fromkeys(("edges", "edge_list"), "edge_index"),
    **dict.fromkeys(("edge_features", "edge_attributes"), "edge_attr"),
    "x_input": "x",
}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def wanted_inputs(module: nn.Module) -> tuple[tuple[str, bool], ...]:
    """Each input that the module's ``forward`` takes after its first, and whether it must have it.

    Raises:
        TypeError: If it needs anything else, or nearly spells one of the inputs.
    """
    owner = type(module).__name__
    if getattr(module.forward, "__func__", None) is nn.Module.forward:
        raise TypeError(f"{owner} has no forward method; define forward(z, ...).")
    first, *others = [*inspect.signature(module.forward).parameters.values()] or [None]
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        raise TypeError(f"{owner}.forward must take the signal as its first, positional argument.")
    wanted: dict[str, bool] = {}
    for parameter in others:
        assert parameter is not None
        name, required = parameter.name, parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted = {known: False for known in INPUTS if known != first.name} | wanted
        elif name in INPUTS and parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{owner}.forward must accept {name!r} by keyword; move it after '/'.")
        elif name in INPUTS:
            wanted[name] = required
        elif close := get_close_matches(name.lower(), _NEAR_MISSES, n=1, cutoff=0.8):
            if name != "batch_size" or required:
                raise TypeError(
                    f"{owner}.forward has an argument {name!r}, which would never be passed. "
                    f"Did you mean {_NEAR_MISSES[close[0]]!r}? If not, rename it."
                )
        elif required and parameter.kind is not parameter.VAR_POSITIONAL:
            raise TypeError(
                f"{owner}.forward requires {name!r}, but a layer can only pass {list(INPUTS)}; "
                "give it a default or set it in the constructor."
            )
    return tuple(wanted.items())


def keywords_for(module: nn.Module, context: Context) -> dict[str, Tensor]:
    """The keyword arguments to call the module with."""
    wanted = wanted_inputs(module)
    available = {**context.structure.inputs(), "x": context.x} if wanted else {}
    for name, required in wanted:
        if required and available.get(name) is None:
            raise ValueError(f"{type(module).__name__} requires {name}; pass it to the model.")
    return {name: available[name] for name, _ in wanted if available.get(name) is not None}


def bind_module(module: nn.Module, context: Context) -> Bound:
    """Call the module itself on every step, so that its hooks and overrides take effect."""
    owner, keywords = type(module).__name__, keywords_for(module, context)

    def step(y: Tensor) -> Tensor:
        out = module(y, **keywords)
        if not isinstance(out, Tensor):
            raise TypeError(f"{owner} returned {type(out).__name__}; return one tensor.")
        if out.shape != y.shape and out.shape not in (y.shape[1:], (1, *y.shape[1:])):
            raise ValueError(
                f"{owner} returned shape {tuple(out.shape)} for a signal of {tuple(y.shape)}; a "
                "branch must keep the shape, so build it with the layer's hidden_dim."
            )
        if out.dtype != y.dtype:
            raise TypeError(f"{owner} returned {out.dtype} for a {y.dtype} signal; keep the dtype.")
        return out.expand_as(y)

    if context.anchor is None:
        return Bound(step)
    if (gain := stated_gain(module, context)) is None:
        raise ValueError(
            f"{owner} cannot be part of a contractive field: it states no finite bound. Give it a "
            f"method lipschitz_bound(norm) for norm={context.norm!r}, or use contraction=None. (A "
            "built-in operator loses its bound to a hook or an overridden forward.)"
        )
    return Bound(step, gain)


def keeps_graphs_apart(module: nn.Module) -> bool:
    """Whether the module is known never to mix rows of different graphs."""
    if hasattr(module, "keeps_graphs_apart"):
        return bool(module.keeps_graphs_apart)
    if isinstance(module, Operator):
        return not is_overridden(module, "forward")
    if is_plain(module, nn.Sequential):
        return all(keeps_graphs_apart(part) for part in module.children())
    return is_non_expansive(module) or any(is_plain(module, k) for k in (nn.Linear, nn.LayerNorm))
