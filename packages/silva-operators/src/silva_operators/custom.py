"""Adapts a user's plain module to the bind-once contract."""

import inspect
from difflib import get_close_matches
from typing import Any

from torch import Tensor, nn

from silva_operators.binding import Bound, Context, Operator
from silva_operators.contraction import stated_gain
from silva_operators.dropout import StepDropout
from silva_operators.shortcuts import is_overridden, is_unchanged
from silva_solvers import SILVAVariationalDropout

_GRAPH = ("edge_index", "edge_attr", "batch")
INPUTS = (*_GRAPH, "x", "structure")
_NEAR_MISSES = {
    **{name: name for name in INPUTS},
    **dict.fromkeys(("batch_idx", "batch_index", "batch_ids", "batch_vector"), "batch"),
    **dict.fromkeys(("edges", "edge_list"), "edge_index"),
    **dict.fromkeys(("edge_features", "edge_attributes"), "edge_attr"),
    "x_input": "x",
}
# Common arguments that only look like an input.
_UNRELATED = ("batch_size", "batch_first", "batch_norm", "edge_dim")
_ROW_WISE = (
    *(nn.Identity, nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.GroupNorm),
    *(nn.Dropout, StepDropout, SILVAVariationalDropout),
    *(nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Hardtanh, nn.Sigmoid, nn.Softsign),
)


def wanted_inputs(module: nn.Module) -> tuple[tuple[str, bool], ...]:
    """Each input that the module's ``forward`` takes after its first, and whether it must have it.

    Raises:
        TypeError: If it needs anything else, or nearly spells one of the inputs.
    """
    module = getattr(module, "_orig_mod", module)  # torch.compile's wrapper takes anything
    owner = type(module).__name__
    if getattr(module.forward, "__func__", None) is nn.Module.forward:
        raise TypeError(f"{owner} has no forward method; define forward(z, ...).")
    parameters = list(inspect.signature(module.forward).parameters.values())
    if not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL:
        raise TypeError(f"{owner}.forward must take the signal as its first, positional argument.")
    names = [parameter.name for parameter in parameters[1:]]
    wanted: dict[str, bool] = {}
    for parameter in parameters[1:]:
        name, required = parameter.name, parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_KEYWORD:
            # Not x, which is what many of the modules that get these keywords call the signal.
            wanted = dict.fromkeys(_GRAPH, False) | wanted
        elif name in INPUTS and parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{owner}.forward must accept {name!r} by keyword; move it after '/'.")
        elif name in INPUTS:
            wanted[name] = required
        elif (meant := _misspelt_input(name)) is not None and meant not in names:
            raise TypeError(
                f"{owner}.forward has an argument {name!r}, which would never be passed. "
                f"Did you mean {meant!r}? If not, rename it."
            )
        elif required and parameter.kind is not parameter.VAR_POSITIONAL:
            raise TypeError(
                f"{owner}.forward requires {name!r}, but a layer can only pass {list(INPUTS)}; "
                "give it a default or set it in the constructor."
            )
    return tuple(wanted.items())


# What torch.compiler.assume_constant_result does, without the seconds of importing the compiler.
wanted_inputs.__dict__["_dynamo_marked_constant"] = True


def _misspelt_input(name: str) -> str | None:
    close = get_close_matches(name.lower(), _NEAR_MISSES, n=1, cutoff=0.8)
    return _NEAR_MISSES[close[0]] if close and name not in _UNRELATED else None


def check_stated_bound(module: nn.Module) -> None:
    """Require that a ``lipschitz_bound``, if there is one, can be asked for a norm."""
    for part in module.children() if isinstance(module, nn.Sequential) else ():
        check_stated_bound(part)
    try:
        inspect.signature(getattr(module, "lipschitz_bound", lambda norm: None)).bind("max")
    except TypeError:
        raise TypeError(
            f"{type(module).__name__}.lipschitz_bound must be a method lipschitz_bound(self, norm) "
            "that returns the bound for norm 'max' or 'l2', or None if there is none."
        ) from None


def keywords_for(module: nn.Module, context: Context) -> dict[str, Any]:
    """The keyword arguments to call the module with."""
    wanted = wanted_inputs(module)
    available: dict[str, Any] = {"x": context.x, "structure": context.structure}
    if any(name not in available for name, _ in wanted):
        available |= context.structure.inputs()
    for name, required in wanted:
        if required and available.get(name) is None:
            raise ValueError(f"{type(module).__name__} requires {name}; pass it to the model.")
    keywords = {name: available[name] for name, _ in wanted if available.get(name) is not None}
    # Under autocast, edge features arrive narrower than the state.
    features, like = keywords.get("edge_attr"), context.like
    if features is not None and features.is_floating_point() and like.is_floating_point():
        keywords["edge_attr"] = features.to(like.dtype)
    return keywords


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
            f"method lipschitz_bound(norm) for norm={context.norm!r}, or use contraction=None."
        )
    return Bound(step, gain)


def declares_graphs_apart(module: nn.Module) -> bool | None:
    """The module's attribute ``keeps_graphs_apart``, if it has one."""
    declared = getattr(module, "keeps_graphs_apart", None)
    if declared is not None and not isinstance(declared, bool):
        raise TypeError(
            f"{type(module).__name__}.keeps_graphs_apart is a {type(declared).__name__}; make it "
            "an attribute that is True or False."
        )
    return declared


def keeps_graphs_apart(module: nn.Module) -> bool:
    """Whether the module is known never to mix rows of different graphs.

    Hooks are trusted not to, so that watching a module does not change how a batch is solved.
    """
    if (declared := declares_graphs_apart(module)) is not None:
        return declared
    if isinstance(module, Operator):
        return not is_overridden(module, "forward")
    if is_unchanged(module, nn.Sequential):
        return all(keeps_graphs_apart(part) for part in module.children())
    return any(is_unchanged(module, kind) for kind in _ROW_WISE)
