"""When a module's call may be skipped in favour of a faster equivalent.

Overridden methods and hooks must take effect, so a shortcut is taken only past code that this
library or torch wrote, on a module without hooks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from silva_operators.kernels.adjacency import can_read
from silva_operators.kernels.dispatch import is_autocast, is_transformed
from silva_operators.kernels.product import Affine, gains_from_kernel

F = TypeVar("F", bound=Callable[..., Any])


def skippable(method: F) -> F:
    """Mark a ``forward`` or ``f`` that only binds and runs, so that a solve need not call it."""
    method.__dict__["skippable"] = True
    return method


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def has_global_hooks() -> bool:
    """Whether something, usually a profiler, watches every module."""
    return bool(
        torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
        or torch_modules._global_backward_hooks
        or torch_modules._global_backward_pre_hooks
    )


def is_overridden(module: nn.Module, method: str) -> bool:
    return method in module.__dict__ or not hasattr(getattr(type(module), method), "skippable")


def can_skip(module: nn.Module) -> bool:
    return not (is_overridden(module, "forward") or has_hooks(module))


def is_unchanged(module: nn.Module, kind: type[nn.Module]) -> bool:
    return type(module).forward is kind.forward and "forward" not in module.__dict__


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the module does exactly what ``kind`` does: no override and no hook."""
    return is_unchanged(module, kind) and not has_hooks(module)


def apply_linear(module: nn.Module, x: Tensor) -> Tensor:
    """Call a module; a plain Linear takes the compiled product where that is faster."""
    if (
        not torch.compiler.is_compiling()
        and type(module) is nn.Linear
        and is_plain(module, nn.Linear)
        and (type(x), type(module.weight)) == (Tensor, nn.Parameter)
        and (x.layout, x.dtype) == (torch.strided, module.weight.dtype)
        and not (is_autocast(x) or has_global_hooks())
        and gains_from_kernel(x, module.weight.numel())
    ):
        return Affine.of(module.weight, module.bias)(x)
    out: Tensor = module(x)
    return out


def affine_parts(linear: nn.Module, width: int, like: Tensor) -> tuple[Tensor, Tensor | None]:
    """Read a projection's weight and bias, once per solve.

    A wrapped or hooked projection, such as a low-rank adapter, is read by applying it to a basis.

    Raises:
        ValueError: If it is not affine, so that no weight could stand for it.
    """
    if isinstance(linear, nn.Linear) and is_plain(linear, nn.Linear):
        return linear.weight, linear.bias
    basis = torch.eye(width + 1, width, dtype=like.dtype, device=like.device)
    probe = 3 * torch.arange(1, width + 1, device=like.device).sin().to(like.dtype)
    probes = torch.stack([probe, -probe])
    images = linear(torch.cat([probes, basis]))
    weight, bias = (images[2:-1] - images[-1]).T, images[-1]
    # An adapter's dropout is random but affine: it gives the weight one mask per solve.
    drops = any(isinstance(part, nn.Dropout) and part.training for part in linear.modules())
    if not (drops or torch.compiler.is_compiling() or like.is_meta or is_transformed()):
        with torch.no_grad():
            misfit = (probes.to(weight.dtype) @ weight.T + bias - images[:2]).norm()
            if can_read(like) and misfit > torch.finfo(images.dtype).eps ** 0.4 * images.norm():
                raise ValueError(
                    f"An operator folds its projections into weights, but a replaced or hooked "
                    f"{type(linear).__name__} is not affine. Hook the operator itself, or write "
                    "the branch as a module of your own."
                )
    return weight, bias
