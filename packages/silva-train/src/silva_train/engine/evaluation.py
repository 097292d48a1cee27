"""Scoring a model on a loader, counting each sample once however many processes there are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, distributed, nn

from silva_train.engine.batches import Batches, to_model, unpack
from silva_train.engine.job import Job
from silva_train.engine.processes import gather
from silva_train.engine.solves import SolveTotals, watch_solves
from silva_train.errors import UserError
from silva_train.metrics import score

if TYPE_CHECKING:
    from lightning.fabric import Fabric


@dataclass(frozen=True)
class Evaluation:
    """A model's results on the labelled rows of a loader, in the loader's order.

    Attributes:
        scores: The metrics, the loss, and the number of rows that ``failed`` to get a prediction.
        solver: Means over the solves.
        output: The model's output; NaN where the solve failed.
        labels: As `Objective.labels` gives them.
    """

    scores: dict[str, float]
    solver: dict[str, float]
    output: Tensor
    labels: Tensor


@torch.no_grad()
def evaluate(job: Job, model: nn.Module, batches: Batches, fabric: Fabric) -> Evaluation:
    """Evaluate ``model``. Every process must call this, and each gets the whole result."""
    if fabric.world_size > 1:
        # Running statistics differ between processes, and the first one's are those saved.
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)
    model.eval()
    parts, totals = {}, SolveTotals()
    for position, batch in batches.for_evaluation(job.config.seed):
        inputs, labels = unpack(batch)
        with watch_solves(model) as solves:
            output = job.forward(model, to_model(inputs, model))
        totals.add(solves)
        table = torch.cat(job.objective.split(output), dim=1)
        failed = solves.by_row(len(table))[1].to(table.device) | ~table.isfinite().all(dim=1)
        guessed = table.masked_fill(failed[:, None], 0).view_as(output)
        loss, terms = job.summed_loss(guessed, labels)
        labels = job.objective.labels(labels.cpu())
        known = ~labels.isnan().all(dim=1)
        table = table.masked_fill(failed[:, None], torch.nan).cpu()
        parts[position] = (table[known], labels[known], float(loss), terms)

    everyone = gather(fabric, (parts, totals))
    merged = {position: part for own, _ in everyone for position, part in own.items()}
    outputs, all_labels, losses, counts = zip(*map(merged.get, sorted(merged)), strict=True)
    output, labels = torch.cat(outputs), torch.cat(all_labels)
    if not len(labels):
        raise UserError("a validation or test set has no labelled row; check the split")
    scores = score(job.objective, output, labels) | {
        "loss": sum(losses) / sum(counts),
        "failed": int(output.isnan().any(dim=1).sum()),
    }
    solver = sum((own for _, own in everyone), SolveTotals()).means()
    return Evaluation(scores, solver, output, labels)
