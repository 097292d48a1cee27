"""Bind once, step often: the contract between a layer and its operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.kernels.dispatch import is_autocast, no_autocast
from silva_operators.shortcuts import affine_parts, skippable
from silva_operators.structure import Structure

Norm = Literal["max", "l2"]
"""``"max"`` is the largest of the rows' Euclidean lengths; ``"l2"`` that of the whole state."""


@dataclass(frozen=True)
class Context:
    """What an operator may know before a solve."""

    structure: Structure
    like: Tensor
    """A tensor with the state's shape, dtype and device."""
    x: Tensor | None = None
    """The layer's input."""
    anchor: Tensor | None = None
    """Set in a contractive field: the signal that attention, gates and neighbourhoods come from.
    The operator must then return a :attr:`Bound.gain`."""
    norm: Norm = "max"
    """The norm of that gain."""
    frozen: Tensor | None = None
    """If set, the signal that discrete neighbourhoods are chosen from."""


@dataclass(frozen=True)
class Bound:
    """An operator, bound to one solve."""

    step: Callable[[Tensor], Tensor]
    """A pure function of the signal."""
    gain: Tensor | None = None
    """Its Lipschitz bound in a contractive field: one number, or one per graph."""
    per_graph: bool = False
    """Whether ``step`` gives one row per graph, to be shared by that graph's rows."""


class Operator(nn.Module):
    """Base of the operators that do their set-up once per solve, in :meth:`bind`.

    Any module can be a branch; subclass :class:`LocalTerm` or :class:`GlobalTerm` only to move work
    out of the loop. Operators hold no per-solve state.

    Args:
        dim: The width of the signal.
    """

    discrete = False
    """Whether it chooses neighbours from the signal, which makes it discontinuous."""
    natural_norm: Norm = "max"
    """The norm in which it expands least."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        check_positive(dim=dim)
        self.dim = dim

    def bind(self, context: Context) -> Bound:
        """Do everything that does not depend on the signal. The step must keep graphs apart."""
        raise NotImplementedError(f"{type(self).__name__} must define bind(context).")

    def output_weights(self) -> list[Tensor]:
        """The weights that its response is proportional to; ``init="stable"`` shrinks them."""
        return []

    def check_signal(self, z: Tensor) -> None:
        """Raise unless the signal has a shape that the operator takes."""
        if z.dim() != 2 or z.shape[1] != self.dim:
            raise ValueError(
                f"{type(self).__name__}({self.dim}) needs a signal of shape (rows, {self.dim}) but "
                f"got {tuple(z.shape)}; build it with the layer's hidden_dim."
            )

    def read(self, projection: nn.Module, context: Context) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of one of its projections of the signal."""
        return affine_parts(projection, self.dim, context.like)

    def read_scaled(
        self, projection: nn.Module, context: Context, scale: float
    ) -> tuple[Tensor, Tensor | None]:
        """The same, with a constant factor folded in."""
        weight, bias = self.read(projection, context)
        return weight * scale, None if bias is None else bias * scale

    def run_once(self, z: Tensor, structure: Structure) -> Tensor:
        """Bind and take one step: what ``forward`` does."""
        self.check_signal(z)
        z = in_weight_precision(z, self)
        with no_autocast(z):
            bound = self.bind(Context(structure, z))
            out = bound.step(z)
        return structure.to_rows(out).contiguous() if bound.per_graph else out


def in_weight_precision(tensor: Tensor, module: nn.Module) -> Tensor:
    """Undo autocast's narrowing: its rounding noise would keep a solve from converging."""
    if not (is_autocast(tensor) and tensor.is_floating_point()):
        return tensor
    weights = list(module.parameters())
    return tensor.to(weights[0].dtype if weights else torch.float32)


class LocalTerm(Operator):
    """An operator over each row's neighbours."""

    @skippable
    def forward(
        self,
        z: Tensor,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Apply the operator to a (nodes, dim) signal; the rest is as in :class:`Structure`."""
        return self.run_once(z, Structure(z, edge_index, edge_attr, batch))

    if TYPE_CHECKING:
        __call__ = forward


class GlobalTerm(Operator):
    """An operator over a whole graph or sample."""

    @skippable
    def forward(self, z: Tensor, batch: Tensor | None = None) -> Tensor:
        """Apply the operator to a (nodes, dim) signal; ``batch`` is each row's graph."""
        return self.run_once(z, Structure(z, batch=batch))

    if TYPE_CHECKING:
        __call__ = forward
