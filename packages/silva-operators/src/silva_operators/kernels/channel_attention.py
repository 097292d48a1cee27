"""Attention among the channels of one sample."""

from dataclasses import dataclass

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import fuse
from silva_operators.kernels.library import call
from silva_operators.kernels.product import Affine
from silva_operators.kernels.terms import Kept, Term, Totals


def channel_weights(query: Tensor, key: Tensor) -> Tensor:
    """The (samples, width, width) row softmax of ``query key^T``."""
    return (query[:, :, None] * key[:, None, :]).softmax(dim=2)


def _channel_attention_twin(value: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return (value[:, None] @ channel_weights(query, key))[:, 0]


def _channel_attention_forward(value: Tensor, query: Tensor, key: Tensor) -> Tensor:
    if not value.shape == query.shape == key.shape or value.dim() != 2:
        shapes = [tuple(part.shape) for part in (value, query, key)]
        raise ValueError(f"Channel attention needs three (samples, width) tensors, not {shapes}.")
    out = torch.empty_like(value)
    call("channel_attention_forward", out.dtype, value, query, key, *out.shape, out)
    return out


def _channel_attention_backward(
    grad: Tensor, value: Tensor, query: Tensor, key: Tensor
) -> list[Tensor]:
    grads = [torch.empty_like(value) for _ in range(3)]
    call("channel_attention_backward", grad.dtype, value, query, key, *grad.shape, grad, *grads)
    return grads


attend_channels = fuse(
    _channel_attention_twin,
    _channel_attention_forward,
    _channel_attention_backward,
    fake=lambda value, *_: value.new_empty(value.shape),
)
"""``value @ channel_weights(query, key)`` per sample, without the matrix."""


@dataclass(frozen=True)
class ChannelAttention(Term):
    """``attend_channels`` of the signal and two projections of it."""

    query: Affine
    key: Affine

    def __call__(self, y: Tensor) -> Tensor:
        return attend_channels(y, self.query(y), self.key(y))

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        factors = (self.query.apply(y), self.key.apply(y))
        return _channel_attention_forward(y, *factors), factors

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        grad_y, grad_query, grad_key = _channel_attention_backward(grad, y, *kept)
        self.query.add_backward(grad_y, grad_query, y, totals)
        return self.key.add_backward(grad_y, grad_key, y, totals)
