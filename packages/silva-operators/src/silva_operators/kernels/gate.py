"""A value, gated by the product of a query and a key."""

from dataclasses import dataclass

import torch
from torch import Tensor

from silva_operators.kernels.library import call
from silva_operators.kernels.product import Affine
from silva_operators.kernels.terms import Kept, Term, Totals


def gate(query: Tensor, key: Tensor) -> Tensor:
    """The (rows, 1) sigmoid of each row's dot product."""
    return torch.sigmoid((query * key).sum(1, keepdim=True))


@dataclass(frozen=True)
class Gated(Term):
    """``gate(q, k) * v``. The products are tiny, so one projection gives all three."""

    project: Affine

    def __call__(self, y: Tensor) -> Tensor:
        query, key, value = self.project(y).chunk(3, dim=1)
        return gate(query, key) * value

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        (rows, width), matrix, bias = y.shape, self.project.matrix, self.project.bias
        if matrix.shape != (width, 3 * width) or (bias is not None and len(bias) != 3 * width):
            raise ValueError(f"A gate's three projections must each have width {width}.")
        parts, out = y.new_empty(rows, 3 * width), torch.empty_like(y)
        call("gate_forward", y.dtype, y, matrix, bias, rows, width, parts, out)
        return out, (parts,)

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        project, grad_y = self.project, torch.empty_like(y)
        of_weights = [totals.buffer(w, per_thread=True) for w in (project.matrix, project.bias)]
        inputs = (y, project.transposed, *kept, *y.shape)
        call("gate_backward", y.dtype, *inputs, grad, grad_y, *of_weights)
        return grad_y
