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
        parts = self.project.apply(y)
        if parts.shape[1] != 3 * y.shape[1]:
            raise ValueError(f"A gate's three projections must each have width {y.shape[1]}.")
        out = torch.empty_like(y)
        call("gate_forward", y.dtype, parts, *y.shape, out)
        return out, (parts,)

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        grad_parts = torch.empty_like(*kept)
        call("gate_backward", y.dtype, *kept, *y.shape, grad, grad_parts)
        return self.project.backward(grad_parts, y, (), totals)
