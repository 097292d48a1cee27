"""Which process this is, told without importing torch."""

import os

_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


def is_first_process() -> bool:
    """Whether this is the process that writes and prints; known before DDP has started."""
    return all(os.environ.get(name, "0") == "0" for name in _RANKS)
