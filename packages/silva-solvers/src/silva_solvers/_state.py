"""The edge of a solve: a user's state is checked and flattened here, once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from silva_solvers._checks import check_integer
from silva_solvers._precision import Precision, autocast_enabled
from silva_solvers._scope import Scope
from silva_solvers.systems import Systems


class Structure:
    """The tree, shapes, dtypes and device of a state, which a transition must preserve."""

    def __init__(self, z: Any) -> None:
        self._tree: pytree.TreeSpec | None
        leaves, self._tree = ([z], None) if isinstance(z, Tensor) else pytree.tree_flatten(z)
        if not leaves:
            raise ValueError("The state holds no tensor.")
        for leaf in leaves:
            if not isinstance(leaf, Tensor) or not leaf.is_floating_point():
                kind = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
                raise TypeError(
                    "The state must be a real floating-point tensor, or a pytree of them; "
                    f"got {kind}."
                )
            if leaf.device != leaves[0].device:
                raise ValueError(
                    f"The state must be on one device; got {leaves[0].device} and {leaf.device}."
                )
        self.shapes = [leaf.shape for leaf in leaves]
        self.dtypes = [leaf.dtype for leaf in leaves]
        self.device = leaves[0].device

    def build(self, leaves: list[Tensor]) -> Any:
        return leaves[0] if self._tree is None else pytree.tree_unflatten(leaves, self._tree)

    def split(self, tree: Any, what: str) -> list[Any]:
        """The leaves of a tree like the state's. Dictionary keys may come in any order."""
        if self._tree is None:
            return [tree]
        try:
            return list(self._tree.flatten_up_to(tree))
        except ValueError as error:
            raise ValueError(f"{what} does not have the state's structure: {error}") from None

    def leaves(self, z: Any, what: str = "The transition's output") -> list[Tensor]:
        return [self._checked(leaf, i, what) for i, leaf in enumerate(self.split(z, what))]

    def evaluate(self, f: Callable[[Any], Any], z: list[Tensor], scope: Scope) -> list[Tensor]:
        """One checked call of the transition, from leaves to leaves."""
        versions = _versions(z)
        fz = scope.evaluate(f, self.build(z))
        if _versions(z) != versions:
            raise ValueError(
                "The transition changed the state in place, which hides the residual. It must "
                "return a new tensor: look for inplace=True, += or a reused output buffer."
            )
        return self.leaves(fz)

    def _checked(self, leaf: object, position: int, what: str) -> Tensor:
        if not isinstance(leaf, Tensor):
            raise TypeError(
                f"{what} does not have the state's structure: expected a tensor, "
                f"got {type(leaf).__name__}."
            )
        shape, dtype = self.shapes[position], self.dtypes[position]
        if leaf.shape != shape:
            raise ValueError(
                f"{what} has shape {tuple(leaf.shape)}, but the state has shape {tuple(shape)}. "
                "They must be equal."
            )
        if leaf.device != self.device:
            raise ValueError(
                f"{what} is on device {leaf.device}, but the state is on {self.device}."
            )
        if leaf.dtype == dtype:
            return leaf
        if autocast_enabled(self.device) and leaf.is_floating_point():
            return leaf.to(dtype)
        raise ValueError(
            f"{what} has dtype {leaf.dtype}, but the state has dtype {dtype}. Cast one of them."
        )


