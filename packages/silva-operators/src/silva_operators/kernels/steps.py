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
        count, steps = len(schedule.seeds), []
        signals = empty(z, count - 1 if keeps else 0, *z.shape)
        sums = empty(z, count, *z.shape) if keeps and not self.tail.is_sum else None
        y: Any = compiled_tanh(z) if self.has_tanh else z
        mean = (
            graph_sums(y, self.tail.batch, self.tail.graphs, self.sizes) if self.per_graph else None
        )
        from_zero = count > 1 and not z.requires_grad and not z.count_nonzero()
        for step in range(count):
            per_row, kept_by_rows = _forward(self._row_terms(step, from_zero), y)
            per_graph, kept_by_graphs = _forward(self.per_graph, mean)
            if keeps:
                steps.append((mean, kept_by_rows, kept_by_graphs))
            y = mean = None
            if step + 1 < count:
                y, mean = signals[step] if keeps else empty(z, *z.shape), self._graph_buffer(z)
            fz = None if watch is None else empty(z, *z.shape)
            # The first state is the caller's, and a watcher may hold on to any.
            new = z if step and watch is None else empty(z, *z.shape)
            inputs = self._inputs(schedule, step, self.tail.stimulus, per_row, per_graph)
            outputs = (new, None if sums is None else sums[step], fz, y, mean)
            call("step_forward", z.dtype, *inputs, z, self.has_tanh, *outputs)
            if watch is not None and fz is not None:
                watch(z, fz)
            z = new
        return z, History(signals, sums, tuple(steps), from_zero)

    @reusing_buffers()
    def backward(
        self, grad: Tensor, z: Tensor, schedule: Schedule, history: History, totals: Totals
    ) -> Tensor:
        """Return the gradient of the first state ``z``, and add all others to ``totals``."""
        tail, grad_z = self.tail, empty(z, *z.shape)
        of_norm = [totals.buffer(weight, per_thread=True) for weight in (tail.gain, tail.bias)]
        of_tail = (totals.buffer(tail.stimulus), *of_norm)
        # Each call first completes the state's gradient from what the later step left.
        later: tuple[Tensor | float | None, ...] = (grad, 1.0, None, None, None)
        for step in reversed(range(len(schedule.seeds))):
            summed = tail.stimulus if history.sums is None else history.sums[step]
            inputs = self._inputs(schedule, step, summed, None, None)
            grad_sum, grad_graphs = empty(z, *z.shape), self._graph_buffer(z)
            call("step_backward", z.dtype, *inputs, *later, grad_z, grad_sum, grad_graphs, *of_tail)
            later = ()  # frees its buffers for the terms
            y = history.signals[step - 1] if step else compiled_tanh(z) if self.has_tanh else z
            mean, kept_by_rows, kept_by_graphs = history.steps[step]
            terms = self._row_terms(step, history.from_zero)
            later = (
                *(grad_z, 1 - schedule.alpha, y if self.has_tanh else None),
                _backward(terms, grad_sum, y, kept_by_rows, totals),
                _backward(self.per_graph, grad_graphs, mean, kept_by_graphs, totals),
            )
            del grad_sum
        call("step_backward", z.dtype, *inputs, *later, grad_z, *[None] * 5)
        return grad_z

    def replay(self, z: Tensor, schedule: Schedule, history: History) -> Tensor:
        """The same steps under autograd, for derivatives of the gradient."""
        for step, seed in enumerate(schedule.seeds):
            _, by_rows, by_graphs = history.steps[step]
            y = tanh(z) if self.has_tanh else z
            per_row = _replay(self._row_terms(step, history.from_zero), y, by_rows)
            per_graph = _replay(self.per_graph, self.mean(y), by_graphs)
            fz = self.tail(per_row, per_graph)
            fz = drop(fz, seed, schedule.rate) if schedule.rate else fz
            z = fz if schedule.alpha == 1 else torch.lerp(z, fz, schedule.alpha)
        return z

    def _row_terms(self, step: int, from_zero: bool) -> tuple[Term, ...]:
        if step or not from_zero:
            return self.per_row
        return tuple(term for term in self.per_row if not term.vanishes_at_zero)

    def _graph_buffer(self, z: Tensor) -> Any:
        return z.new_empty(self.tail.graphs, z.shape[1]) if self.per_graph else None

    def _inputs(
        self, schedule: Schedule, step: int, *summands: Tensor | None
    ) -> tuple[Tensor | float | None, ...]:
        """What both compiled passes start with."""
        tail = self.tail
        return (
            *(*summands, tail.batch, tail.gain, tail.bias, *tail.stimulus.shape),
            *(tail.activation, tail.eps, self.sizes, tail.graphs),
            *(schedule.alpha, schedule.rate, schedule.seeds[step]),
        )


def _forward(terms: tuple[Term, ...], y: Any) -> tuple[Tensor | None, tuple[Kept, ...]]:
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
