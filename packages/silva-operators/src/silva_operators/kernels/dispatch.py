"""Chooses between a kernel and its twin, and ties the kernel to autograd and the compiler."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.autograd import forward_ad

from silva_operators.kernels.library import is_native

P = ParamSpec("P")
Gradients = list[Tensor | Callable[[], Tensor]]
"""A costly gradient comes as a function, which is called only if it is needed."""
_HALF = (torch.float16, torch.bfloat16)


def widened(tensor: Tensor) -> Tensor:
    """The tensor in at least float32."""
    return tensor.float() if tensor.dtype in _HALF else tensor


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def no_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    if is_autocast(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work: both need plain ops."""
    if torch.compiler.is_compiling():
        return False
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def opaque(fake: Callable[..., Any]) -> Callable[[Callable[P, Tensor]], Callable[P, Tensor]]:
    """Hide a function of tensor values, which has no gradient, from the compiler.

    Args:
        fake: Gives an output of the right shape without reading any value.
    """

    def decorate(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
        name = function.__name__.strip("_")
        op = torch.library.custom_op(f"silva::{name}", function, mutates_args=())
        op.register_fake(fake)

        def run(*arguments: Any) -> Tensor:
            if torch.compiler.is_compiling() or arguments[0].is_meta or is_transformed():
                return op(*arguments)  # type: ignore[no-any-return]
            return function(*arguments)  # type: ignore[call-arg]

        return run  # type: ignore[return-value]

    return decorate


def _contiguous(arguments: Sequence[Any]) -> list[Any]:
    return [a.contiguous() if isinstance(a, Tensor) else a for a in arguments]


def _is_real(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.is_floating_point()


def is_needed(node: Any) -> bool:
    """An adjoint solve asks for the state's gradient many times, and never for a weight's."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # how torch answers for a leaf that autograd.grad was asked for
        return True


def needs_twin(grad: Tensor) -> bool:
    """Whether this backward pass is itself differentiated or batched."""
    return torch.is_grad_enabled() or not torch._C._has_storage(grad)


def twin_gradients(twin: Callable[..., Tensor], grad: Tensor, inputs: list[Any]) -> list[Any]:
    """One gradient, or None, per floating-point tensor among the inputs."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), no_autocast(grad):
        # An alias keeps each derivative partial when one input is, or derives from, another.
        inputs = [a.view_as(a) if _is_real(a) else a for a in inputs]
        wanted = [a for a in inputs if _is_real(a) and a.requires_grad]
        found = iter(
            torch.autograd.grad(
                twin(*inputs), wanted, grad, create_graph=create_graph, allow_unused=True
            )
        )
    return [next(found) if a.requires_grad else None for a in inputs if _is_real(a)]


def fuse(
    twin: Callable[P, Tensor],
    forward: Callable[P, Tensor],
    backward: Callable[..., Gradients | list[Tensor]],
    *,
    fake: Callable[..., Tensor],
    portable: bool = False,
) -> Callable[P, Tensor]:
    """Join a kernel and its twin into one differentiable function of positional arguments.

    Only the inputs are saved for backward; the kernel recomputes the rest. The twin takes over
    wherever the kernel cannot run, and for double backward.

    Args:
        twin: The definition, in plain PyTorch.
        forward: The kernel. It gets contiguous float32 or float64 tensors.
        backward: Takes the output's gradient and then ``forward``'s arguments, and returns one
            gradient per floating-point tensor among them.
        fake: Gives an output of the right shape without reading any value.
        portable: Whether ``forward`` and ``backward`` run on every device and backend.
    """
    name = forward.__name__.strip("_").removesuffix("_forward")

    def save(ctx: Any, inputs: Sequence[Any], output: object = None) -> None:
        ctx.constants = [None if isinstance(a, Tensor) else a for a in inputs]
        ctx.save_for_backward(*[a if isinstance(a, Tensor) else None for a in inputs])

    def differentiate(kernel: Callable[..., Any], ctx: Any, grad: Tensor) -> Any:
        inputs = [
            constant if tensor is None else tensor
            for tensor, constant in zip(ctx.saved_tensors, ctx.constants, strict=True)
        ]
        if needs_twin(grad):
            found = iter(twin_gradients(twin, grad, inputs))
        else:
            found = iter(kernel(grad.contiguous(), *inputs))
        grads = [next(found) if _is_real(a) else None for a in inputs]
        nodes = iter(ctx.next_functions)
        for index, argument in enumerate(inputs):
            node = next(nodes)[0] if isinstance(argument, Tensor) else None
            if callable(lazy := grads[index]):
                grads[index] = lazy() if is_needed(node) else None
        return tuple(grads)

    # The dispatcher costs more than a small kernel does, so only the compiler goes through it.
    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Tensor:
            save(ctx, inputs)
            return forward(*inputs)  # type: ignore[call-arg]

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return differentiate(backward, ctx, grad)

    def unshared_backward(*arguments: Any) -> list[Tensor]:
        found = [g() if callable(g) else g for g in backward(*_contiguous(arguments))]
        return [g.clone(memory_format=torch.contiguous_format) for g in found]

    schema = torch.library.infer_schema(forward, mutates_args=())
    op = torch.library.custom_op(
        f"silva::{name}",
        lambda *arguments: forward(*_contiguous(arguments)),  # type: ignore[call-arg]
        mutates_args=(),
        schema=schema,
    )
    op_backward = torch.library.custom_op(
        f"silva::{name}_backward",
        unshared_backward,
        mutates_args=(),
        schema=f"(Tensor grad, {schema.removeprefix('(')}[]",
    )
    op.register_fake(fake)
    op_backward.register_fake(
        lambda _, *inputs: [a.new_empty(a.shape) for a in inputs if _is_real(a)]
    )
    op.register_autograd(lambda ctx, g: differentiate(op_backward, ctx, g), setup_context=save)

    def run(*arguments: Any) -> Tensor:
        first: Tensor = arguments[0]
        if first.dtype in _HALF or is_autocast(first):
            with no_autocast(first):
                wide = [widened(a) if isinstance(a, Tensor) else a for a in arguments]
                return run(*wide).to(first.dtype)
        if not (portable or is_native(first)) or first.is_meta or is_transformed():
            return twin(*arguments)  # type: ignore[call-arg]
        if torch.compiler.is_compiling():
            return op(*arguments)  # type: ignore[no-any-return]
        if torch.is_grad_enabled():
            return Eager.apply(*_contiguous(arguments))  # type: ignore[no-any-return]
        return forward(*_contiguous(arguments))  # type: ignore[call-arg]

    return run  # type: ignore[return-value]
