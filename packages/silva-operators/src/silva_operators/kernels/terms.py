"""Terms that bring their own derivative, so that many steps can run outside autograd."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from silva_operators.kernels.memory import empty

Kept = tuple[Tensor, ...]
"""What a term's forward pass leaves for its backward pass, besides the signal."""


class Totals:
    """The gradients of some tensors, summed over the steps of a backward pass."""

    def __init__(self, wanted: Iterable[Tensor]) -> None:
        self._buffers: dict[int, dict[int, Tensor]] = {id(tensor): {} for tensor in wanted}
        self._threads = torch.get_num_threads()

    def wants(self, tensor: Tensor) -> bool:
        return id(tensor) in self._buffers

    def buffer(self, tensor: Tensor | None, *, per_thread: bool = False) -> Tensor | None:
        """Where to add a gradient, as (1 or threads, *shape); None if it is not wanted."""
        buffers = self._buffers.get(id(tensor))
        if tensor is None or buffers is None:
            return None
        copies = self._threads if per_thread else 1
        if copies not in buffers:
            buffers[copies] = empty(tensor, copies, *tensor.shape).zero_()
        return buffers[copies]

    def of(self, tensor: Tensor) -> Tensor | None:
        buffers = self._buffers.get(id(tensor), {})
        return total([part[0] if len(part) == 1 else part.sum(0) for part in buffers.values()])


def total(parts: list[Tensor]) -> Tensor | None:
    """Their sum, or None if there are none."""
    return sum(parts[1:], parts[0]) if parts else None


class Term:
    """A function of the signal. Subclasses are dataclasses, whose fields hold all their tensors.

    Calling one is differentiable on any device. :meth:`forward` and :meth:`backward` are the same
    function for the compiled backend: they get contiguous tensors, and return new ones.
    """

    @property
    def vanishes_at_zero(self) -> bool:
        """Whether a signal of zero gives zero whatever the weights, so that it can be skipped."""
        return False

    def __call__(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def replay(self, y: Tensor, kept: Kept) -> Tensor:
        """A call that makes the same discrete choices as the forward pass did."""
        return self(y)

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        raise NotImplementedError

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        """Return the signal's gradient, and add those of the fields to ``totals``."""
        raise NotImplementedError


@dataclass(frozen=True)
class OfMean:
    """A term of each graph's mean signal."""

    mean: Callable[[Tensor], Tensor]
    term: Term

    def __call__(self, y: Tensor) -> Tensor:
        return self.term(self.mean(y))
