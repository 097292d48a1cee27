"""Buffers for the compiled kernels to fill."""

import ctypes
import mmap
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

_HUGE_BYTES = 2**22
_MADV_HUGEPAGE = 14
_POOLED_PER_SHAPE = 8


class _Pooled:
    """A buffer that is lent as an alias, and is free again once no alias or view is left."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._storage = tensor, tensor.untyped_storage()
        self._own_users = self._users()

    def _users(self) -> int:
        return torch._C._storage_Use_Count(self._storage._cdata)

    def is_free(self) -> bool:
        return self._users() == self._own_users


class _Current(threading.local):
    pool: defaultdict[Any, deque[_Pooled]] | None = None


_current = _Current()


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Within the block, :func:`empty` hands a freed buffer out again for the same shape.

    Each thread then meets the same rows at every step, still in its own cache. The system's
    allocator would shift them, and would map a large buffer afresh each time.
    """
    before, _current.pool = _current.pool, defaultdict(lambda: deque(maxlen=_POOLED_PER_SHAPE))
    try:
        yield
    finally:
        _current.pool = before


def empty(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty(shape)``, for a CPU tensor."""
    if (pool := _current.pool) is None:
        return _allocate(like, shape)
    buffers = pool[like.dtype, shape]
    for buffer in buffers:
        if buffer.is_free():
            return buffer.tensor.data
    buffers.append(_Pooled(_allocate(like, shape)))
    return buffers[-1].tensor.data


def _allocate(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Large buffers ask for huge pages, as NumPy's do, which spares page faults and page walks."""
    out = like.new_empty(shape)
    if out.nbytes >= _HUGE_BYTES and sys.platform == "linux":
        skipped = -out.data_ptr() % mmap.PAGESIZE
        span = (ctypes.c_void_p(out.data_ptr() + skipped), ctypes.c_size_t(out.nbytes - skipped))
        _c_library().madvise(*span, _MADV_HUGEPAGE)
    return out


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
