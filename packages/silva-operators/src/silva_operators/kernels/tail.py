"""The elementwise parts of a step: the signal map, and the output block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.dispatch import fuse, is_transformed
from silva_operators.kernels.library import call, is_native
from silva_operators.kernels.memory import empty


def identity(z: Tensor) -> Tensor:
    """The activation that does nothing."""
    return z


ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (identity, torch.relu, torch.tanh)
"""What :func:`output_block` can fuse, in the order of the compiled enumeration."""


def compiled_tanh(z: Tensor, out: Tensor | None = None) -> Tensor:
    """The value alone, with no gradient."""
    z = z.contiguous()
    out = empty(z, *z.shape) if out is None else out
    call("tanh_forward", z.dtype, z, z.numel(), out)
    return out


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        out = compiled_tanh(z)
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
    return _Tanh.apply(z) if torch.is_grad_enabled() else compiled_tanh(z)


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
    out = empty(stimulus, *stimulus.shape)
    tensors = (stimulus, per_row, per_graph, batch, gain, bias)
    call("tail_forward", out.dtype, *tensors, *out.shape, activation, eps, out)
    return out


def graph_sums(x: Tensor, batch: Tensor | None, graphs: int, sizes: Tensor | None = None) -> Tensor:
    """Each graph's sum of rows, divided by its size if that is given, with no gradient."""
    out = x.new_empty(graphs, x.shape[1])
    call("graph_sums", x.dtype, x, batch, sizes, *x.shape, graphs, out)
    return out


def _output_block_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    _, per_row, per_graph, batch, gain, _, activation, eps = arguments
    grad_sum = empty(grad, *grad.shape)
    of_norm = grad.new_zeros(2, torch.get_num_threads(), grad.shape[1])
    inputs = (*arguments[:6], *grad.shape, activation, eps)
    call("tail_backward", grad.dtype, *inputs, grad, grad_sum, *of_norm)
    grads = [grad_sum] if per_row is None else [grad_sum, grad_sum]
    if per_graph is not None:
        grads.append(graph_sums(grad_sum, batch, len(per_graph)))
    return grads if gain is None else [*grads, *of_norm.sum(1)]


output_block = fuse(
    _output_block_twin,
    _output_block_forward,
    _output_block_backward,
    fake=lambda stimulus, *_: stimulus.new_empty(stimulus.shape),
)
"""``LayerNorm(activation(stimulus + per_row + per_graph[batch]))`` on (rows, width) tensors.

The caller vouches for the shapes and for the int32 ``batch``; without it, ``per_graph`` is one row.
"""


@dataclass(frozen=True)
class Tail:
    """:func:`output_block` for one solve."""

    stimulus: Tensor
    batch: Tensor | None
    graphs: int
    gain: Tensor | None
    bias: Tensor | None
    activation: int
    eps: float

    @property
    def is_sum(self) -> bool:
        return self.gain is None and ACTIVATIONS[self.activation] is identity

    def __call__(self, per_row: Tensor | None, per_graph: Tensor | None) -> Tensor:
        # A bare sum saves nothing for backward, whereas the kernel would save its terms.
        block = _output_block_twin if self.is_sum else output_block
        if not torch.compiler.is_compiling():
            self._check(per_row, per_graph)
        terms = (self.stimulus, per_row, per_graph, self.batch)
        return block(*terms, self.gain, self.bias, self.activation, self.eps)

    def _check(self, per_row: Tensor | None, per_graph: Tensor | None) -> None:
        shapes = (self.stimulus.shape, (self.graphs, self.stimulus.shape[1]))
        for term, shape in zip((per_row, per_graph), shapes, strict=True):
            if term is not None and term.shape != shape:
                raise ValueError(f"A branch gave shape {tuple(term.shape)}, not {tuple(shape)}.")
