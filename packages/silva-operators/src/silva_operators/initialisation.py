"""Starting weights with which a field converges."""

from typing import Literal

import torch
from torch import nn

from silva_operators.binding import Operator

Init = Literal["stable", "paper"]
_BRANCH_GAIN = 0.1
_NORM_GAIN = 0.1


@torch.no_grad()
def stabilise(module: nn.Module) -> None:
    """Shrink one part of a field as ``init="stable"`` does.

    The part is an :class:`Operator`, a LayerNorm, or the Linear that ends a branch. The Jacobian is
    about the branches' gain times the LayerNorm's, over the spread of the stimulus, which is small
    for sparse inputs; so both gains start small.
    """
    if isinstance(module, Operator):
        for weight in module.output_weights():
            weight.mul_(_BRANCH_GAIN)
    elif isinstance(module, nn.LayerNorm):
        module.weight.mul_(_NORM_GAIN)
    elif isinstance(module, nn.Linear):
        module.weight.mul_(_BRANCH_GAIN)
