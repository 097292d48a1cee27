"""Makes a whole field contractive, by scaling the signal to fit the sum of its terms' gains."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from silva_operators.binding import Bound, Context, Operator
from silva_operators.contraction import is_non_expansive, states_gain
from silva_operators.output import Activation, canonical
from silva_solvers import SILVAVariationalDropout


def check_contraction(
    contraction: float,
    terms: Iterable[nn.Module],
    maps: Iterable[Activation | None],
    dropout: nn.Module | None,
) -> None:
    """Refuse, by name, any part for which no bound can be proven."""
    if isinstance(contraction, bool) or not 0 < contraction < 1:
        raise ValueError(f"contraction={contraction!r} is invalid; use a value in (0, 1) or None.")
    for term in terms:
        if not (isinstance(term, Operator) or states_gain(term)):
            raise ValueError(
                f"{type(term).__name__} cannot be part of a contractive field: it states no bound. "
                "Give it a method lipschitz_bound(norm), or use contraction=None."
            )
    for function in maps:
        if not is_non_expansive(canonical(function)):
            raise ValueError(
                f"{getattr(function, '__name__', function)} cannot be part of a contractive field: "
                "its slope is not known to be at most 1. Use torch.tanh, torch.relu or None."
            )
    if dropout is not None and not isinstance(dropout, SILVAVariationalDropout):
        raise ValueError(
            f"{type(dropout).__name__} cannot be part of a contractive field, which needs one mask "
            "per solve; use SILVAVariationalDropout."
        )


def contractive_signal(
    activation: Activation,
    contraction: float,
    terms: dict[str, list[Bound]],
    dropout: nn.Module | None,
    separable: bool,
    context: Context,
) -> Activation:
    """The signal map, scaled per system so that the field's gain is at most ``contraction``."""
    gains = [term.gain for role in terms.values() for term in role if term.gain is not None]
    if not gains or context.structure.num_nodes == 0:
        return activation
    allowed = contraction
    if isinstance(dropout, SILVAVariationalDropout):
        # In eval mode too, so that training and evaluation share one field.
        allowed *= 1 - dropout.dropout
    total = sum(gains[1:], gains[0])
    if total.dim() > 0 and separable and context.structure.batch is not None:
        total = context.structure.to_rows(total.expand(context.structure.num_graphs))
        total = total.reshape(-1, *[1] * (context.like.dim() - 1))
    else:
        total = total.max()
    scale: Tensor = (allowed / total.clamp(min=allowed)).to(context.like.dtype)
    return lambda z: torch.mul(activation(z), scale)
