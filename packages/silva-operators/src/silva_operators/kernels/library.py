"""Loads the compiled kernels that suit this processor, and calls them."""

import ctypes
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

_USABLE = {"AVX512": ("avx512", "avx2", "generic"), "AVX2": ("avx2", "generic")}
_SUFFIXES = {torch.float32: "_f32", torch.float64: "_f64"}


def available_backends() -> list[str]:
    """The backends that can run here, fastest first."""
    usable = _USABLE.get(torch.backends.cpu.get_cpu_capability(), ("generic",))
    return [*(f"native-{name}" for name in usable if _path(name).exists()), "pytorch"]


def _path(instruction_set: str) -> Path:
    return Path(__file__).with_name(f"lib{instruction_set}.so")


class _Active:
    name = "pytorch"
    library: ctypes.CDLL


def _activate(name: str) -> None:
    if name not in available_backends():
        raise ValueError(f"Backend {name!r} cannot run here; choose one of {available_backends()}.")
    if name != "pytorch":
        _Active.library = ctypes.CDLL(str(_path(name.removeprefix("native-"))))
    _Active.name = name


def backend() -> str:
    """Name what runs the operators on CPU tensors.

    Returns:
        ``"native-avx512"``, ``"native-avx2"`` or ``"native-generic"`` for the compiled kernels, or
        ``"pytorch"`` when the package was installed without a compiler. The environment variable
        ``SILVA_BACKEND`` overrides the choice. Other devices always run the PyTorch twins.
    """
    return _Active.name


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Switch the whole process to another backend, for the forward and the backward pass."""
    before = _Active.name
    _activate(name)
    try:
        yield
    finally:
        _activate(before)


def is_native(tensor: Tensor) -> bool:
    """Whether compiled code can read this tensor."""
    return _Active.name != "pytorch" and tensor.is_cpu


def call(name: str, dtype: torch.dtype, *arguments: Tensor | float | None) -> None:
    """Run a compiled kernel. Each argument travels as one 64-bit word."""
    layout = "q"
    words: list[float] = [torch.get_num_threads()]
    for argument in arguments:
        if argument is None or isinstance(argument, (int, float)):
            layout += "d" if isinstance(argument, float) else "q"
            words.append(0 if argument is None else argument)
            continue
        if argument.dtype not in (dtype, torch.int32) or not argument.is_cpu:
            raise TypeError(
                f"Expected {dtype} on the CPU but got {argument.dtype} on {argument.device}; "
                "give the model and its inputs one dtype and device."
            )
        assert argument.is_contiguous(), f"{name} was given a strided tensor"
        layout += "q"
        words.append(argument.data_ptr())
    getattr(_Active.library, name + _SUFFIXES[dtype])(struct.pack(layout, *words))


try:
    _activate(os.environ.get("SILVA_BACKEND") or available_backends()[0])
except OSError as error:
    warnings.warn(
        f"The compiled kernels did not load, so PyTorch runs instead: {error}", stacklevel=1
    )