class Layout:
    """Maps a state to the ``(rows, width)`` matrix that solvers work on, and back."""

    def __init__(
        self, structure: Structure, batch_dims: int, batch: Any, num_systems: int | None
    ) -> None:
        self.structure = structure
        self.precision = Precision.of(structure.dtypes, structure.device)
        indices = check_systems(structure, batch_dims, batch, num_systems)
        shapes = structure.shapes
        # Leaves with rows of their own cannot sit side by side, so each element becomes a row.
        self._axis = 0 if len(indices) > 1 else 1
        if len(indices) > 1:
            self._blocks = [(math.prod(shape), 1) for shape in shapes]
            pairs = zip(indices, shapes, strict=True)
            index = torch.cat([i.repeat_interleave(math.prod(s[1:])) for i, s in pairs])
            self.systems = _ragged_systems(index, num_systems)
        elif indices and num_systems != 1:
            self._blocks = [(shape[0], math.prod(shape[1:])) for shape in shapes]
            self.systems = _ragged_systems(indices[0], num_systems)
        else:
            if indices:
                _ragged_systems(indices[0], num_systems)
            dims = 0 if indices else batch_dims
            self._blocks = [(math.prod(s[:dims]), math.prod(s[dims:])) for s in shapes]
            self.systems = Systems(self._blocks[0][0])

    def flatten(self, z: Any, what: str = "The state") -> Tensor:
        return self.join(self.structure.leaves(z, what))

    def unflatten(self, flat: Tensor) -> Any:
        return self.structure.build(self._split(flat))

    def flat_transition(self, f: Callable[[Any], Any], scope: Scope) -> Callable[[Tensor], Tensor]:
        return lambda z: self.join(self.structure.evaluate(f, self._split(z), scope))

    @property
    def rounding(self) -> Callable[[Tensor], Tensor] | None:
        """Rounds a flat state as the transition will see it; ``None`` if that loses nothing."""
        if all(dtype == self.precision.dtype for dtype in self.structure.dtypes):
            return None
        return lambda z: self.join(self._split(z))

    def join(self, leaves: list[Tensor]) -> Tensor:
        pairs = zip(leaves, self._blocks, strict=True)
        parts = [_as(leaf, block, self.precision.dtype) for leaf, block in pairs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, self._axis)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = [flat]
        if len(self._blocks) > 1:
            sizes = [block[self._axis] for block in self._blocks]
            parts = [part.clone() for part in torch.split(flat, sizes, self._axis)]
        triples = zip(parts, self.structure.shapes, self.structure.dtypes, strict=True)
        return [_as(part, shape, dtype) for part, shape, dtype in triples]


def _as(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    # Even a reshape or cast that changes nothing costs microseconds, on every step.
    tensor = tensor if tensor.shape == shape else tensor.reshape(shape)
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _versions(leaves: list[Tensor]) -> list[int]:
    if torch.compiler.is_compiling():
        return []
    return [leaf._version for leaf in leaves if not leaf.is_inference()]


def check_systems(
    structure: Structure, batch_dims: int, batch: Any, num_systems: int | None
) -> list[Tensor]:
    """Check all that needs no read of a tensor's values; return the index tensors of ``batch``."""
    shapes = structure.shapes
    if num_systems is not None and not isinstance(num_systems, (int, torch.SymInt)):
        check_integer("num_systems", num_systems, 0)
    if batch is None:
        for shape in shapes:
            if len(shape) < batch_dims or shape[:batch_dims] != shapes[0][:batch_dims]:
                raise ValueError(
                    f"anderson_batch_dims={batch_dims} needs that many leading dimensions, the "
                    f"same in every tensor of the state; got shapes {[tuple(s) for s in shapes]}."
                )
        if num_systems is not None and num_systems != math.prod(shapes[0][:batch_dims]):
            raise ValueError(
                f"num_systems={num_systems} does not fit a state of shape {tuple(shapes[0])} with "
                f"anderson_batch_dims={batch_dims}. Pass batch to give each row's system."
            )
        return []
    if batch_dims:
        raise ValueError(
            f"Both batch and anderson_batch_dims={batch_dims} say which entries form a system. "
            "Give only one of them."
        )
    indices = [batch] if isinstance(batch, Tensor) else structure.split(batch, "batch")
    for index, shape in zip(indices * len(shapes), shapes, strict=False):
        if not isinstance(index, Tensor) or index.dtype not in (torch.int64, torch.int32):
            kind = index.dtype if isinstance(index, Tensor) else type(index).__name__
            raise TypeError(f"batch must be an int64 or int32 tensor; got {kind}.")
        if index.dim() != 1 or index.shape != shape[:1]:
            raise ValueError(
                f"batch must have one entry per row of the state; got shape {tuple(index.shape)} "
                f"for a state of shape {tuple(shape)}."
            )
        if index.device != structure.device:
            raise ValueError(
                f"batch is on device {index.device}, but the state is on {structure.device}."
            )
    return indices


def _ragged_systems(index: Tensor, count: int | None) -> Systems:
    if count is None and index.is_meta:
        raise ValueError("batch holds no values on the meta device, so pass num_systems too.")
    if count is None:
        count = int(index.max()) + 1 if index.numel() else 0
    if torch.compiler.is_compiling():
        torch._check(count >= min(1, index.numel()))
        return Systems(count, index)
    try:
        # An accelerator checks the range by itself later, and the host need not wait for it.
        index.new_zeros(max(count, 0)).index_select(0, index)
    except (IndexError, RuntimeError):
        stray = int(index.min() if index.min() < 0 else index.max())
        raise ValueError(
            f"batch holds the id {stray}. Ids count from 0 and stay below num_systems={count}."
        ) from None
    return Systems(check_integer("num_systems", count, 0), index)
