"""The null space of a Laplacian, by conjugate gradients, one complex at a time."""

from typing import Any

import torch
from torch import Tensor

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.simplicial.closure import sorted_with_signs
from silva_operators.simplicial.neighbourhood import Neighbourhood

MAX_BASIS = 60
_SPARE_PROBES = 4
_TOLERANCE = 1e-14
_PRIME = 2**31 - 1


def project(x: Tensor, laplacian: Neighbourhood, members: Tensor, complexes: int) -> Tensor:
    """Project each column of a float64 (cells, width) tensor onto the null space.

    Started from x, conjugate gradients on L h = 0 only ever subtract vectors in the range of L, so
    they end at the projection. Each complex and column has its own steps and stops on its own.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return a.new_zeros(complexes, a.shape[1]).index_add_(0, members, a * b)

    row_sums = laplacian.adjacency.sum_by_target(laplacian.values.abs()[:, None])
    scale = row_sums.new_zeros(complexes, 1).scatter_reduce_(0, members[:, None], row_sums, "amax")
    floor = (_TOLERANCE * scale) ** 2 * dot(x, x)
    direction = residual = laplacian.times(x)
    size = dot(residual, residual)
    budget = 10 * len(x) + 100
    for _ in range(budget):
        active = size > floor
        if not active.any():
            return torch.where(floor.isfinite()[members], x, torch.nan)
        image = laplacian.times(direction)
        step = torch.where(active, size / dot(direction, image), 0)[members]
        x, residual = x.addcmul(step, direction, value=-1), residual.addcmul(step, image, value=-1)
        size, before = dot(residual, residual), size
        direction = residual.addcmul(torch.where(active, size / before, 0)[members], direction)
    raise RuntimeError(
        f"The exact projection did not converge in {budget} steps; use the approximate one."
    )


@torch.library.custom_op("silva::null_projection", mutates_args=())
def null_projection(
    x: Tensor,
    values: Tensor,
    rows: Tensor,
    columns: Tensor,
    table: Tensor,
    members: Tensor,
    complexes: int,
) -> Tensor:
    """:func:`project` in any precision, with a gradient, and hidden from the compiler."""
    laplacian = Neighbourhood(Adjacency(rows, columns, table), values.double())
    return project(x.double(), laplacian, members, complexes).to(x.dtype).contiguous()


def _keep_constants(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:-1])
    ctx.complexes = inputs[-1]


null_projection.register_fake(lambda x, *_: x.new_empty(x.shape))
null_projection.register_autograd(
    lambda ctx, grad: (null_projection(grad, *ctx.saved_tensors, ctx.complexes), *[None] * 6),
    setup_context=_keep_constants,
)


def null_basis(laplacian: Neighbourhood, members: Tensor, complexes: int) -> Neighbourhood | None:
    """An orthonormal basis as a sparse (cells, holes) matrix, with a block for each complex.

    It is None if some complex has more than ``MAX_BASIS`` holes. The projections of random vectors
    span the null space as soon as a few of them depend on the others.
    """
    sizes = members.bincount(minlength=complexes).tolist()
    blocks = torch.split(members.argsort(stable=True), sizes)
    generator = torch.Generator().manual_seed(0)
    probes = laplacian.values.new_empty(len(members), 0)
    while probes.shape[1] < MAX_BASIS + _SPARE_PROBES:
        noise = probes.new_empty(len(members), max(probes.shape[1], 8)).normal_(generator=generator)
        probes = torch.cat([probes, project(noise, laplacian, members, complexes)], dim=1)
        # A second projection keeps true directions and removes those that rounding left behind.
        candidates = _orthonormal(probes, blocks, 1e-6)
        basis = _orthonormal(project(candidates, laplacian, members, complexes), blocks, 0.5)
        if (holes := basis.shape[1]) <= probes.shape[1] - _SPARE_PROBES:
            rows, columns = basis.nonzero().T
            indices = torch.stack([rows, members[rows] * holes + columns])
            shape = (len(members), complexes * holes)
            return Neighbourhood.from_entries(indices, basis[rows, columns], shape)
    return None


def canonical_basis(basis: Tensor, simplices: Tensor) -> Tensor:
    """The basis of the same span that is nearest to signals hashed from the simplices' vertices.

    So it depends on neither the order nor the orientation of the simplices.
    """
    ascending, orientation = sorted_with_signs(simplices)
    hashes = torch.arange(1, basis.shape[1] + 1, device="cpu")
    for vertices in ascending.T:
        hashes = ((48271 * hashes + vertices[:, None] % _PRIME + 1) % _PRIME) ** 2 % _PRIME
    signals = orientation[:, None] * hashes.double().sin()
    left, _, right = torch.linalg.svd(basis.T @ signals)
    turned: Tensor = basis @ left @ right
    return turned


def _orthonormal(vectors: Tensor, blocks: tuple[Tensor, ...], threshold: float) -> Tensor:
    """Each block's singular vectors above the threshold, padded with zeros to one width."""
    out, width = torch.zeros_like(vectors), 0
    for rows in blocks:
        directions, sizes, _ = torch.linalg.svd(vectors[rows], full_matrices=False)
        count = int((sizes > threshold).sum())
        out[rows, :count], width = directions[:, :count], max(width, count)
    return out[:, :width]
