"""Bounded memory and safe division for the quasi-Newton rules."""

import torch
from torch import Tensor


class Ring:
    """The last few states pushed, as one ``(k, rows, width)`` tensor in slot order."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._pushed = 0
        self._slots: list[Tensor] = []
        self._in_place = not torch.is_grad_enabled() and not torch.compiler.is_compiling()

    @property
    def next_slot(self) -> int:
        return self._pushed % self._capacity

    def push(self, state: Tensor) -> Tensor:
        slot = self.next_slot
        self._pushed += 1
        if not self._in_place:
            self._slots = [*self._slots[:slot], state, *self._slots[slot + 1 :]]
            return torch.stack(self._slots)
        if self._pushed == 1:
            self._buffer = state.new_empty((self._capacity, *state.shape))
        self._buffer[slot] = state
        return self._buffer[: self._pushed]


def reciprocal(values: Tensor, usable: Tensor) -> Tensor:
    """``1 / values`` where usable and 0 elsewhere, with finite gradients in both."""
    return usable / torch.where(usable, values, 1.0)
