"""Starting DDP processes and passing values between them."""

from __future__ import annotations

import atexit
import os
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import distributed

from silva_train.config import TrainingConfig
from silva_train.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from lightning.fabric import Fabric
    from lightning.fabric.loggers.logger import Logger

T = TypeVar("T")


def device_type(accelerator: str) -> str:
    """Return ``"cpu"`` or ``"cuda"`` for the ``--accelerator`` setting."""
    available = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    if accelerator != "auto" and accelerator not in available:
        raise UserError(f"--accelerator {accelerator} is not available; use {available[-1]}")
    return available[-1] if accelerator == "auto" else accelerator


def launch(
    config: TrainingConfig, loggers: Sequence[Logger], callbacks: Sequence[object]
) -> Fabric:
    """Start Lightning. For DDP it runs this program again in each further process."""
    from lightning.fabric import Fabric
    from lightning.fabric.strategies.ddp import DDPStrategy

    accelerator = device_type(config.accelerator)
    if accelerator == "cuda" and config.devices > torch.cuda.device_count():
        raise UserError(
            f"--devices is {config.devices}, but there are {torch.cuda.device_count()} GPUs"
        )
    if config.num_nodes > 1 and not {"MASTER_ADDR", "SLURM_NTASKS"} & os.environ.keys():
        raise UserError(
            f"--num-nodes is {config.num_nodes}: set MASTER_ADDR, MASTER_PORT and NODE_RANK on "
            "each machine, or start it with torchrun or srun"
        )
    processes = config.devices * config.num_nodes
    if int(os.environ.get("WORLD_SIZE", processes)) != processes and "RANK" in os.environ:
        raise UserError(
            f"{os.environ['WORLD_SIZE']} processes were started, but --devices times --num-nodes "
            f"is {processes}; make them agree"
        )
    fabric = Fabric(
        accelerator=accelerator,
        # A batch that leaves a weight unused, such as one without edges, must not hang the rest.
        strategy=DDPStrategy(find_unused_parameters=True) if processes > 1 else "auto",
        devices=config.devices,
        num_nodes=config.num_nodes,
        loggers=list(loggers),
        callbacks=list(callbacks),
    )
    if processes > 1 and not distributed.is_initialized():
        atexit.register(_disconnect)
    fabric.launch()
    return fabric


def gather(fabric: Fabric, value: T) -> list[T]:
    """Return every process's ``value``, in the order of their ranks."""
    values = [value] * fabric.world_size
    if fabric.world_size > 1:
        distributed.all_gather_object(values, value)
    return values


def total(fabric: Fabric, count: int) -> int:
    """Return the sum of every process's ``count``."""
    if fabric.world_size == 1:
        return count
    summed = torch.tensor(count, device=fabric.device)
    distributed.all_reduce(summed)
    return int(summed)


def _disconnect() -> None:
    """Gloo's threads can abort the process if they outlive the interpreter."""
    if distributed.is_initialized():
        distributed.destroy_process_group()
