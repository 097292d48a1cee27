"""The projection onto harmonic signals, without its cells x cells matrix."""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor

from silva_operators.arguments import check_positive
from silva_operators.kernels.dispatch import is_transformed, widened
from silva_operators.simplicial.neighbourhood import Device, Neighbourhood, check_fits
from silva_operators.simplicial.null_space import null_projection
from silva_operators.simplicial.signals import cells_first, check_signal, samples_first
from silva_operators.simplicial.spectrum import connected_parts, harmonic_steps

DEFAULT_ORDER = 5


class HarmonicProjector:
    """A matrix-free projection onto, or towards, the null space of a Hodge Laplacian.

    Get one from :meth:`SimplicialComplex.projector`. ``projector(x)`` and ``projector @ x`` apply
    it to signals of shape (..., cells, channels), on their device and in their precision.
    """

    def __init__(self, cells: int, matrices: list[Neighbourhood], self_adjoint: bool) -> None:
        self.shape = (cells, cells)
        self._matrices, self._self_adjoint = matrices, self_adjoint

    def __call__(self, x: Tensor) -> Tensor:
        check_signal(x)
        check_fits(x, self.shape, "The projector")
        if not x.is_floating_point():
            raise TypeError(f"x is {x.dtype}, but a projection needs real numbers; use x.float().")
        return samples_first(self.project_cells(cells_first(x)), x.shape[:-2])

    def __matmul__(self, x: Tensor) -> Tensor:
        return self(x)

    def to(self, device: Device = None, dtype: torch.dtype | None = None) -> Self:
        """A copy on that device and in that precision, which saves converting on every call."""
        other = copy.copy(self)
        other._matrices = [matrix.to(device, dtype) for matrix in self._matrices]
        return other

    def project_cells(self, x: Tensor) -> Tensor:
        """Apply it to (cells, samples, channels)."""
        columns = widened(x).flatten(1)
        if self._self_adjoint and not (torch.compiler.is_compiling() or is_transformed()):
            out: Tensor = _SelfAdjoint.apply(columns, self)
        else:
            out = self._product(columns)
        return out.reshape(x.shape).to(x.dtype)

    def _product(self, x: Tensor) -> Tensor:
        for matrix in self._matrices:
            x = matrix.to(x.device, x.dtype).times(x)
        return x


class _SelfAdjoint(torch.autograd.Function):
    """A constant symmetric map is its own derivative, so backward needs nothing saved."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, projector: HarmonicProjector) -> Tensor:
        ctx.projector = projector
        return projector._product(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch._C._has_storage(grad):
            return _SelfAdjoint.apply(grad, ctx.projector), None
        # A batch of gradients, which only the kernels' own backward can take.
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            x = torch.zeros(grad.shape, dtype=grad.dtype, device=grad.device, requires_grad=True)
            return *torch.autograd.grad(
                ctx.projector._product(x), x, grad, create_graph=again
            ), None


def check_approximation(order: int, epsilon: float | None) -> None:
    """Require a positive power and, if there is one, a positive step."""
    check_positive(order=order)
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise ValueError(f"A harmonic step of epsilon={epsilon!r} is invalid; use None or eps > 0.")


class ApproximateProjector(HarmonicProjector):
    """(I - eps L)^order.

    Args:
        laplacian: L.
        order: The power.
        epsilon: The step; None takes a safe one for each complex.
        members: Each cell's complex, when L is a complex's own. A bare matrix does not say where
            one complex ends, so there each connected part takes its own step.
    """

    def __init__(
        self, laplacian: Neighbourhood, order: int, epsilon: float | None, members: Tensor | None
    ) -> None:
        cells, indices = laplacian.shape[0], laplacian.indices
        groups = connected_parts(indices, cells) if members is None else members
        steps = harmonic_steps(indices, laplacian.values.detach(), groups, epsilon)
        scaled = Neighbourhood(laplacian.adjacency, laplacian.values * steps[indices[0]])
        super().__init__(cells, [scaled], self_adjoint=members is not None)
        self._order = order

    def _product(self, x: Tensor) -> Tensor:
        scaled = self._matrices[0].to(x.device, x.dtype)
        for _ in range(self._order):
            x = x - scaled.times(x)
        return x


def basis_projector(basis: Neighbourhood) -> HarmonicProjector:
    """Q Q^T, for an orthonormal basis Q of the null space."""
    cells, holes = basis.shape
    transposed = Neighbourhood.from_entries(basis.indices.flip(0), basis.values, (holes, cells))
    return HarmonicProjector(cells, [transposed, basis], self_adjoint=True)


class IterativeProjector(HarmonicProjector):
    """The exact projection by a linear solve on every call, for null spaces too large to store."""

    def __init__(self, laplacian: Neighbourhood, members: Tensor, complexes: int) -> None:
        super().__init__(laplacian.shape[0], [laplacian], self_adjoint=False)
        self._members, self._complexes = members, complexes

    def _product(self, x: Tensor) -> Tensor:
        adjacency, values = self._matrices[0].to(x.device)
        members = self._members.to(x.device)
        out: Tensor = null_projection(x, values, *adjacency, members, self._complexes)
        return out
