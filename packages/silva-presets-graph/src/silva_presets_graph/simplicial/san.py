"""The simplicial attention network of Giusti et al. (2022)."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from torch import Tensor, nn

from silva_operators import Neighbourhood, SANLayer, Weighting
from silva_operators.toolkit import (
    DEFAULT_ORDER,
    ApproximateProjector,
    Matrix,
    check_approximation,
    check_positive,
    neighbourhood_for,
    warn_unused,
)


class SAN(nn.Module):
    r"""A stack of :class:`SANLayer` that share the projection :math:`(I - \varepsilon L)^J`.

    Args:
        in_channels: The input's width.
        hidden_channels: The width between layers.
        out_channels: The output's width; by default ``hidden_channels``.
        n_filters: The order of each attention filter.
        order_harmonic: :math:`J`.
        epsilon_harmonic: :math:`\varepsilon`. By default each connected part of the complex takes
            one over a close upper bound on its largest eigenvalue. An unstable value is an error.
        n_layers: The number of layers.
        weighting: ``"mask"``, ``"values"`` or ``"signed"``; see :class:`SANConv`.
        activation: Applied between layers; a signed network needs an odd one, such as tanh.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int | None = None,
        n_filters: int = 2,
        order_harmonic: int = DEFAULT_ORDER,
        epsilon_harmonic: float | None = None,
        n_layers: int = 2,
        *,
        weighting: Weighting = "mask",
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_positive(hidden_channels=hidden_channels, n_layers=n_layers)
        check_positive(order_harmonic=order_harmonic)
        check_approximation(order_harmonic, epsilon_harmonic)
        if n_layers == 1 and activation is not None:
            warn_unused("activation", activation, "with n_layers=1, since it acts between layers")
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.order_harmonic, self.epsilon_harmonic = order_harmonic, epsilon_harmonic
        widths = [in_channels, *[hidden_channels] * (n_layers - 1), self.out_channels]
        activations = [*[activation] * (n_layers - 1), None]
        self.layers = nn.ModuleList(
            SANLayer(before, after, n_filters, weighting=weighting, activation=sigma)
            for (before, after), sigma in zip(pairwise(widths), activations, strict=True)
        )

    def forward(
        self,
        x: Tensor,
        laplacian_up: Matrix | Neighbourhood,
        laplacian_down: Matrix | Neighbourhood,
        *,
        projector: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Map (..., cells, in_channels) to (..., cells, out_channels).

        Args:
            x: The signal.
            laplacian_up: (cells, cells), in any storage.
            laplacian_down: The same.
            projector: One from :meth:`SimplicialComplex.projector`, such as the exact one, to use
                instead of building the approximation on every call.
        """
        upper = neighbourhood_for(x, laplacian_up, "laplacian_up")
        lower = neighbourhood_for(x, laplacian_down, "laplacian_down")
        order, epsilon = self.order_harmonic, self.epsilon_harmonic
        if projector is None:
            projector = ApproximateProjector(upper.plus(lower), order, epsilon, members=None)
        elif order != DEFAULT_ORDER or epsilon is not None:
            raise ValueError(
                f"A given projector would ignore order_harmonic={order} and epsilon_harmonic="
                f"{epsilon}; pass them to SimplicialComplex.projector instead."
            )
        for layer in self.layers:
            x = layer(x, upper, lower, projector)
        return x

    if TYPE_CHECKING:
        __call__ = forward
