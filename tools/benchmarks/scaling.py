"""How time and memory grow with the job, and the largest jobs. Each case has its own process."""

import argparse
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.measure import median_times, print_table
from silva_operators import SimplicialComplex
from silva_presets_graph import SAN, SILVAGraphPresetNetwork, SILVASimplicialNetwork
from silva_presets_molecular import SILVAMolecularRegressor
from silva_presets_vision import SILVAVisionVectorClassifier

Job = Callable[[], tuple[nn.Module, dict[str, Any]]]


def _random_graphs(count: int, nodes: int, edges: int) -> dict[str, Tensor]:
    offsets = torch.arange(count).repeat_interleave(edges) * nodes
    inputs = {"edge_index": torch.randint(nodes, (2, count * edges)) + offsets}
    if count > 1:
        inputs["batch"] = torch.arange(count).repeat_interleave(nodes)
    return inputs


def _graphs(count: int, nodes: int, edges: int, **options: Any) -> tuple[nn.Module, Any]:
    inputs = {"x": torch.randn(count * nodes, 16), **_random_graphs(count, nodes, edges)}
    return SILVAGraphPresetNetwork(16, 64, 8, **options), inputs


def _molecules(count: int) -> tuple[nn.Module, Any]:
    ids = {"x": torch.randint(21, (count * 23,)), "edge_attr": torch.randint(4, (count * 50,))}
    return SILVAMolecularRegressor(64), ids | _random_graphs(count, 23, 50)


def _images(count: int) -> tuple[nn.Module, Any]:
    return SILVAVisionVectorClassifier(784, 64, 10), {"x": torch.rand(count, 784)}


def _mesh(equilibrium: bool, side: int = 578) -> tuple[nn.Module, Any]:
    """Signals of width 32 on the edges of a triangulated grid."""
    corners = torch.arange((side + 1) ** 2).view(side + 1, -1)[:-1, :-1].reshape(-1, 1)
    halves = [corners + torch.tensor([0, middle, side + 2]) for middle in (1, side + 1)]
    cells = SimplicialComplex.from_simplices(torch.cat(halves))
    x = torch.randn(cells.num_simplices(1), 32)
    if equilibrium:
        return SILVASimplicialNetwork(32, 32, 1), {"x": x, "complex": cells}
    up, down = cells.laplacian_up(1), cells.laplacian_down(1)
    return SAN(32, 32), {"x": x, "laplacian_up": up, "laplacian_down": down}


GROWTH: dict[str, tuple[Job, Job]] = {
    "cora-sized graph, 10x nodes and edges": (
        partial(_graphs, 1, 2_700, 10_500),
        partial(_graphs, 1, 27_000, 105_000),
    ),
    "10,000 nodes, 100,000 edges, 10x both": (
        partial(_graphs, 1, 10_000, 100_000),
        partial(_graphs, 1, 100_000, 1_000_000),
    ),
    "10,000 nodes, 100,000 edges, 10x edges": (
        partial(_graphs, 1, 10_000, 100_000),
        partial(_graphs, 1, 10_000, 1_000_000),
    ),
    "32 cluster-sized graphs, 10x batch": (
        partial(_graphs, 32, 120, 4_500),
        partial(_graphs, 320, 120, 4_500),
    ),
    "128 molecules, 10x batch": (partial(_molecules, 128), partial(_molecules, 1_280)),
    "128 images, 10x batch": (partial(_images, 128), partial(_images, 1_280)),
}
LARGEST: dict[str, Job] = {
    "500,000 nodes, 5 million edges, implicit": partial(
        _graphs, 1, 500_000, 5_000_000, backward_mode="implicit"
    ),
    "top-k attention on 50,000 nodes": partial(_graphs, 1, 50_000, 200_000, attention_mode="topk"),
    "SAN on a grid of a million edges": partial(_mesh, equilibrium=False),
    "the simplicial equilibrium on that grid": partial(_mesh, equilibrium=True),
}


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _measure(job: Job, rounds: int, device: torch.device, threads: int) -> tuple[float, int, int]:
    """Seconds per training step, and the peak memory before the job and after it."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    before = _peak_bytes(device)
    model, inputs = job()
    model.to(device)
    inputs = {name: x.to(device) if isinstance(x, Tensor) else x for name, x in inputs.items()}

    def step() -> None:
        model(**inputs).square().mean().backward()

    seconds = median_times({"step": step}, rounds, device, warm_up=rounds > 1)["step"]
    return seconds, before, _peak_bytes(device)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("bench scaling", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names hold one of these")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args(argv)

    def run(job: Job, rounds: int) -> tuple[float, int, int]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_measure, job, rounds, options.device, options.threads).result()

    def is_wanted(name: str) -> bool:
        return not options.words or any(word in name for word in options.words)

    def growth() -> Iterator[list[str]]:
        for name in filter(is_wanted, GROWTH):
            runs = [run(job, rounds=3) for job in GROWTH[name]]
            times = [1e3 * seconds for seconds, _, _ in runs]
            sizes = [(after - before) / 1e6 for _, before, after in runs]
            yield [name, *(f"{a:,.0f} to {b:,.0f} ({b / a:.1f}x)" for a, b in (times, sizes))]

    def largest() -> Iterator[list[str]]:
        for name in filter(is_wanted, LARGEST):
            seconds, _, peak = run(LARGEST[name], rounds=1)
            yield [name, f"{seconds:.0f}", f"{peak / 1e9:.1f}"]

    print_table(("Job", "Training step, ms", "Added peak memory, MB"), growth())
    print()
    print_table(("Job", "Training step, s", "Peak memory of the process, GB"), largest())
