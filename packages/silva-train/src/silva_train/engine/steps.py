"""One optimiser step, which all processes take or all skip."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from silva_train.engine.batches import to_model, unpack
from silva_train.engine.job import Job
from silva_train.engine.optimizer import Updater
from silva_train.engine.processes import gather, total
from silva_train.engine.solves import Solves, watch_solves

if TYPE_CHECKING:
    from lightning.fabric import Fabric

_NOT_FINITE = (
    "The {} was not finite: look for NaN or infinity in the inputs, or use a smaller --lr."
)


@dataclass(frozen=True)
class Outcome:
    """What one step did on this process.

    Attributes:
        loss: Summed over this process's ``terms``.
        failure: Why the step was skipped, the same on every process; ``None`` if it was taken.
    """

    loss: float
    terms: int
    solves: Solves
    failure: str | None


class _Forward(nn.Module):
    """The job's forward as a module, so that DDP wraps it and ``forward`` sees the bare model."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.model, self._forward = job.model, job.forward
        # DDP prints a warning when its search for unused weights finds none.
        self.unused = nn.Parameter(next(job.model.parameters()).new_zeros(1))

    def forward(self, inputs: Any) -> Tensor:
        return self._forward(self.model, inputs)


class Stepper:
    """Takes the training steps of a job.

    Attributes:
        updater: The optimiser and the model to evaluate.
    """

    def __init__(self, job: Job, fabric: Fabric) -> None:
        self._job, self._fabric = job, fabric
        self._wrapped = fabric.setup_module(_Forward(job))
        self.updater = Updater(job.model, job.config)

    def step(self, batch: Any, counts: bool, rate: float) -> Outcome:
        """Train on ``batch``, which adds nothing to the gradient unless it ``counts``."""
        job, fabric = self._job, self._fabric
        inputs, labels = unpack(batch)
        inputs = to_model(job.augment(inputs) if job.augment else inputs, job.model)
        buffers = {name: buffer.clone() for name, buffer in job.model.named_buffers()}
        self.updater.zero_grad()
        with watch_solves(job.model) as solves:
            half = job.config.precision.startswith("bf16")
            with torch.autocast(fabric.device.type, torch.bfloat16, enabled=half):
                output = self._wrapped(inputs)
            loss, terms = job.summed_loss(output, labels)
            loss, terms = loss * counts, terms * counts
            # DDP averages over processes; this makes it the mean over all their labels.
            all_terms = total(fabric, terms)
            fabric.backward(loss * (fabric.world_size / max(all_terms, 1)))

        value = loss.item()
        failure = solves.failure or (None if loss.isfinite() else _NOT_FINITE.format("loss"))
        if total(fabric, failure is not None):
            failure = next(filter(None, gather(fabric, failure)))
        elif all_terms and not self.updater.step(rate):
            failure = _NOT_FINITE.format("gradient")
        if failure:
            # The forward pass may have left NaN in running statistics.
            for name, before in buffers.items():
                job.model.get_buffer(name).copy_(before)
        return Outcome(value, terms, solves if counts else Solves((), solves.strict), failure)
