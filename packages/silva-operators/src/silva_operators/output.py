"""The output block of a step, on the fused kernel wherever that computes the same."""

from collections.abc import Callable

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
        gain, bias, eps = norm.weight, norm.bias, float(norm.eps)
    elif activation is tail.identity:
        # A bare sum saves nothing for backward, whereas the kernel would save its terms.
        return plain
    batch = None if structure.batch is None else structure.batch.int()
    shapes = (stimulus.shape, (structure.num_graphs, stimulus.shape[1]))

    def fused(per_row: Tensor | None, per_graph: Tensor | None) -> Tensor:
        if not torch.compiler.is_compiling():
            for term, shape in zip((per_row, per_graph), shapes, strict=True):
                if term is not None and term.shape != shape:
                    raise ValueError(
                        f"A branch gave shape {tuple(term.shape)}, not {tuple(shape)}."
                    )
        return tail.output_block(stimulus, per_row, per_graph, batch, gain, bias, codes[0], eps)

    return fused


def _is_fusable(norm: nn.Module, width: int) -> bool:
    if isinstance(norm, nn.LayerNorm) and is_plain(norm, nn.LayerNorm):
        return all(p is not None and p.shape == (width,) for p in (norm.weight, norm.bias))
    return is_plain(norm, nn.Identity)
