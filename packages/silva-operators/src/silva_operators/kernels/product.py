"""Dense products of a tall matrix and a small one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.dispatch import Gradients, fuse
from silva_operators.kernels.library import backend, call, is_native
from silva_operators.kernels.memory import empty
from silva_operators.kernels.terms import Kept, Term, Totals

_LARGEST_SMALL = 2**17
_LEAST_WORK = 2**22


def _is_worth_it(small_size: int) -> bool:
    # Without wide vectors, or with operands that leave the cache, torch's BLAS is as fast.
    return backend() in ("native-avx512", "native-avx2") and small_size <= _LARGEST_SMALL


def whole_vector() -> int:
    """The number of float32 columns that a product computes at once."""
    return 16 if backend() == "native-avx512" else 8


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """``left @ right + bias`` on the CPU, with no gradient and untouched by autocast."""
    (rows, depth), (inner, columns) = left.shape, right.shape
    out = empty(left, rows, columns)
    if depth == inner and _is_worth_it(depth * columns):
        operands = (left.contiguous(), right.contiguous(), bias)
        call("product", out.dtype, *operands, rows, depth, columns, False, out)
        return out
    if bias is None:
        return torch.mm(left, right, out=out)
    return torch.addmm(bias, left, right, out=out)


def add_product(out: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """``out += left @ right``, in the same way; None stands for zero."""
    if out is None:
        return product(left, right)
    (rows, depth), (inner, columns) = left.shape, right.shape
    if depth != inner or out.shape != (rows, columns) or not _is_worth_it(depth * columns):
        return out.addmm_(left, right)
    operands = (left.contiguous(), right.contiguous(), None)
    call("product", out.dtype, *operands, rows, depth, columns, True, out)
    return out


def add_weight_gradients(
    y: Tensor, grad: Tensor, matrix: Tensor, bias: Tensor | None, totals: Totals
) -> None:
    """Add the gradients of the weights of ``y @ matrix + bias``, whose own is ``grad``."""
    (rows, width), columns = y.shape, grad.shape[1]
    is_compiled = _is_worth_it(width * columns) and grad.shape[0] == rows
    of_matrix = totals.buffer(matrix, per_thread=is_compiled)
    of_bias = totals.buffer(bias, per_thread=is_compiled)
    if is_compiled and not (of_matrix is None and of_bias is None):
        call("transposed_product", y.dtype, y, grad, rows, width, columns, of_matrix, of_bias)
        return
    if of_matrix is not None:
        of_matrix[0].addmm_(y.T, grad)
    if of_bias is not None:
        of_bias += grad.sum(0)


def matrix_gradient(y: Tensor, grad: Tensor, matrix: Tensor) -> Tensor:
    """``y.T @ grad``."""
    totals = Totals([matrix])
    add_weight_gradients(y, grad, matrix, None, totals)
    return cast(Tensor, totals.of(matrix))


def _affine_twin(y: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(y, matrix.T, bias)


def _affine_forward(y: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.shape != matrix.shape[1:]:
        raise ValueError(f"A bias of {tuple(bias.shape)} does not fit {matrix.shape[1]} outputs.")
    return product(y, matrix, bias)


def _affine_backward(grad: Tensor, y: Tensor, matrix: Tensor, bias: Tensor | None) -> Gradients:
    grads: Gradients = [lambda: product(grad, matrix.T), lambda: matrix_gradient(y, grad, matrix)]
    return grads if bias is None else [*grads, lambda: grad.sum(0)]


_affine = fuse(
    _affine_twin,
    _affine_forward,
    _affine_backward,
    fake=lambda y, matrix, _: y.new_empty(y.shape[0], matrix.shape[1]),
)


def gains_from_kernel(y: Tensor, matrix_size: int) -> bool:
    """Whether the compiled product repays the cost of its call under autograd."""
    if torch.compiler.is_compiling() or y.dim() != 2 or not is_native(y):
        return False
    return _is_worth_it(matrix_size) and y.shape[0] * matrix_size >= _LEAST_WORK


@dataclass(frozen=True)
class Affine(Term):
    """``y @ matrix + bias``."""

    matrix: Tensor
    bias: Tensor | None

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> Self:
        """The map of ``functional.linear``, laid out for many calls."""
        return cls(weight.T.contiguous(), None if bias is None else bias.contiguous())

    @cached_property
    def transposed(self) -> Tensor:
        return self.matrix.T.contiguous()

    def __call__(self, y: Tensor) -> Tensor:
        if gains_from_kernel(y, self.matrix.numel()):
            return _affine(y, self.matrix, self.bias)
        if y.dim() != 2 or self.bias is None:
            return _affine_twin(y, self.matrix, self.bias)
        return torch.addmm(self.bias, y, self.matrix)

    def apply(self, y: Tensor) -> Tensor:
        """The value alone, with no gradient."""
        return _affine_forward(y, self.matrix, self.bias)

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        return self.apply(y), ()

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        return self.add_backward(None, grad, y, totals)

    def add_backward(self, out: Tensor | None, grad: Tensor, y: Tensor, totals: Totals) -> Tensor:
        """:meth:`backward`, with the signal's gradient added to ``out``."""
        add_weight_gradients(y, grad, self.matrix, self.bias, totals)
        return add_product(out, grad, self.transposed)
