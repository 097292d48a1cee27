"""The elementwise parts of a step: the signal map, and the output block."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.dispatch import Gradients, fuse, is_transformed
from silva_operators.kernels.library import call, is_native


def identity(z: Tensor) -> Tensor:
    """The activation that does nothing."""
    return z


ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (identity, torch.relu, torch.tanh)
"""What :func:`output_block` can fuse, in the order of the compiled enumeration."""


def _tanh(z: Tensor) -> Tensor:
    z = z.contiguous()
    out = torch.empty_like(z)
    call("tanh_forward", z.dtype, z, z.numel(), out)
    return out


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        out = _tanh(z)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return torch.ops.aten.tanh_backward.default(grad, *ctx.saved_tensors)


def tanh(z: Tensor) -> Tensor:
    """``torch.tanh``, which on some processors costs more than the rest of a step."""
    if z.dtype != torch.float32 or torch.compiler.is_compiling():
        return torch.tanh(z)
    if not is_native(z) or is_transformed():
        return torch.tanh(z)
    return _Tanh.apply(z)  # type: ignore[no-any-return]


def _output_block_twin(
    stimulus: Tensor,
    per_row: Tensor | None,
    per_graph: Tensor | None,
    batch: Tensor | None,
    gain: Tensor | None,
    bias: Tensor | None,
    activation: int,
    eps: float,
) -> Tensor:
    total = stimulus if per_row is None else stimulus + per_row
    if per_graph is not None:
        total = total + (per_graph if batch is None else per_graph.index_select(0, batch))
    total = ACTIVATIONS[activation](total)
    return total if gain is None else functional.layer_norm(total, gain.shape, gain, bias, eps)


def _output_block_forward(
    stimulus: Tensor,
    per_row: Tensor | None,
    per_graph: Tensor | None,
    batch: Tensor | None,
    gain: Tensor | None,
    bias: Tensor | None,
    activation: int,
    eps: float,
) -> Tensor:
    out = torch.empty_like(stimulus)
    tensors = (stimulus, per_row, per_graph, batch, gain, bias)
    call("tail_forward", out.dtype, *tensors, *out.shape, activation, eps, out)
    return out


def _output_block_backward(
    grad: Tensor,
    stimulus: Tensor,
    per_row: Tensor | None,
    per_graph: Tensor | None,
    batch: Tensor | None,
    gain: Tensor | None,
    bias: Tensor | None,
    activation: int,
    eps: float,
) -> Gradients:
    grad_sum = torch.empty_like(stimulus)
    lines = 2 if per_graph is None else 2 + per_graph.shape[0]
    partial = grad.new_zeros(torch.get_num_threads(), lines, grad.shape[1])
    inputs = (stimulus, per_row, per_graph, batch, gain, bias, *grad.shape, activation, eps)
    call("tail_backward", grad.dtype, *inputs, grad, grad_sum, partial, lines)
    sums = partial.sum(0)
    grads: Gradients = [grad_sum] if per_row is None else [grad_sum, grad_sum]
    if per_graph is not None:
        grads.append(sums[2:])
    return grads if gain is None else [*grads, sums[0], sums[1]]


output_block = fuse(
    _output_block_twin,
    _output_block_forward,
    _output_block_backward,
    fake=lambda stimulus, *_: stimulus.new_empty(stimulus.shape),
)
"""``LayerNorm(activation(stimulus + per_row + per_graph[batch]))`` on (rows, width) tensors.

The caller vouches for the shapes and for the int32 ``batch``; without it, ``per_graph`` is one row.
"""
