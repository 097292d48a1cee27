"""Train SAN and SILVASimplicialNetwork to classify edge flows and to impute citation counts.

    python examples/simplicial.py FOLDER --task ocean synthetic imputation --seeds 0 1 2 3 4

FOLDER holds ocean_drifters.npz, synthetic_flow.npz and citation_complex.npz; it defaults to
$SILVA_DATA/Simplicial. docs/guide/complexes.md describes the files and gives the results.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import SimplicialComplex, build_mlp_head
from silva_presets_graph import SAN, SILVASimplicialNetwork

WIDTH = 16
BATCH_SIZE = 16
Scores = dict[str, float]


def flow_head() -> nn.Sequential:
    """Pooled features differ little from flow to flow, so they are standardised first."""
    return nn.Sequential(nn.BatchNorm1d(WIDTH), build_mlp_head(WIDTH, 2, [WIDTH]))


class FlowSAN(nn.Module):
    """A signed SAN whose absolute values are pooled, so that orientations do not matter."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.san = SAN(channels, WIDTH, weighting="signed", activation=torch.tanh)
        self.head = flow_head()

    def forward(self, x: Tensor, complex: SimplicialComplex) -> Tensor:
        y = self.san(x, *complex.neighbourhoods(1), projector=complex.projector(1, exact=True))
        logits: Tensor = self.head(y.tanh().abs().mean(-2))
        return logits


def flow_silva(channels: int) -> nn.Module:
    model = SILVASimplicialNetwork(
        channels,
        WIDTH,
        2,
        task="complex",
        weighting="signed",
        harmonic="exact",
        alphas=[1.0],
        max_iter=4,
        contraction=0.9,
    )
    model.head = flow_head()
    return model


class CountSAN(nn.Module):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank, self.san = rank, SAN(2, WIDTH, 1, activation=torch.tanh)

    def forward(self, x: Tensor, complex: SimplicialComplex) -> Tensor:
        projector = complex.projector(self.rank)
        return self.san(x, *complex.neighbourhoods(self.rank), projector=projector)


def count_silva(rank: int) -> nn.Module:
    return SILVASimplicialNetwork(2, WIDTH, 1, rank=rank, alphas=[1.0], max_iter=4)


def train(model: nn.Module, losses: Iterator[Tensor], steps: int, lr: float) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps, pct_start=0.1)
    for loss in losses:
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    model.eval()


def flow_channels(flows: Tensor, complex: SimplicialComplex, references: Tensor) -> Tensor:
    """Each flow, its harmonic part, and flows that say where it runs and in which direction."""
    x = flows[..., None]
    fixed = torch.cat([complex.harmonic_basis(1), references], dim=1).expand(len(x), -1, -1)
    return torch.cat([x, complex.projector(1, exact=True)(x), fixed], dim=2)


