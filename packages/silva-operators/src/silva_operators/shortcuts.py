"""When a module's call may be skipped in favour of a faster equivalent.

Overridden methods and hooks must take effect, so a shortcut is taken only past code that this
library or torch wrote, on a module without hooks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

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
        or torch_modules._global_forward_hooks
        or torch_modules._global_forward_pre_hooks
    )


def is_overridden(module: nn.Module, method: str) -> bool:
    return method in module.__dict__ or not hasattr(getattr(type(module), method), "skippable")


def can_skip(module: nn.Module) -> bool:
    return not (is_overridden(module, "forward") or has_hooks(module))


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the module does exactly what torch's ``kind`` does."""
    unchanged = type(module).forward is kind.forward and "forward" not in module.__dict__
    return unchanged and not has_hooks(module)


def affine_parts(linear: nn.Module, width: int, like: Tensor) -> tuple[Tensor, Tensor | None]:
    """Read a projection's weight and bias, once per solve.

    A wrapped or hooked projection, such as a low-rank adapter, is read by applying it to a basis.
    """
    if isinstance(linear, nn.Linear) and is_plain(linear, nn.Linear):
        return linear.weight, linear.bias
    images = linear(torch.eye(width + 1, width, dtype=like.dtype, device=like.device))
    return (images[:-1] - images[-1]).T, images[-1]
