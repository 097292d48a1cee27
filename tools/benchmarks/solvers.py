"""Evaluations and time to a relative residual of 1e-5: silva-solvers against torchdeq."""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torchdeq.solver import get_solver

from silva_solvers import SolverConfig, fixed_point

TOLERANCE = 1e-5
# A solver that has not converged by then is shown as such. Picard alone gets more.
BUDGET = 300
SHORT_HISTORY = SolverConfig().history

Map = Callable[[Tensor], Tensor]


@dataclass
class Problem:
    name: str
    f: Map
    z0: Tensor
    batch: Tensor | None = None  # without it, each slice along dimension 0 is a system
    slow: bool = False


Solver = Callable[[Map, Problem], Tensor]


def problems(device: torch.device, seed: int) -> list[Problem]:
    """Contractions in float32: 32 samples of width 256, or 32 graphs with states of width 32."""
    torch.manual_seed(seed)
    width = 256
    rotation = torch.linalg.qr(torch.randn(width, width)).Q
    gaussian = torch.randn(width, width)
    links = torch.rand(width, width) * (torch.rand(width, width) < 0.02) + 1e-6
    symmetric = (rotation * torch.linspace(-0.99, 0.99, width) @ rotation.T).to(device)
    disc = (0.9 * gaussian / torch.linalg.eigvals(gaussian).abs().max()).to(device)
    bounded = (0.95 * gaussian / torch.linalg.matrix_norm(gaussian, 2)).to(device)
    markov = (0.99 * links / links.sum(1, keepdim=True)).to(device)
    x = torch.randn(32, width).to(device)

    sizes = torch.randint(10, 120, (32,))
    graphs = map(_normalised_graph, sizes.tolist())
    adjacency = torch.block_diag(*graphs).to(device)  # type: ignore[no-untyped-call]
    with warnings.catch_warnings(action="ignore"):  # sparse CSR announces that it is in beta
        adjacency = adjacency.to_sparse_csr()
    batch = torch.repeat_interleave(sizes).to(device)
    nodes = torch.randn(len(batch), 32).to(device)

    zeros = torch.zeros_like(x)
    return [
        Problem("symmetric, radius 0.99", lambda z: z @ symmetric + x, zeros, slow=True),
        Problem("Markov chain, radius 0.99", lambda z: z @ markov + x, zeros, slow=True),
        Problem("Gaussian matrix, radius 0.9", lambda z: z @ disc + x, zeros),
        Problem("tanh layer, norm 0.95", lambda z: torch.tanh(z @ bounded + x), zeros),
        Problem(
            "tanh layer, radius 0.99",
            lambda z: torch.tanh(z @ symmetric + 0.01 * x),
            zeros,
            slow=True,
        ),
        Problem(
            "ragged graphs, tanh, norm 0.99",
            lambda z: 0.99 * (adjacency @ z.tanh()) + 0.01 * nodes,
            torch.zeros_like(nodes),
            batch,
            slow=True,
        ),
    ]


def _normalised_graph(size: int) -> Tensor:
    edges = torch.rand(size, size) < 2 / size
    adjacency = (edges | edges.T | torch.eye(size, dtype=torch.bool)).float()
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale


def ours(solver: str, history: int = SHORT_HISTORY, budget: int = BUDGET) -> Solver:
    config = SolverConfig(
        solver=solver, max_iter=budget, tol=TOLERANCE, stop_mode="relative", history=history
    )
    dense = config.replace(anderson_batch_dims=1)
    return lambda f, p: fixed_point(f, p.z0, dense if p.batch is None else config, batch=p.batch)


def torchdeq(solver: str, **options: int) -> Solver:
    def solve(f: Map, problem: Problem) -> Tensor:
        settings = {"max_iter": BUDGET, "tol": TOLERANCE, "stop_mode": "rel", **options}
        if problem.batch is None:
            z: Tensor = get_solver(solver)(f, problem.z0, **settings)[0]
            return z
        # torchdeq has no ragged batches, so the graphs are one system, an easier tolerance.
        z = get_solver(solver)(lambda z: f(z[0])[None], problem.z0[None], **settings)[0]
        return z[0]

    return solve


CONTENDERS = {
    "Picard": ours("picard", budget=5000),
    "Anderson": ours("anderson"),
    "torchdeq Anderson": torchdeq("anderson"),
    "Broyden": ours("broyden"),
    f"torchdeq Broyden, {SHORT_HISTORY} pairs": torchdeq("broyden", LBFGS_thres=SHORT_HISTORY),
    "Broyden, all pairs": ours("broyden", history=BUDGET),
    "torchdeq Broyden, all pairs": torchdeq("broyden"),
}
# Each of ours against the peer with the same memory.
RIVALS = list(zip(list(CONTENDERS)[1::2], list(CONTENDERS)[2::2], strict=True))


@dataclass
class Score:
    evaluations: int
    converged: bool
    seconds: float = 0.0

    def __str__(self) -> str:
        return f"{'' if self.converged else '>'}{self.evaluations} ({self.seconds * 1e3:.1f} ms)"


def count_evaluations(solver: Solver, problem: Problem) -> Score:
    """Count the calls of f, and check the answer independently of what the solver claims."""
    calls = 0

    def counted(z: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        return problem.f(z)

    z = solver(counted, problem)
    fz = problem.f(z)
    systems = len(z) if problem.batch is None else 1
    relative = (fz - z).reshape(systems, -1).norm(dim=1) / fz.reshape(systems, -1).norm(dim=1)
    return Score(calls, bool(relative.max() <= 1.05 * TOLERANCE))


def measure(problem: Problem, repeats: int) -> dict[str, Score]:
    scores = {name: count_evaluations(solver, problem) for name, solver in CONTENDERS.items()}
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(repeats):
        for name, solver in CONTENDERS.items():
            start = time.perf_counter()
            solver(problem.f, problem).sum().item()  # reading a value waits for the device
            times[name].append(time.perf_counter() - start)
    for name, score in scores.items():
        score.seconds = statistics.median(times[name])
    return scores


def misses(problem: Problem, scores: dict[str, Score]) -> list[str]:
    found = []
    for name, rival in RIVALS:
        mine, theirs = scores[name], scores[rival]
        if not mine.converged or (
            theirs.converged
            and (mine.evaluations > theirs.evaluations or mine.seconds > theirs.seconds)
        ):
            found.append(f"{problem.name}: {name} {mine}, {rival} {theirs}")
    if problem.slow and 3 * scores["Anderson"].evaluations > scores["Picard"].evaluations:
        found.append(f"{problem.name}: Anderson needs over a third of Picard's evaluations")
    return found


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="solvers", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each contender")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.repeats < 1:
        parser.error(f"--repeats must be at least 1; got {args.repeats}")

    print(
        f"Evaluations of f (median time) to a relative residual of {TOLERANCE:g}, on "
        f"{args.device} with {torch.get_num_threads()} threads. '>' did not get there.\n"
    )
    print("| Problem |", " | ".join(CONTENDERS), "|")
    print("|---" * (len(CONTENDERS) + 1) + "|")
    missed = []
    with torch.no_grad():
        for problem in problems(args.device, args.seed):
            scores = measure(problem, args.repeats)
            print(f"| {problem.name} |", " | ".join(map(str, scores.values())), "|", flush=True)
            missed += misses(problem, scores)
    print("\nTargets missed:" if missed else "\nAll targets met.", *missed, sep="\n- ")


if __name__ == "__main__":
    main(sys.argv[1:])
