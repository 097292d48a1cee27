"""What Anderson and Broyden share: secant pairs, bounded memory and safe division."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from silva_solvers._precision import Precision
from silva_solvers.systems import Systems


@dataclass(frozen=True)
class Setting:
    """The circumstances of the solve that a built-in rule is started in."""

    systems: Systems
    precision: Precision
    traced: bool  # by autograd, vmap or the compiler, so nothing may be overwritten


@dataclass
class Secant:
    """What the last step changed."""

    change: Tensor  # of the residual
    move: Tensor  # of the plain step's destination
    square: Tensor  # each system's squared norm of `change`
    usable: Tensor  # false where `change` is rounding noise, or the system is frozen


class Secants:
    """Turns consecutive iterates into secant pairs."""

    def __init__(self, setting: Setting) -> None:
        self._systems, self._traced, precision = setting.systems, setting.traced, setting.precision
        self._noise = precision.noise
        self._tiny = torch.finfo(precision.dtype).tiny / torch.finfo(precision.dtype).eps
        self._last: tuple[Tensor, Tensor] | None = None

    def advance(self, plain: Tensor, residual: Tensor) -> Secant | None:
        last, self._last = self._last, (plain, residual)
        if last is None:
            return None
        systems, change = self._systems, residual - last[1]
        # The norm is the faster of the two, but has no derivative at zero.
        square = systems.dot(change, change) if self._traced else systems.norm(change).square()
        noise = systems.norm(plain.detach()) * self._noise
        usable = square > noise.square().clamp(min=self._tiny)
        return Secant(change, plain - last[0], square, usable)


class Ring:
    """A few states in numbered slots, as one ``(k, rows, width)`` tensor that grows as it fills."""

    def __init__(self, capacity: int, traced: bool) -> None:
        self._capacity, self._traced = capacity, traced
        self._buffer: Tensor | None = None
        self._slots: list[Tensor] = []

    def write(self, slot: int, state: Tensor, scale: Tensor, keep: Tensor | None = None) -> Tensor:
        """Put ``scale * state``, plus ``keep`` times what was there, in ``slot``; return all."""
        filled = slot < len(self._slots)
        if self._traced:
            state = state * scale
            if keep is not None and filled:
                state = torch.addcmul(state, self._slots[slot], keep)
            self._slots = [*self._slots[:slot], state, *self._slots[slot + 1 :]]
            return torch.stack(self._slots)
        if self._buffer is None:
            self._buffer = state.new_empty((self._capacity, *state.shape))
        if not filled:
            self._slots.append(self._buffer[slot])
        if keep is not None and filled:
            self._slots[slot].mul_(keep).addcmul_(state, scale)
        else:
            torch.mul(state, scale, out=self._slots[slot])
        return self._buffer[: len(self._slots)]


def inverse_root(square: Tensor, usable: Tensor) -> Tensor:
    """``square ** -0.5`` where usable and 0 elsewhere, with finite gradients in both."""
    return usable / torch.where(usable, square, 1.0).sqrt()
