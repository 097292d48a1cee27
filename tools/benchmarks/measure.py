"""Timing and memory accounting that treat every contender alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor


def median_times(
    runs: Mapping[str, Callable[[], object]],
    rounds: int,
    device: torch.device,
    warm_up: bool = True,
) -> dict[str, float]:
    """Seconds per call: the median of interleaved rounds."""

    def timed(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter() - start

    table = [{name: timed(run) for name, run in runs.items()} for _ in range(rounds + warm_up)]
    return {name: statistics.median(row[name] for row in table[warm_up:]) for name in runs}


def saved_bytes(forward: Callable[[], Tensor]) -> int:
    """The size of the distinct storages that a forward pass saves for backward."""
    storages: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> Tensor:
        parts = [tensor._indices(), tensor._values()] if tensor.is_sparse else [tensor]
        for part in parts:
            storages[part.untyped_storage().data_ptr()] = part.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        forward()
    return sum(storage.nbytes() for storage in storages.values())


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, a row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
