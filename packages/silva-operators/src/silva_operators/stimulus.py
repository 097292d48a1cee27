"""A layer's stimulus, which sets the shape of its state."""

from torch import Tensor, nn

from silva_operators.kernels.dispatch import is_autocast
from silva_operators.operators.linear import StimulusEncoder
from silva_operators.shortcuts import apply_linear
from silva_operators.structure import Structure


def encode(encoder: nn.Module, x: Tensor, structure: Structure) -> Tensor:
    """Apply the encoder, after checking that ``x`` fits it."""
    if isinstance(encoder, nn.Linear | StimulusEncoder) and encoder.in_features:  # 0 while lazy
        if x.dim() < 2 or x.shape[-1] != encoder.in_features:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but in_dim={encoder.in_features}; pass "
                f"(rows, {encoder.in_features}) or build the model with the width of x."
            )
        dtype = next(iter(encoder.parameters())).dtype
        if x.dtype != dtype and not (is_autocast(x) and x.is_floating_point()):
            raise TypeError(f"x is {x.dtype} but the weights are {dtype}; use x.to({dtype}).")
    stimulus = apply_linear(encoder, x)
    if stimulus.shape[0] != structure.num_nodes:
        raise ValueError(
            f"The stimulus has shape {tuple(stimulus.shape)}, but must have one row for each "
            f"of the {structure.num_nodes} rows of x."
        )
    return stimulus


def checked_state(name: str, z: Tensor, stimulus: Tensor) -> Tensor:
    """A user's state, in the stimulus's dtype."""
    if not isinstance(z, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(z).__name__}; pass a result's `z`.")
    if z.shape != stimulus.shape:
        raise ValueError(
            f"{name} has shape {tuple(z.shape)}, but the state is {tuple(stimulus.shape)}: one "
            "row per row of x, and hidden_dim columns."
        )
    return z.to(stimulus.dtype)
