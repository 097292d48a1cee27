"""The solve in progress on this thread, which owns the random masks its transition draws."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

T = TypeVar("T")


class _Running(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


_running = _Running()
# Activation checkpointing replays a call after its solve has ended, with the random generator
# rewound. Each request draws a ticket, so the replay draws the same one and finds its mask here.
_masks_by_ticket: WeakValueDictionary[tuple[int, int], Tensor] = WeakValueDictionary()


class Scope:
    """The masks that stay the same across all evaluations of one solve's transition.

    The n-th request of an evaluation gets what the n-th request of the first evaluation got. A
    solve inside a transition keeps its scope here too, so its masks last for the outer solve.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[int, int], Any] = {}
        self._requests = 0
        self._reserved: tuple[Tensor, Tensor] | None = None
        self.nested = False

    def keep(self, owner: int, make: Callable[[], T]) -> T:
        key = (self._requests, owner)
        self._requests += 1
        if key not in self._kept:
            self._kept[key] = make()
        value: T = self._kept[key]
        return value

    def inner(self) -> Scope:
        scope = self.keep(0, Scope)
        scope.nested, scope._reserved = True, None
        return scope

    def evaluate(self, f: Callable[[Any], Any], z: Any) -> Any:
        eager, repeat = not torch.compiler.is_compiling(), len(self._kept) > 0
        if eager and repeat:
            torch.set_rng_state(self._reserve_tickets())
        self._requests = 0
        _running.scopes.append(self)
        try:
            fz = f(z)
        finally:
            _running.scopes.pop()
        if eager and self._kept:
            if not repeat:
                self._reserve_tickets()
            # The masks must live as long as the graph whose backward may ask for them.
            for leaf in pytree.tree_leaves(fz):
                if isinstance(leaf, Tensor) and leaf.grad_fn is not None:
                    leaf.grad_fn.metadata["silva_scope"] = self  # type: ignore[index]
        return fz

    def _reserve_tickets(self) -> Tensor:
        """Set one evaluation's tickets aside, and return the generator state that draws them.

        Every later evaluation reuses them, unless the transition draws other numbers too. So what
        is drawn after a solve does not depend on how many evaluations it took.
        """
        state = torch.get_rng_state()
        if self._reserved is None or not torch.equal(state, self._reserved[1]):
            for _ in range(self._mask_count()):
                _draw_ticket()
            self._reserved = (state, torch.get_rng_state())
        return self._reserved[0]

    def _mask_count(self) -> int:
        return sum(v._mask_count() if isinstance(v, Scope) else 1 for v in self._kept.values())


def open_scope() -> Scope:
    return _running.scopes[-1].inner() if _running.scopes else Scope()


def solve_mask(owner: int, shape: torch.Size, draw: Callable[[], Tensor]) -> Tensor:
    """The running solve's mask for this request, or outside a solve a new one."""
    scope = _running.scopes[-1] if _running.scopes else None
    if torch.compiler.is_compiling():
        return draw() if scope is None else scope.keep(owner, draw)
    ticket = (owner, _draw_ticket())
    if scope is None:
        replayed = _masks_by_ticket.get(ticket)
        return draw() if replayed is None or replayed.shape != shape else replayed
    mask = _masks_by_ticket[ticket] = scope.keep(owner, draw)
    return mask


def _draw_ticket() -> int:
    return int(torch.randint(2**62, (), device="cpu"))
