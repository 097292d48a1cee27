"""Between a user's (..., cells, channels) signals and the kernels' (cells, samples, channels)."""

import math

from torch import Tensor

from silva_operators.kernels.dispatch import is_autocast


def check_signal(x: Tensor, weight: Tensor | None = None) -> None:
    """Require a signal, and one that fits a weight of shape (..., in_channels, out_channels)."""
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a tensor, not {type(x).__name__}; use torch.as_tensor(x).")
    if x.dim() < 2:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but must be (..., cells, channels); for one value per "
            "cell pass x[..., None]."
        )
    if weight is None:
        return
    if x.shape[-1] != weight.shape[-2]:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but in_channels={weight.shape[-2]}; pass (..., cells, "
            f"{weight.shape[-2]}) or build the model with the width of x."
        )
    if x.dtype != weight.dtype and not (is_autocast(x) and x.is_floating_point()):
        raise TypeError(f"x is {x.dtype} but the weights are {weight.dtype}; convert x.")


def cells_first(x: Tensor) -> Tensor:
    """(..., cells, channels) to (cells, samples, channels)."""
    samples = math.prod(x.shape[:-2])
    return x.reshape(samples, *x.shape[-2:]).transpose(0, 1).contiguous()


def samples_first(y: Tensor, leading: tuple[int, ...]) -> Tensor:
    """Undo :func:`cells_first`."""
    return y.transpose(0, 1).reshape(*leading, y.shape[0], y.shape[2]).contiguous()
