"""A search for two signals that an operator moves further apart than it says it can."""

from collections.abc import Callable
from typing import get_args

import torch
from torch import Tensor, nn

from silva_operators.binding import Context, Norm, Operator
from silva_operators.branches import summed
from silva_operators.contraction import stated_gain
from silva_operators.custom import bind_module
from silva_operators.shortcuts import can_skip
from silva_operators.structure import Structure

_NODES = 25
_ROUNDS = 12


def check_gains(op: nn.Module, dim: int, edge_dim: int | None, in_dim: int) -> None:
    """Raise if a float64 module beats a bound that it states, on a star: a hub expands most."""
    spokes = torch.stack([torch.zeros(_NODES - 1, dtype=torch.long), torch.arange(1, _NODES)])
    edge_index = torch.cat([spokes, spokes.flip(0)], dim=1)
    edge_attr = torch.rand(edge_index.shape[1], edge_dim).double() if edge_dim else None
    like, x = (torch.randn(_NODES, width).double() for width in (dim, in_dim))
    for norm in get_args(Norm):
        context = Context(Structure(like, edge_index, edge_attr), like, x, like.tanh(), norm)
        if isinstance(op, Operator) and can_skip(op):
            bound = op.bind(context)
        elif hasattr(op, "lipschitz_bound") and stated_gain(op, context) is not None:
            bound = bind_module(op, context)
        else:
            continue
        if bound.gain is None:
            continue
        stated = float(bound.gain.detach().max())
        found = largest_gain(summed([bound], context).step, like, norm)
        if found > stated * (1 + 1e-6) + 1e-9:
            raise ValueError(
                f"{type(op).__name__} states a Lipschitz bound of {stated:.4g} in the {norm!r} "
                f"norm, but has a gain of {found:.4g} on a star of {_NODES} nodes. State a bound "
                "that holds for any weights and graph (see spectral_bound), or None for this norm."
            )


def largest_gain(step: Callable[[Tensor], Tensor], like: Tensor, norm: Norm) -> float:
    """A lower bound on the Lipschitz constant, by a power iteration on pairs of signals."""
    largest = 0.0
    for spread, distance in ((0, 1e-3), (1, 1e-3), (1, 1), (10, 1e-3)):
        # Equal rows add up at a hub.
        centre, direction = spread * torch.randn_like(like), torch.randn_like(like[:1])
        direction = direction + 0.1 * torch.randn_like(like)
        for _ in range(_ROUNDS):
            lengths = direction.norm(dim=1, keepdim=True) if norm == "max" else direction.norm()
            change = (distance * direction / lengths.clamp(min=1e-300)).requires_grad_()
            moved = _replayed(step, centre + change) - _replayed(step, centre).detach()
            size = moved.norm(dim=1).max() if norm == "max" else moved.norm()
            largest = max(largest, float(size.detach()) / distance)
            if not size.requires_grad:
                break
            (slope,) = torch.autograd.grad(size, change, retain_graph=True, materialize_grads=True)
            direction = slope + 1e-9 * slope.norm() * change.detach() / distance
    return largest


def _replayed(step: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
    """One step with the same dropout mask each time, as within a solve."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return step(y)