def classify(path: Path, epochs: int, name: str, seed: int) -> Scores:
    """Accuracy on a fifth of the training flows, and on the test flows in two orientations."""
    torch.manual_seed(seed)
    with np.load(path) as data:
        complex = SimplicialComplex.from_incidences(data["B1"], data["B2"])
        # The synthetic x_test does not agree with B1; x_test_aligned holds the same paths.
        tested = "x_test_aligned" if "x_test_aligned" in data else "x_test"
        flows, test_flows = (torch.tensor(data[key]).float() for key in ("x_train", tested))
        labels, test_labels = (torch.tensor(data[key]) for key in ("y_train", "y_test"))
    held_out, kept = torch.randperm(len(flows)).tensor_split([len(flows) // 5])
    references = torch.linalg.svd(flows[kept], full_matrices=False).Vh[:2].T
    x = flow_channels(flows, complex, references)
    scales = x[kept].square().mean((0, 1)).sqrt()

    model = {"SAN": FlowSAN, "SILVA": flow_silva}[name](x.shape[2])
    orders = [kept[torch.randperm(len(kept))] for _ in range(epochs)]
    batches = [batch for order in orders for batch in torch.split(order, BATCH_SIZE)]
    losses = (functional.cross_entropy(model(x[b] / scales, complex), labels[b]) for b in batches)
    train(model, losses, len(batches), lr=0.02)

    @torch.no_grad()
    def accuracy(x: Tensor, complex: SimplicialComplex, labels: Tensor) -> float:
        logits = torch.cat([model(part / scales, complex) for part in torch.split(x, BATCH_SIZE)])
        return 100 * float((logits.argmax(1) == labels).double().mean())

    flips = torch.rand(complex.num_simplices(1)) < 0.5
    flipped, signs = complex.reoriented(1, flips), 1 - 2 * flips.float()
    flipped_x = flow_channels(test_flows * signs, flipped, references * signs[:, None])
    return {
        "validation": accuracy(x[held_out], complex, labels[held_out]),
        "test": accuracy(flow_channels(test_flows, complex, references), complex, test_labels),
        "flipped": accuracy(flipped_x, flipped, test_labels),
    }


def impute(path: Path, rank: int, name: str, seed: int, steps: int = 100) -> Scores:
    """Scores on the 30% of counts that the published mask number ``seed`` leaves out."""
    torch.manual_seed(seed)
    with np.load(path) as data:
        complex = SimplicialComplex.from_simplices(data[f"simplices_{r}"] for r in range(rank + 2))
        level = data["missing_percent"].tolist().index(30)
        counts = torch.tensor(data[f"cochain_{rank}"]).float()
        known = ~torch.tensor(data[f"missing_{rank}"][level, seed % 10])
        fill = float(data[f"fill_{rank}"][level, seed % 10])
    values = torch.where(known, counts / fill, 1).log()
    model = {"SAN": CountSAN, "SILVA": count_silva}[name](rank)

    def predict(shown: Tensor) -> Tensor:
        out: Tensor = model(torch.stack([values * shown, shown.float()], dim=1), complex)
        return out[:, 0]

    # A loss on entries that the model can see would only teach it to copy them.
    hidden = (known & (torch.rand(len(known)) < 0.2) for _ in range(steps))
    train(model, ((predict(known & ~h) - values)[h].abs().mean() for h in hidden), steps, lr=0.01)

    scores = {}
    for label, guess in (("", fill * predict(known).detach().exp()), ("fill ", fill)):
        errors = (counts - guess)[~known].abs()
        scores[f"{label}within 5%"] = 100 * float((errors <= 0.05 * counts[~known]).float().mean())
        scores[f"{label}MAE"] = float(errors.mean())
    return scores


def report(title: str, run: Callable[[str, int], Scores], seeds: list[int]) -> None:
    def show(label: str, scores: Scores) -> None:
        print(label, *(f"{key} {value:.2f}" for key, value in scores.items()), sep=", ", flush=True)

    for name in ("SAN", "SILVA"):
        runs = []
        for seed in seeds:
            runs.append(run(name, seed))
            show(f"{title}, {name}, seed {seed}", runs[-1])
        show(f"{title}, {name}, mean", {k: sum(r[k] for r in runs) / len(runs) for k in runs[0]})


def main() -> None:
    tasks = ["ocean", "synthetic", "imputation"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path(os.environ.get("SILVA_DATA", "data"), "Simplicial")
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    parser.add_argument("--task", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    arguments = parser.parse_args()

    def file(name: str) -> Path:
        path = Path(arguments.folder, name)
        if not path.is_file():
            parser.error(f"{path} does not exist; name the folder that holds {name}")
        return path

    if "ocean" in arguments.task:
        report("ocean", partial(classify, file("ocean_drifters.npz"), 20), arguments.seeds)
    if "synthetic" in arguments.task:
        report("synthetic", partial(classify, file("synthetic_flow.npz"), 3), arguments.seeds)
    if "imputation" in arguments.task:
        for rank in range(3):
            report(
                f"rank {rank}", partial(impute, file("citation_complex.npz"), rank), arguments.seeds
            )


if __name__ == "__main__":
    main()
