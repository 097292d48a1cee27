"""A local term whose entities are one sample's channels."""

import math

from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.binding import Bound, Context, LocalTerm
from silva_operators.contraction import spectral_bound
from silva_operators.kernels.channel_links import LinkedMean, link_channels
from silva_operators.kernels.product import Affine


class DynamicChannelLocal(LocalTerm):
    """The mean of :math:`(W y + b)_j` over a channel's nearest channels; ``"channel_knn"``.

    Within each row, channel i links to the k channels j != i with the smallest
    :math:`|y_i - y_j|`, and links hold both ways. They carry no gradient. Ties follow a stable sort
    of the values: the nearer place in it wins, then the lower.

    Args:
        dim: The signal's width.
        k: The number of neighbours, capped at ``dim - 1``.
        bias: Whether there is a bias :math:`b`.
    """

    discrete = True

    def __init__(self, dim: int, k: int = 4, bias: bool = True) -> None:
        super().__init__(dim)
        check_positive(k=k)
        self.k = k
        self.proj = nn.Linear(dim, dim, bias=bias)

    def bind(self, context: Context) -> Bound:
        k, (weight, bias) = min(self.k, self.dim - 1), self.read(self.proj, context)
        chooser = context.frozen if context.anchor is None else context.anchor
        fixed = None if chooser is None else link_channels(chooser.detach(), k)
        # Degrees lie between k and 2k, which bounds the gain of averaging by sqrt 2.
        gain = None if context.anchor is None else math.sqrt(2) * spectral_bound(weight)
        return Bound(LinkedMean(Affine.of(weight, bias), k, fixed), gain)

    def output_weights(self) -> list[Tensor]:
        return [self.proj.weight]

    def extra_repr(self) -> str:
        return f"k={self.k}"
