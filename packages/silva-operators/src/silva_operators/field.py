"""A layer bound to one input: the map whose fixed point the layer returns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from silva_operators.binding import Bound, Context
from silva_operators.branches import summed
from silva_operators.fusion import FusedField, can_fuse
from silva_operators.kernels.dispatch import no_autocast
from silva_operators.output import OutputBlock
from silva_solvers import SolverConfig, SolverResult, fixed_point, solve_equilibrium


@dataclass(frozen=True)
class Field:
    """The map :math:`f(z)` of one layer for one input, with all set-up done.

    Get one from :meth:`SILVALayer.bind` or :func:`record_fields`; pass its :meth:`step` to
    :func:`spectral_radius` and the other diagnostics.
    """

    context: Context
    signal: Callable[[Tensor], Tensor]
    terms: dict[str, list[Bound]]
    output: OutputBlock
    config: SolverConfig
    start: Tensor
    """The state that a solve begins with."""
    separable: bool
    """Whether every term keeps graphs apart, so that each graph is solved on its own."""
    lipschitz: float | None = None
    override: Callable[[Tensor], Tensor] | None = None
    name: str = ""
    """The layer's path in the model, when recorded."""

    def __post_init__(self) -> None:
        self._fused_at(self.start)  # now, so that no step does any set-up

    @property
    def stimulus(self) -> Tensor:
        """:math:`S(x)`."""
        return self.context.like

    def step(self, z: Tensor) -> Tensor:
        """One undamped step."""
        if self.override is not None:
            return self.override(z)
        if (fused := self._fused_at(z)) is not None:
            return fused.steps(z)
        y = self.signal(z)
        sums: list[Tensor | None] = [None, None]
        for terms in self.terms.values():
            for term in terms:
                out, so_far = term.step(y), sums[term.per_graph]
                sums[term.per_graph] = out if so_far is None else so_far + out
        return self.output(sums[0], sums[1])

    def branches(self, z: Tensor) -> dict[str, Tensor]:
        """What ``"stimulus"`` and, if present, ``"self"``, ``"local"`` and ``"global"`` add at z.

        Each has the state's shape, and their sum is what the output block gets.
        """
        with no_autocast(z):
            y = self.signal(z)
            return {"stimulus": self.stimulus} | {
                role: summed(terms, self.context).step(y)
                for role, terms in self.terms.items()
                if terms
            }

    def solve(self, config: SolverConfig | None = None) -> SolverResult[Tensor]:
        """Find the fixed point, with the layer's settings unless others are given."""
        config = self.config if config is None else config
        with no_autocast(self.start):
            return solve_equilibrium(self.step, self.start, config, **self._options(config))

    def equilibrium(self) -> Tensor:
        """The state of :meth:`solve`, without the cost of its report."""
        with no_autocast(self.start):
            return fixed_point(self.step, self.start, self.config, **self._options(self.config))

    def _fused_at(self, z: Tensor) -> FusedField | None:
        return self._fused if self.override is None and can_fuse(z, self.stimulus) else None

    @cached_property
    def _fused(self) -> FusedField | None:
        terms = [term for role in self.terms.values() for term in role]
        return FusedField.of(self.signal, terms, self.output, self.context)

    def _options(self, config: SolverConfig) -> dict[str, Any]:
        structure = self.context.structure
        options: dict[str, Any] = {"lipschitz": self.lipschitz}
        if self.separable and structure.batch is not None and not config.anderson_batch_dims:
            options |= {"batch": structure.batch, "num_systems": structure.num_graphs}
        # Without a gradient a solve may stop early, so it goes step by step.
        if (fused := self._fused_at(self.start)) and fused.unrolled.needs_gradient(self.start):
            options["unroll"] = fused.steps
        return options


_recording: ContextVar[tuple[dict[nn.Module, str], list[Field]] | None]
_recording = ContextVar("recording", default=None)


@contextmanager
def record_fields(model: nn.Module) -> Iterator[list[Field]]:
    """Collect, in order, the :class:`Field` that each of the model's layers solves in the block."""
    fields: list[Field] = []
    token = _recording.set(({module: name for name, module in model.named_modules()}, fields))
    try:
        yield fields
    finally:
        _recording.reset(token)


def announce(layer: nn.Module, field: Field) -> None:
    if not torch.compiler.is_compiling() and (recording := _recording.get()) is not None:
        names, fields = recording
        if layer in names:
            fields.append(replace(field, name=names[layer]))
