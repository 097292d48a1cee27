"""The step of the approximate harmonic projection, from the top of a Laplacian's spectrum."""

import torch
from torch import Tensor

from silva_operators.kernels.dispatch import opaque
from silva_operators.simplicial.neighbourhood import Neighbourhood, sparse_matrix

_POWER_STEPS = 20
_LANCZOS_STEPS = 80


def _one_per_cell(indices: Tensor, values: Tensor, members: Tensor, *_: object) -> Tensor:
    return values.new_empty(members.shape)


@opaque(_one_per_cell)
def harmonic_steps(
    indices: Tensor, values: Tensor, members: Tensor, epsilon: float | None
) -> Tensor:
    """Each cell's eps: the given one if it is stable, or else one for each group of ``members``."""
    shape = (len(members), len(members))
    laplacian = Neighbourhood.of(sparse_matrix(indices.cpu(), values.cpu().double(), shape))
    if len(wrong := (~laplacian.values.isfinite()).nonzero()):
        row, column = laplacian.indices[:, wrong[0, 0]].tolist()
        raise ValueError(f"The Laplacian is not finite at ({row}, {column}); check how it is made.")
    bounds = eigenvalue_bounds(laplacian, members.cpu())
    if epsilon is None:
        return torch.where(bounds > 0, 1 / bounds, 0).to(values)
    if (epsilon * bounds > 2).any():
        largest = largest_eigenvalue(laplacian)
        if epsilon * largest > 2 + 1e-9:
            raise ValueError(
                f"A harmonic step of epsilon={epsilon:g} is unstable: the Laplacian's largest "
                f"eigenvalue is {largest:.6g}, so (I - eps L)^J grows with J. Use a value below "
                f"{2 / largest:.4g}, or None for a safe one."
            )
    return values.new_full(members.shape, epsilon)


def eigenvalue_bounds(laplacian: Neighbourhood, members: Tensor) -> Tensor:
    """For each cell, an upper bound on the largest eigenvalue of its group's block.

    It is max_i (|L| v)_i / v_i, which bounds the spectrum for any positive v, after power steps
    from v = 1. Unlike an estimate from a random start it is never too low, and does not change with
    the order or the orientation of the cells, or with the other groups.
    """

    def largest(values: Tensor) -> Tensor:
        return torch.zeros_like(values).scatter_reduce(0, members, values, "amax")[members]

    magnitudes = laplacian._replace(values=laplacian.values.abs())
    image = laplacian.values.new_ones(len(members))
    for _ in range(_POWER_STEPS):
        vector = (image / largest(image)).nan_to_num().clamp(min=1e-200)
        image = magnitudes.times(vector[:, None])[:, 0]
    return largest(image / vector)


def largest_eigenvalue(laplacian: Neighbourhood) -> float:
    """The Lanczos estimate, which approaches the largest eigenvalue from below."""
    generator = torch.Generator().manual_seed(0)
    vector = laplacian.values.new_empty(laplacian.shape[0], 1).normal_(generator=generator)
    vector, previous = vector / vector.norm(), torch.zeros_like(vector)
    tridiagonal, coupling = vector.new_zeros(_LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1), 0.0
    for step in range(_LANCZOS_STEPS):
        image = laplacian.times(vector) - coupling * previous
        tridiagonal[step, step] = diagonal = (image * vector).sum()
        image -= diagonal * vector
        tridiagonal[step + 1, step] = coupling = float(image.norm())
        if coupling <= 1e-12 * tridiagonal.max():
            break
        previous, vector = vector, image / coupling
    return float(torch.linalg.eigvalsh(tridiagonal[: step + 1, : step + 1])[-1])


@opaque(lambda indices, cells: indices.new_empty(cells))
def connected_parts(indices: Tensor, cells: int) -> Tensor:
    """Label each cell with the lowest cell that the (2, entries) links connect it to."""
    labels = torch.arange(cells, device=indices.device)
    while (indices := indices[:, indices[0] != indices[1]]).numel():
        labels.scatter_reduce_(0, indices.amax(0), indices.amin(0), "amin")
        while not torch.equal(roots := labels[labels], labels):
            labels = roots
        indices = labels[indices]
    return labels
