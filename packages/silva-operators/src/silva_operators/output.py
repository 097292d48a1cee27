"""The output block of a step, on the fused kernel wherever that computes the same."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.binding import Context
from silva_operators.kernels import tail
from silva_operators.shortcuts import is_plain

Activation = Callable[[Tensor], Tensor]
OutputBlock = Callable[[Tensor | None, Tensor | None], Tensor]


def canonical(activation: Activation | None) -> Activation:
    """One spelling for the activations that have a kernel."""
    if activation is functional.relu:
        return torch.relu
    if activation is functional.tanh:
        return torch.tanh
    return tail.identity if activation is None else activation


def fastest(activation: Activation | None) -> Activation:
    """The same function, from a kernel if there is one."""
    activation = canonical(activation)
    return tail.tanh if activation is torch.tanh else activation


def bind_output(activation: Activation | None, norm: nn.Module, context: Context) -> OutputBlock:
    """A function from the per-row and per-graph terms to norm(activation(stimulus + terms))."""
    stimulus, structure, activation = context.like, context.structure, canonical(activation)

    def plain(per_row: Tensor | None, per_graph: Tensor | None) -> Tensor:
        total = stimulus if per_row is None else stimulus + per_row
        if per_graph is not None:
            total = total + structure.to_rows(per_graph)
        out: Tensor = norm(fastest(activation)(total))
        return out

    codes = [code for code, known in enumerate(tail.ACTIVATIONS) if activation is known]
    if stimulus.dim() != 2 or not codes or not _is_fusable(norm, stimulus.shape[1]):
        return plain
    gain, bias, eps = None, None, 0.0
    if isinstance(norm, nn.LayerNorm):
        gain, bias, eps = norm.weight.contiguous(), norm.bias.contiguous(), float(norm.eps)
    batch = None if structure.batch is None else structure.batch.int()
    return tail.Tail(stimulus.contiguous(), batch, structure.num_graphs, gain, bias, codes[0], eps)


@dataclass(frozen=True)
class WithDropout:
    """An output block, and a dropout after it."""

    block: OutputBlock
    dropout: nn.Module

    def __call__(self, per_row: Tensor | None, per_graph: Tensor | None) -> Tensor:
        out: Tensor = self.dropout(self.block(per_row, per_graph))
        return out


def _is_fusable(norm: nn.Module, width: int) -> bool:
    if isinstance(norm, nn.LayerNorm) and is_plain(norm, nn.LayerNorm):
        return all(p is not None and p.shape == (width,) for p in (norm.weight, norm.bias))
    return is_plain(norm, nn.Identity)
