"""Dealing batches to processes, in an order that depends only on the seed and the epoch."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from silva_train.errors import UserError


def seed_all(*keys: int) -> int:
    """Seed Python, NumPy and torch from ``keys``, and return the seed."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed formats a stack trace for each absent accelerator, which takes milliseconds.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)
    return seed


class Batches:
    """One process's view of a loader that every process holds in full."""

    def __init__(self, loader: Iterable[Any], name: str, rank: int, world: int) -> None:
        try:
            self._count = len(loader) if isinstance(loader, Sized) else -1
        except TypeError:
            self._count = -1
        if self._count < 0:
            raise UserError(f"the {name} loader has no len(); pass a DataLoader or a list")
        if not self._count:
            raise UserError(f"the {name} loader is empty")
        if isinstance(getattr(loader, "sampler", None), DistributedSampler):
            raise UserError(
                f"the {name} loader has a DistributedSampler; remove it, since batches are "
                "divided among the processes here"
            )
        self._loader, self._rank, self._world = loader, rank, world

    @property
    def steps(self) -> int:
        """The number of optimiser steps in an epoch."""
        return self._count if _is_indexed(self._loader) else -(-self._count // self._world)

    def for_training(self, seed: int, epoch: int) -> Iterator[tuple[Any, bool]]:
        """Yield this process's batch for each step, and whether it counts.

        A batch of samples is divided among the processes, so a step sees the same samples however
        many there are. Ready-made batches cannot be divided, and are dealt out whole. A process
        left with nothing gets a batch that does not count, since it must still join the step.
        """
        self._seed(seed, epoch)
        rank, world = self._rank, self._world
        if _is_indexed(self._loader):
            # BatchNorm cannot train on one sample, so the first process takes a small batch whole.
            shares = [
                (batch[rank::world], True) if len(batch) >= 2 * world else (batch, rank == 0)
                for batch in _index_batches(self._loader)
            ]
            seed_all(seed, epoch, rank + 1)
            loaded = _load(self._loader, [indices for indices, _ in shares])
            yield from zip(loaded, (counts for _, counts in shares), strict=True)
            return
        batches = iter(self._loader)
        for step in itertools.count():
            dealt = list(itertools.islice(batches, world))
            if not dealt:
                return
            if step == 0:
                seed_all(seed, epoch, rank + 1)
            yield dealt[rank % len(dealt)], rank < len(dealt)

    def for_evaluation(self, seed: int) -> Iterator[tuple[int, Any]]:
        """Yield this process's batches with their positions; each goes to exactly one process."""
        self._seed(seed, 0)
        rank, world = self._rank, self._world
        if _is_indexed(self._loader):
            batches = _load(self._loader, _index_batches(self._loader)[rank::world])
        else:
            batches = itertools.islice(self._loader, rank, None, world)
        return zip(itertools.count(rank, world), batches)

    def _seed(self, seed: int, epoch: int) -> None:
        shared = seed_all(seed, epoch)
        for owner in (self._loader, getattr(self._loader, "sampler", None)):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                generator.manual_seed(shared)


def unpack(batch: Any) -> tuple[Any, Tensor]:
    """Return the inputs and labels of a pair, or of an object with ``y`` such as a PyG batch."""
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    inputs, labels = batch if is_pair else (batch, getattr(batch, "y", None))
    if not isinstance(labels, Tensor):
        raise UserError(
            f"a loader gave a {type(batch).__name__}; each batch must be a pair (inputs, labels) "
            "whose labels are a tensor, or have them as its attribute y"
        )
    return inputs, labels


def to_model(inputs: Any, model: nn.Module) -> Any:
    """Return ``inputs`` on the device, and in the floating-point type, of ``model``."""
    weight = next(weight for weight in model.parameters() if weight.is_floating_point())
    return _move(inputs, weight.device, weight.dtype)


def _move(value: Any, device: torch.device, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(device, dtype if value.is_floating_point() else value.dtype)
    if isinstance(value, tuple | list):
        items = [_move(item, device, dtype) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, Mapping):
        return {key: _move(item, device, dtype) for key, item in value.items()}
    if hasattr(value, "apply") and hasattr(value, "stores"):  # PyG data, which moves in place
        return copy.copy(value).apply(lambda item: _move(item, device, dtype))
    if hasattr(value, "to") and (device.type, dtype) != ("cpu", torch.float32):
        return value.to(device=device, dtype=dtype)
    return value


def _is_indexed(loader: Iterable[Any]) -> TypeGuard[DataLoader[Any]]:
    """Whether ``loader`` does no more than collate the samples at lists of indices."""
    return (
        isinstance(loader, DataLoader)
        and loader.batch_sampler is not None
        and not isinstance(loader.dataset, IterableDataset)
        and type(loader).__iter__ is DataLoader.__iter__
        and type(loader)._get_iterator is DataLoader._get_iterator
    )


def _index_batches(loader: DataLoader[Any]) -> list[list[int]]:
    assert loader.batch_sampler is not None
    return [list(batch) for batch in loader.batch_sampler]


def _load(loader: DataLoader[Any], batches: Sequence[list[int]]) -> Iterable[Any]:
    return DataLoader(
        loader.dataset,
        batch_sampler=batches,
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        prefetch_factor=loader.prefetch_factor,
    )
