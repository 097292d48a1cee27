"""Simplicial attention (Giusti et al., 2022), linear in the Laplacians' non-zeros."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, get_args

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_choice, check_positive
from silva_operators.output import Activation
from silva_operators.simplicial.filters import Filter, Weighting, recomputed_if_large
from silva_operators.simplicial.harmonic import HarmonicProjector
from silva_operators.simplicial.neighbourhood import (
    Matrix,
    Neighbourhood,
    check_fits,
    neighbourhood_for,
)
from silva_operators.simplicial.signals import cells_first, check_signal, samples_first

Initialization = Literal["xavier_uniform", "xavier_normal"]
_INITIALISERS: dict[str, Callable[..., Tensor]] = {
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
}
_GAIN = 1.414


class SANConv(nn.Module):
    r"""A polynomial filter in an attention matrix over one neighbourhood.

    .. math:: Y = \sum_{p=1}^{P} A^p X \Theta_p

    With :math:`h` a cell's :math:`X \Theta_1, \dots, X \Theta_P` side by side, :math:`A` is the
    softmax over each row's non-zeros of :math:`\mathrm{ELU}(a \cdot [h_{source}, h_{target}])`.
    Rows are targets and columns sources; an empty row gives 0.

    Args:
        in_channels: The input's width.
        out_channels: The output's width.
        n_filters: :math:`P`.
        initialization: ``"xavier_uniform"`` or ``"xavier_normal"``, with gain 1.414.
        weighting: ``"mask"`` uses only the neighbourhood's pattern. ``"values"`` multiplies
            :math:`A` entrywise by it. ``"signed"`` multiplies by its signs and scores
            :math:`|h|`, which makes the filter equivariant to orientation.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_filters: int,
        initialization: Initialization = "xavier_uniform",
        *,
        weighting: Weighting = "mask",
    ) -> None:
        super().__init__()
        check_positive(in_channels=in_channels, out_channels=out_channels, n_filters=n_filters)
        check_choice("initialization", initialization, get_args(Initialization))
        check_choice("weighting", weighting, get_args(Weighting))
        self.in_channels, self.out_channels, self.n_filters = in_channels, out_channels, n_filters
        self.initialization, self.weighting = initialization, weighting
        self.weight = nn.Parameter(torch.empty(n_filters, in_channels, out_channels))
        self.att_weight = nn.Parameter(torch.empty(2 * n_filters * out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        for weight in (self.weight, self.att_weight.view(-1, 1)):
            _INITIALISERS[self.initialization](weight, gain=_GAIN)

    def forward(self, x_source: Tensor, neighborhood: Matrix | Neighbourhood) -> Tensor:
        """Filter (..., cells, in_channels) over a (cells, cells) matrix in any storage."""
        bound = self._filter(x_source, neighborhood)
        return samples_first(recomputed_if_large(bound, cells_first(x_source)), x_source.shape[:-2])

    if TYPE_CHECKING:
        __call__ = forward

    def attention_weights(
        self, x_source: Tensor, neighborhood: Matrix | Neighbourhood
    ) -> tuple[Tensor, Tensor]:
        """The (2, entries) rows and columns of :math:`A`, and its (..., entries) values."""
        bound = self._filter(x_source, neighborhood)
        weights = bound.attention(bound.messages(cells_first(x_source)))
        return bound.neighbourhood.indices, weights.T.reshape(*x_source.shape[:-2], len(weights))

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, n_filters={self.n_filters}"
        return f"{sizes}, weighting={self.weighting!r}"

    def _filter(self, x: Tensor, matrix: Matrix | Neighbourhood) -> Filter:
        check_signal(x, self.weight)
        neighbourhood = neighbourhood_for(x, matrix, "neighborhood")
        return Filter(self.weight, self.att_weight, neighbourhood, self.weighting)


class _HarmonicConv(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight, gain=_GAIN)

    def forward(self, x: Tensor, projection: Matrix | Neighbourhood | Activation) -> Tensor:
        project = _as_function(projection, x)
        in_channels, out_channels = self.weight.shape
        return project(x) @ self.weight if in_channels < out_channels else project(x @ self.weight)


def _as_function(projection: Matrix | Neighbourhood | Activation, x: Tensor) -> Activation:
    check_fits(x, getattr(projection, "shape", None), "projection_mat")
    if callable(projection):
        return projection
    if (
        isinstance(projection, Tensor)
        and projection.layout == torch.strided
        and projection.ndim == 2
    ):
        return lambda y: projection.to(y) @ y
    matrix = neighbourhood_for(x, projection, "projection_mat")
    return HarmonicProjector(x.shape[-2], [matrix], self_adjoint=False)


def check_odd(activation: Activation | None, weighting: Weighting) -> None:
    """Refuse an activation that would break a signed model's equivariance."""
    if activation is None or weighting != "signed":
        return
    probe = torch.tensor([[0.3], [1.7], [40.0]], device="cpu")
    with torch.no_grad():
        is_odd = torch.allclose(activation(-probe), -activation(probe.clone()))
    if not is_odd:
        raise ValueError(
            f"activation={getattr(activation, '__name__', activation)} is not odd, so a signed "
            "model would depend on the orientation; use torch.tanh or None."
        )


class SANLayer(nn.Module):
    r"""Attention over upper and lower neighbours, plus the harmonic part.

    .. math::
        Y = \sigma\big(\mathrm{SANConv}_{up}(X) + \mathrm{SANConv}_{down}(X) + P X \Theta_h\big)

    Args:
        in_channels: The input's width.
        out_channels: The output's width.
        n_filters: The order of both filters.
        weighting: As in :class:`SANConv`.
        activation: :math:`\sigma`; None is the identity. A signed layer needs an odd one.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_filters: int = 2,
        *,
        weighting: Weighting = "mask",
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        check_odd(activation, weighting)
        self.in_channels, self.out_channels, self.n_filters = in_channels, out_channels, n_filters
        self.conv_down = SANConv(in_channels, out_channels, n_filters, weighting=weighting)
        self.conv_up = SANConv(in_channels, out_channels, n_filters, weighting=weighting)
        self.conv_harmonic = _HarmonicConv(in_channels, out_channels)
        self.activation = activation

    def reset_parameters(self) -> None:
        """Draw new weights."""
        for part in (self.conv_down, self.conv_up, self.conv_harmonic):
            part.reset_parameters()

    def forward(
        self,
        x: Tensor,
        laplacian_up: Matrix | Neighbourhood,
        laplacian_down: Matrix | Neighbourhood,
        projection_mat: Matrix | Neighbourhood | Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Map (..., cells, in_channels) to (..., cells, out_channels).

        Args:
            x: The signal.
            laplacian_up: (cells, cells), in any storage.
            laplacian_down: The same.
            projection_mat: :math:`P`: a matrix, a :class:`HarmonicProjector`, or any function
                that applies it to (..., cells, channels).
        """
        upper = self.conv_up(x, neighbourhood_for(x, laplacian_up, "laplacian_up"))
        lower = self.conv_down(x, neighbourhood_for(x, laplacian_down, "laplacian_down"))
        out: Tensor = upper + lower + self.conv_harmonic(x, projection_mat)
        return out if self.activation is None else self.activation(out)

    if TYPE_CHECKING:
        __call__ = forward
