"""Upper bounds on gains, from which a field is made contractive."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.binding import Context
from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.dispatch import no_autocast, widened
from silva_operators.kernels.tail import identity
from silva_operators.shortcuts import is_plain

_SQUARINGS = 8
_GENTLE_FUNCTIONS = (
    *(identity, torch.tanh, torch.relu, torch.sigmoid, torch.sin, torch.abs),
    *(functional.tanh, functional.relu, functional.leaky_relu, functional.elu),
    *(functional.softsign, functional.softplus, functional.hardtanh),
)
_GENTLE_MODULES = (nn.Identity, nn.Tanh, nn.ReLU, nn.Sigmoid, nn.Softsign, nn.Hardtanh)


def spectral_bound(weight: Tensor) -> Tensor:
    r"""An upper bound on the largest singular value of each matrix in (..., rows, columns).

    It is the Schatten norm of order 512, :math:`\operatorname{tr}((W^T W)^{256})^{1/512}`, found by
    squaring: at most 1% above the truth up to width 160, and nearly exact when one singular value
    leads. Unlike power iteration it is never too low and needs no state; unlike an SVD it is smooth
    and reads nothing from the device. The result is in at least float32.
    """
    with no_autocast(weight):
        weight = widened(weight)
        # The bound is homogeneous, so scales taken out along the way need no gradient.
        size = weight.detach().abs().amax(dim=(-2, -1), keepdim=True)
        is_zero = size == 0
        power = torch.where(is_zero, 1, weight / torch.where(is_zero, 1, size))
        if power.shape[-2] > power.shape[-1]:
            power = power.mT
        for squaring in range(1, _SQUARINGS + 1):
            power = power @ power.mT
            scale = power.detach().square().sum(dim=(-2, -1), keepdim=True).sqrt()
            size = size * scale ** (0.5**squaring)
            if squaring < _SQUARINGS:
                # Dropping what is far below rounding avoids slow subnormal products.
                power = power / scale
                power = power - torch.where(power.abs() < 1e-18, power, 0).detach()
        remainder = (power / scale).square().sum(dim=(-2, -1), keepdim=True)
        return (size * remainder ** (0.5 ** (_SQUARINGS + 1)))[..., 0, 0]


def safe_sqrt(value: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    is_zero = value == 0
    return torch.where(is_zero, 0, torch.where(is_zero, 1, value).sqrt())


def sparse_gain(weights: Tensor, adjacency: Adjacency, context: Context) -> Tensor:
    """Bound the gain of summing with (edges, heads) weights, as (graphs, heads).

    In the max norm it is the largest absolute row sum; in L2, by Schur's test, the geometric mean
    of that and the largest absolute column sum.
    """
    sizes, largest = widened(weights).abs(), context.structure.largest_per_graph
    rows = largest(adjacency.sum_by_target(sizes))
    if context.norm == "max":
        return rows
    return safe_sqrt(rows * largest(adjacency.sum_by_source(sizes)))


def is_non_expansive(activation: Callable[[Tensor], Tensor]) -> bool:
    """Whether an activation is known to be elementwise with slope at most 1."""
    if isinstance(activation, nn.Module):
        return any(is_plain(activation, kind) for kind in _GENTLE_MODULES)
    return any(activation is known for known in _GENTLE_FUNCTIONS)


def states_gain(module: nn.Module) -> bool:
    """Whether :func:`stated_gain` knows how to bound the module."""
    if hasattr(module, "lipschitz_bound") or is_plain(module, nn.Linear):
        return True
    if is_plain(module, nn.Sequential):
        return all(states_gain(part) for part in module.children())
    return is_non_expansive(module)


def stated_gain(module: nn.Module, context: Context) -> Tensor | None:
    """The Lipschitz bound of a module that is called as it is, or None if it has none."""
    if hasattr(module, "lipschitz_bound"):
        stated = module.lipschitz_bound(context.norm)  # type: ignore[operator]
        if not isinstance(stated, Tensor) and (stated is None or not 0 <= stated < torch.inf):
            return None
        return widened(context.like.new_zeros(())) + stated
    one = widened(context.like.new_ones(()))
    if is_non_expansive(module):
        return one
    if isinstance(module, nn.Linear) and is_plain(module, nn.Linear):
        return spectral_bound(module.weight)
    if not is_plain(module, nn.Sequential):
        return None
    gain = one
    for part in module._modules.values():
        if part is None or (factor := stated_gain(part, context)) is None:
            return None
        gain = gain * factor
    return gain
