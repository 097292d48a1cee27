"""Terms whose entities are the pixels of one sample's feature maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators import Bound, Context, GlobalTerm, LocalTerm, Operator, spectral_bound
from silva_operators.toolkit import check_positive, is_plain


class FeatureMapTerm(Operator):
    """An operator on (samples, channels, height, width).

    A sample is one row of the state, so in both norms its gain is that in L2 over one sample.
    """

    def check_signal(self, z: Tensor) -> None:
        if z.dim() != 4 or z.shape[1] != self.dim:
            raise ValueError(
                f"{type(self).__name__}({self.dim}) needs feature maps of shape (samples, "
                f"{self.dim}, height, width) but got {tuple(z.shape)}; give the layer a stimulus "
                f"with {self.dim} output channels, such as a Conv2d."
            )


class ConvolutionLocal(FeatureMapTerm, LocalTerm):
    r"""A zero-padded convolution that keeps the size: :math:`\sum_t W_t\, y_{p + t}` at pixel p.

    On maps of any size its gain is at most

    .. math:: \sqrt{\textstyle\sum_t d_t^2}\; \big\|[W_1 / d_1, \dots, W_T / d_T]\big\|_2,
        \qquad d_t^2 = \|W_t\|_F,

    which is what ``contraction`` uses.

    Args:
        dim: The channels of the (samples, dim, height, width) signal.
        kernel_size: The kernel's odd height and width.
        bias: Whether to add a bias.
    """

    def __init__(self, dim: int, kernel_size: int = 3, bias: bool = False) -> None:
        super().__init__(dim)
        check_positive(kernel_size=kernel_size)
        if kernel_size % 2 == 0:
            raise ValueError(
                f"kernel_size={kernel_size} has no centre; use an odd size such as "
                f"{kernel_size + 1}."
            )
        self.conv = nn.Conv2d(dim, dim, kernel_size, padding=kernel_size // 2, bias=bias)

    def bind(self, context: Context) -> Bound:
        conv = self.conv
        if not _is_shift_sum(conv):
            return Bound(conv)
        weight, bias = conv.weight, conv.bias
        gain = None if context.anchor is None else _convolution_bound(weight)
        weight = weight.contiguous(memory_format=torch.channels_last)
        return Bound(
            lambda y: functional.conv2d(y, weight, bias, 1, conv.padding, conv.dilation), gain
        )

    def output_weights(self) -> list[Tensor]:
        return [self.conv.weight]


def _is_shift_sum(conv: nn.Module) -> bool:
    """Whether a module that may have been replaced or hooked is still what the bound assumes."""
    if not (isinstance(conv, nn.Conv2d) and is_plain(conv, nn.Conv2d)):
        return False
    return (conv.padding_mode, conv.groups, conv.stride) == ("zeros", 1, (1, 1))


def _convolution_bound(weight: Tensor) -> Tensor:
    taps = weight.to(torch.promote_types(weight.dtype, torch.float32)).flatten(2)
    # Any positive shares give a bound. The floor keeps a zero tap's share differentiable.
    energies = taps.square().sum(dim=(0, 1))
    shares = (energies + 1e-12 * energies.sum() + 1e-20).sqrt()
    return shares.sum().sqrt() * spectral_bound((taps / shares.sqrt()).flatten(1))


class SpatialMeanGlobal(FeatureMapTerm, GlobalTerm):
    """:math:`W_g g` at every pixel, where :math:`g` is the sample's mean over its pixels.

    Args:
        dim: The channels of the (samples, dim, height, width) signal.
        bias: Whether to add a bias.
    """

    def __init__(self, dim: int, bias: bool = True) -> None:
        super().__init__(dim)
        self.W_g = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        weight, bias = self.read(self.W_g, context)

        def step(y: Tensor) -> Tensor:
            return functional.linear(y.mean(dim=(2, 3)), weight, bias)[..., None, None].expand_as(y)

        # Replacing each pixel by the mean is an orthogonal projection.
        return Bound(step, None if context.anchor is None else spectral_bound(weight))

    def output_weights(self) -> list[Tensor]:
        return [self.W_g.weight]
