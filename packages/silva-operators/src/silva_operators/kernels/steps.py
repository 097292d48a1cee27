"""Damped steps of a field of :class:`Term` objects, forward and backward, outside autograd."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from silva_operators.kernels.dropout import drop
from silva_operators.kernels.library import call
from silva_operators.kernels.memory import empty, reusing_buffers
from silva_operators.kernels.tail import Tail, compiled_tanh, graph_sums, tanh
from silva_operators.kernels.terms import Kept, Term, Totals, total

Watch = Callable[[Tensor, Tensor], None]


@dataclass(frozen=True)
class Schedule:
    """The damping, the dropout's rate, and a dropout seed for each step."""

    alpha: float
    rate: float
    seeds: list[int]

    def dropped(self, x: Tensor, seed: int) -> Tensor:
        return drop(x, seed, self.rate) if self.rate else x


@dataclass(frozen=True)
class History:
    """What the backward pass needs besides the first state. Two blocks hold nearly all of it.

    Attributes:
        signals: (steps - 1, rows, width), the signals of all steps but the first.
        sums: (steps, rows, width), what the tail was given; None if it only adds.
        steps: For each step the graphs' means, what the terms of the rows kept, and what those of
            the means kept.
        from_zero: Whether the first step left out the terms that vanish at zero.
    """

    signals: Tensor
    sums: Tensor | None
    steps: tuple[tuple[Tensor | None, tuple[Kept, ...], tuple[Kept, ...]], ...]
    from_zero: bool


@dataclass(frozen=True)
class Steps:
    """``tail(sum of per_row(y), sum of per_graph(mean(y)))``, where y is z or ``tanh(z)``.

    Attributes:
        sizes: (graphs,), the rows that each mean is divided by.
    """

    has_tanh: bool
    per_row: tuple[Term, ...]
    per_graph: tuple[Term, ...]
    mean: Callable[[Tensor], Tensor]
    sizes: Tensor
    tail: Tail

    @reusing_buffers()
    def forward(
        self, z: Tensor, schedule: Schedule, watch: Watch | None, keeps: bool
    ) -> tuple[Tensor, History]:
        """The last state and, if it ``keeps`` one, the history for :meth:`backward`."""
        count, alpha, steps = len(schedule.seeds), schedule.alpha, []
        signals = empty(z, count - 1 if keeps else 0, *z.shape)
        sums = empty(z, count, *z.shape) if keeps and not self.tail.is_sum else None
        y = compiled_tanh(z) if self.has_tanh else z
        from_zero = count > 1 and not z.requires_grad and not z.count_nonzero()
        for step, seed in enumerate(schedule.seeds):
            mean = self._graph_sums(y, self.sizes)
            per_row, kept_by_rows = _forward(self._row_terms(step, from_zero), y)
            per_graph, kept_by_graphs = _forward(self.per_graph, mean)
            if keeps:
                steps.append((mean, kept_by_rows, kept_by_graphs))
            fz = self.tail.forward(per_row, per_graph, None if sums is None else sums[step])
            fz, is_last = schedule.dropped(fz, seed), step + 1 == count
            if watch is not None:
                watch(z, fz)
            if is_last and alpha == 1:
                z = fz
                break
            out = None if is_last else signals[step] if keeps else empty(z, *z.shape)
            call("step_forward", z.dtype, z, fz, z.numel(), alpha, self.has_tanh, out)
            z, y = fz, fz if out is None else out
        return z, History(signals, sums, tuple(steps), from_zero)

    @reusing_buffers()
    def backward(
        self, grad: Tensor, z: Tensor, schedule: Schedule, history: History, totals: Totals
    ) -> Tensor:
        """Return the gradient of the first state ``z``, and add all others to ``totals``."""
        alpha = schedule.alpha
        # Carrying alpha times the state's gradient, which is what reaches f, saves a pass a step.
        carried = grad if alpha == 1 else grad * alpha
        for step in reversed(range(len(schedule.seeds))):
            y = history.signals[step - 1] if step else compiled_tanh(z) if self.has_tanh else z
            mean, kept_by_rows, kept_by_graphs = history.steps[step]
            grad_sum = self.tail.backward(
                schedule.dropped(carried, schedule.seeds[step]),
                None if history.sums is None else history.sums[step],
                totals,
            )
            terms = self._row_terms(step, history.from_zero)
            grad_y = _backward(terms, grad_sum, y, kept_by_rows, totals)
            grad_graphs = self._graph_sums(grad_sum, None)
            grad_mean = _backward(self.per_graph, grad_graphs, mean, kept_by_graphs, totals)
            # The terms are done with grad_sum, so its memory takes the result.
            parts = (y if self.has_tanh else None, grad_y, grad_mean, self.sizes, self.tail.batch)
            call("step_backward", y.dtype, carried, *parts, *y.shape, alpha, grad_sum)
            carried = grad_sum
        return carried if alpha == 1 else carried.div_(alpha)

    def replay(self, z: Tensor, schedule: Schedule, history: History) -> Tensor:
        """The same steps under autograd, for derivatives of the gradient."""
        for step, seed in enumerate(schedule.seeds):
            _, by_rows, by_graphs = history.steps[step]
            y = tanh(z) if self.has_tanh else z
            per_row = _replay(self._row_terms(step, history.from_zero), y, by_rows)
            per_graph = _replay(self.per_graph, self.mean(y), by_graphs)
            fz = schedule.dropped(self.tail(per_row, per_graph), seed)
            z = fz if schedule.alpha == 1 else torch.lerp(z, fz, schedule.alpha)
        return z

    def _row_terms(self, step: int, from_zero: bool) -> tuple[Term, ...]:
        if step or not from_zero:
            return self.per_row
        return tuple(term for term in self.per_row if not term.vanishes_at_zero)

    def _graph_sums(self, x: Tensor, sizes: Tensor | None) -> Any:
        return graph_sums(x, self.tail.batch, self.tail.graphs, sizes) if self.per_graph else None


def _forward(terms: tuple[Term, ...], y: Tensor) -> tuple[Tensor | None, tuple[Kept, ...]]:
    results = [term.forward(y) for term in terms]
    for out, _ in results:
        if out.shape != y.shape:
            raise ValueError(f"A branch gave shape {tuple(out.shape)}, not {tuple(y.shape)}.")
    return total([out for out, _ in results]), tuple([kept for _, kept in results])


def _backward(
    terms: tuple[Term, ...], grad: Tensor, y: Any, kept: tuple[Kept, ...], totals: Totals
) -> Tensor | None:
    pairs = zip(terms, kept, strict=True)
    return total([term.backward(grad, y, own, totals) for term, own in pairs])


def _replay(terms: tuple[Term, ...], y: Tensor, kept: tuple[Kept, ...]) -> Tensor | None:
    return total([term.replay(y, own) for term, own in zip(terms, kept, strict=True)])
