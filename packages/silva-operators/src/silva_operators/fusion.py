"""Runs a field as one compiled whole, when every one of its parts has a kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from silva_operators.binding import Bound, Context
from silva_operators.dropout import StepDropout
from silva_operators.kernels.dispatch import is_autocast, is_transformed
from silva_operators.kernels.dropout import draw_seed
from silva_operators.kernels.library import is_native
from silva_operators.kernels.steps import Schedule, Steps, Watch
from silva_operators.kernels.tail import Tail, identity, tanh
from silva_operators.kernels.terms import OfMean, Term
from silva_operators.kernels.unrolled import Unrolled
from silva_operators.output import OutputBlock, WithDropout
from silva_operators.shortcuts import has_global_hooks, is_plain


def can_fuse(z: Tensor, stimulus: Tensor) -> bool:
    """Whether compiled code may step this state now."""
    return (
        not torch.compiler.is_compiling()
        and is_native(z)
        and z.dtype in (torch.float32, torch.float64)
        and (z.shape, z.dtype) == (stimulus.shape, stimulus.dtype)
        and not (is_transformed() or is_autocast(z) or has_global_hooks())
    )


@dataclass(frozen=True)
class FusedField:
    """A field's steps without autograd's work between its parts, or between steps."""

    unrolled: Unrolled
    dropout: StepDropout | None

    @classmethod
    def of(
        cls,
        signal: Callable[[Tensor], Tensor],
        terms: Iterable[Bound],
        output: OutputBlock,
        context: Context,
    ) -> Self | None:
        """The field of these parts, or None if one has no kernel."""
        dropout = None
        if isinstance(output, WithDropout) and isinstance(output.dropout, StepDropout):
            dropout, output = output.dropout, output.block
        if not isinstance(output, Tail) or signal not in (tanh, identity):
            return None
        if dropout is not None and not is_plain(dropout, StepDropout):
            return None
        per_row, per_graph, mean = [], [], identity
        for term in terms:
            if isinstance(term.step, Term) and not term.per_graph:
                per_row.append(term.step)
            elif isinstance(term.step, OfMean) and term.per_graph:
                per_graph.append(term.step.term)
                mean = term.step.mean  # type: ignore[assignment]
            else:
                return None
        sizes = context.structure.graph_sizes().to(context.like.dtype)
        steps = Steps(signal is tanh, tuple(per_row), tuple(per_graph), mean, sizes, output)
        return cls(Unrolled(steps), dropout)

    def steps(
        self, z: Tensor, count: int = 1, alpha: float = 1.0, watch: Watch | None = None
    ) -> Tensor:
        """Take ``count`` steps, each damped by ``alpha``; this is the solver's ``Unroll``."""
        rate = self.dropout.p if self.dropout is not None and self.dropout.training else 0.0
        seeds = [draw_seed() if rate else 0 for _ in range(count)]
        return self.unrolled(z.contiguous(), Schedule(float(alpha), float(rate), seeds), watch)
