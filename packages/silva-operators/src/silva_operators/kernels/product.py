"""Dense products of a tall matrix and a small one."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.dispatch import Gradients, fuse
from silva_operators.kernels.library import backend, call, is_native

_LARGEST_SMALL = 2**16
_LEAST_WORK = 2**22


def _is_worth_it(small_size: int) -> bool:
    # Without wide vectors, or with operands that leave the cache, torch's BLAS is as fast.
    return backend() in ("native-avx512", "native-avx2") and small_size <= _LARGEST_SMALL


def whole_vector() -> int:
    """The number of float32 columns that a product computes at once."""
    return 16 if backend() == "native-avx512" else 8


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """``left @ right + bias`` on the CPU, with no gradient and untouched by autocast."""
    out = left.new_empty(left.shape[0], right.shape[1])
    if not _is_worth_it(right.numel()) or left.shape[1] != right.shape[0]:
        return (
            torch.mm(left, right, out=out)
            if bias is None
            else torch.addmm(bias, left, right, out=out)
        )
    call(
        "product",
        out.dtype,
        left.contiguous(),
        right.contiguous(),
        bias,
        *left.shape,
        out.shape[1],
        out,
    )
    return out


def transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """``left.T @ right``, in the same way."""
    shape = (left.shape[1], right.shape[1])
    if not _is_worth_it(shape[0] * shape[1]) or left.shape[0] != right.shape[0]:
        return torch.mm(left.T, right, out=left.new_empty(shape))
    partial = left.new_zeros(torch.get_num_threads(), *shape)
    operands = (left.contiguous(), right.contiguous())
    call("transposed_product", left.dtype, *operands, left.shape[0], *shape, partial)
    return partial.sum(0)


def _affine_twin(y: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(y, matrix.T, bias)


def _affine_forward(y: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.shape != matrix.shape[1:]:
        raise ValueError(f"A bias of {tuple(bias.shape)} does not fit {matrix.shape[1]} outputs.")
    return product(y, matrix, bias)


def _affine_backward(grad: Tensor, y: Tensor, matrix: Tensor, bias: Tensor | None) -> Gradients:
    grads: Gradients = [lambda: product(grad, matrix.T), lambda: transposed_product(y, grad)]
    return grads if bias is None else [*grads, lambda: grad.sum(0)]


_affine = fuse(
    _affine_twin,
    _affine_forward,
    _affine_backward,
    fake=lambda y, matrix, _: y.new_empty(y.shape[0], matrix.shape[1]),
)


def affine(weight: Tensor, bias: Tensor | None, like: Tensor) -> Callable[[Tensor], Tensor]:
    """The map of ``functional.linear`` for many calls on (rows, width) signals such as ``like``."""
    compiled = (
        not torch.compiler.is_compiling() and is_native(like) and _is_worth_it(weight.numel())
    )
    if not compiled or like.shape[0] * weight.numel() < _LEAST_WORK:
        return lambda y: functional.linear(y, weight, bias)
    matrix = weight.T.contiguous()
    return lambda y: _affine(y, matrix, bias)
