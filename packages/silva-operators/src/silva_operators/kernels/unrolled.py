"""Makes any number of :class:`Steps` one node of the autograd graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import is_needed, needs_twin, no_autocast, twin_gradients
from silva_operators.kernels.steps import Schedule, Steps, Watch
from silva_operators.kernels.terms import Totals


class _Slot(int):
    """Stands for a tensor by its place in a list."""


def _swapped(value: Any, kind: type, swap: Callable[[Any], Any]) -> Any:
    """A copy of nested dataclasses and tuples, with each item of one kind swapped for another."""
    if type(value) is tuple:
        return tuple([_swapped(item, kind, swap) for item in value])
    if isinstance(value, kind):
        return swap(value)
    if names := getattr(value, "__dataclass_fields__", None):
        return type(value)(*[_swapped(getattr(value, name), kind, swap) for name in names])
    return value


@dataclass(frozen=True)
class _Outline:
    """A structure without its tensors, which only autograd may hold: it checks and frees them."""

    slots: Any

    @classmethod
    def of(cls, value: Any) -> tuple["_Outline", list[Tensor]]:
        found: dict[int, tuple[_Slot, Tensor]] = {}
        slots = _swapped(
            value, Tensor, lambda t: found.setdefault(id(t), (_Slot(len(found)), t))[0]
        )
        return cls(slots), [tensor for _, tensor in found.values()]

    def filled(self, tensors: list[Tensor]) -> Any:
        return _swapped(self.slots, _Slot, tensors.__getitem__)


class Unrolled:
    """Takes damped steps of one field from contiguous states of its shape and dtype."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.outline, self.tensors = _Outline.of(steps)

    def needs_gradient(self, z: Tensor) -> bool:
        return torch.is_grad_enabled() and any(t.requires_grad for t in (z, *self.tensors))

    def __call__(self, z: Tensor, schedule: Schedule, watch: Watch | None) -> Tensor:
        if self.needs_gradient(z):
            return _UnrolledSteps.apply(self, schedule, watch, z, *self.tensors)  # type: ignore[no-any-return]
        return self.steps.forward(z, schedule, watch, keeps=False)[0]


class _UnrolledSteps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        field: Unrolled,
        schedule: Schedule,
        watch: Watch | None,
        z: Tensor,
        *tensors: Tensor,
    ) -> Any:
        last, history = field.steps.forward(z, schedule, watch, keeps=True)
        ctx.field, ctx.schedule, ctx.count = field.outline, schedule, 1 + len(tensors)
        ctx.history, kept = _Outline.of(history)
        ctx.save_for_backward(z, *tensors, *kept)
        return last

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved = list(ctx.saved_tensors)
        inputs, history = saved[: ctx.count], ctx.history.filled(saved[ctx.count :])

        def replay(z: Tensor, *tensors: Tensor) -> Any:
            return ctx.field.filled(tensors).replay(z, ctx.schedule, history)

        if needs_twin(grad):
            found = iter(twin_gradients(replay, grad, inputs))
            return (
                None,
                None,
                None,
                *(next(found) if t.is_floating_point() else None for t in inputs),
            )
        # Totals tells tensors apart by identity, which hooks on saved tensors need not preserve.
        tensors, nodes = [t.detach() for t in inputs[1:]], ctx.next_functions[1:]
        totals = Totals(t for t, (node, _) in zip(tensors, nodes, strict=True) if is_needed(node))
        with no_autocast(grad):
            steps = ctx.field.filled(tensors)
            grad_z = steps.backward(grad.contiguous(), inputs[0], ctx.schedule, history, totals)
        return None, None, None, grad_z, *map(totals.of, tensors)
