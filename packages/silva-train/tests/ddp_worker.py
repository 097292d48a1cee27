"""Trains several small cases on ``devices`` processes, and saves what each process ends with."""

import math
import os
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from silva_solvers import DEQLayer, SolverConfig
from silva_train import Objective, TrainingConfig, UserError, fit


class Network(nn.Module):
    """A row's last input multiplies the state's gradient: at 1 the adjoint has no solution."""

    def __init__(self, mode):
        super().__init__()
        self.stimulus, self.mix, self.head = nn.Linear(2, 4), nn.Linear(4, 4), nn.Linear(4, 2)
        config = SolverConfig(backward_mode=mode, max_iter=40, tol=1e-12, anderson_batch_dims=1)
        self.layer = DEQLayer(self.step, config.replace(backward_max_iter=40, backward_tol=1e-12))

    def step(self, z, x):
        settles = torch.tanh(self.stimulus(x[:, :2]) + 0.3 * self.mix(z))
        no_adjoint = z - z.detach() + settles.detach()
        return torch.where(x[:, 2:] == 1, no_adjoint, torch.where(x[:, 2:] == 2, z + 1, settles))

    def forward(self, x):
        return self.head(self.layer(x.new_zeros(len(x), 4), x))


def loader(rows, poisoned=None, **options):
    generator = torch.Generator().manual_seed(rows)
    x, y = torch.randn(rows, 3, generator=generator), torch.randn(rows, 2, generator=generator)
    x[:, 2] = 0
    y[1::4, 0] = math.nan  # the processes get different numbers of labels
    for row, code in (poisoned or {}).items():
        x[row, 2] = code
    return DataLoader(TensorDataset(x, y), batch_size=7, **options)


class Gradients:
    def on_epoch_end(self, record, model):
        self.last = {name: weight.grad.clone() for name, weight in model.named_parameters()}


def run_cases(out, devices):
    # Of a batch of seven, the second process gets rows 1, 3 and 5.
    cases = {
        "unrolled": ("unrolled", loader(21, shuffle=True)),
        "implicit": ("implicit", loader(21, shuffle=True)),
        "lone last sample": ("implicit", loader(15, shuffle=True)),
        "one ready batch": ("implicit", list(loader(7))),
        "forward fails": ("implicit", loader(21, {8: 2})),
        "backward fails": ("implicit", loader(21, {8: 1})),
        "always fails": ("implicit", loader(21, {1: 2, 8: 2, 15: 2})),
    }
    config = TrainingConfig(
        epochs=2,
        lr=0.05,
        optimizer="sgd",
        clip_norm=None,
        precision="64",
        max_skipped=3,
        devices=devices,
        accelerator="cpu",
    )
    results = {}
    for name, (mode, train) in cases.items():
        torch.manual_seed(0)
        model, gradients = Network(mode), Gradients()
        try:
            run = fit(
                model,
                train,
                loader(17),
                loader(5),
                objective=Objective.regression("a", "b"),
                out=out / name,
                config=config,
                callbacks=[gradients],
            )
        except UserError as error:
            results[name] = str(error)
        else:
            results[name] = {
                "gradients": gradients.last,
                "weights": model.state_dict(),
                "scores": {split: run.metrics[split] for split in ("val", "test")},
                "train_loss": [record["train_loss"] for record in run.history],
                "skipped": run.metrics["skipped_steps"],
            }
    return results


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    saved = run_cases(folder, devices=2)
    torch.save(saved, folder / f"rank{os.environ['LOCAL_RANK']}.pt")
    torch.distributed.barrier()
