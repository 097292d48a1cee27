"""From a user's signals to a model's input channels, in the same way in training and prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from silva_operators import SimplicialComplex
from silva_train import UserError

_REFERENCES = 2
_FITTED_SAMPLES = 512
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The training complex and the scaling of its signals; every field is JSON-ready.

    A model sees the signal, its harmonic part if there is one, and a few reference signals that are
    the same for every sample. Pooling forgets where a signal lies, and a signed model cannot tell a
    flow from its reverse; the references restore both.

    Attributes:
        rank: The signals' rank.
        simplices: Those of that rank and of the next, in oriented order.
        oriented: Whether a signal changes sign with its simplex.
        offsets: Each channel's mean; zero for oriented signals.
        scales: Each channel's root mean square about that.
        harmonic_scale: That of the harmonic part; zero if it is left out.
        references: The principal directions of the training signals and of their harmonic parts.
    """

    rank: int
    simplices: list[list[list[int]]]
    oriented: bool
    offsets: list[float]
    scales: list[float]
    harmonic_scale: float
    references: list[list[float]]

    @classmethod
    def fit(cls, complex: SimplicialComplex, rank: int, oriented: bool, x: Tensor) -> Self:
        """Measure (samples, cells, channels) training signals."""
        offsets = x.double().mean((0, 1)) * (not oriented)
        scales = (x - offsets).square().mean((0, 1)).sqrt()
        scales = torch.where(scales > 0, scales, 1)
        scaled = (x[:: -(-len(x) // _FITTED_SAMPLES)] - offsets) / scales
        references, harmonic_scale = _principal_directions(scaled), 0.0
        if oriented:
            harmonic = complex.projector(rank, exact=True)(scaled)
            if (size := float(harmonic.square().mean().sqrt())) > _NEGLIGIBLE:
                references, harmonic_scale = references + _principal_directions(harmonic), size
        return cls(
            rank=rank,
            simplices=[complex.simplices(r).tolist() for r in (rank, rank + 1)],
            oriented=oriented,
            offsets=_rounded(offsets, 12),
            scales=_rounded(scales),
            harmonic_scale=_rounded(torch.tensor([harmonic_scale]))[0],
            references=references,
        )

    @cached_property
    def complex(self) -> SimplicialComplex:
        return SimplicialComplex.from_simplices(torch.tensor(s) for s in self.simplices if s)

    @property
    def width(self) -> int:
        return len(self.scales) * (2 if self.harmonic_scale else 1) + len(self.references)

    def check(self, x: Tensor, where: str) -> None:
        shape = (len(self.simplices[0]), len(self.scales))
        if x.shape[1:] != shape:
            raise UserError(
                f"{where} has {x.shape[1]} simplices and {x.shape[2]} channel(s), but the training "
                f"signals have {shape[0]} and {shape[1]}; give one row per sample"
            )

    def __call__(self, x: Tensor) -> Tensor:
        """(samples, cells, channels) to (samples, cells, width)."""
        parts = [(x - x.new_tensor(self.offsets)) / x.new_tensor(self.scales)]
        if self.harmonic_scale:
            parts.append(
                self.complex.projector(self.rank, exact=True)(parts[0]) / self.harmonic_scale
            )
        references = x.new_tensor(self.references).view(-1, x.shape[1]).T
        return torch.cat([*parts, references.expand(len(x), -1, -1)], dim=2)

    def aligned(self, x: Tensor, other: SimplicialComplex, where: str) -> Tensor:
        """Signals on the same complex in another order or orientation, moved to the run's."""
        ours, theirs = (
            [_oriented_places(c.simplices(r)) for r in (self.rank, self.rank + 1)]
            for c in (self.complex, other)
        )
        for own, given in zip(ours, theirs, strict=True):
            if different := own.keys() ^ given.keys():
                raise UserError(
                    f"the simplex {list(min(different))} is in only one of {where} and the run's "
                    "complex; a run predicts signals on the complex that it was trained on"
                )
        rows, flips = torch.tensor(
            [(theirs[0][key][0], theirs[0][key][1] != odd) for key, (_, odd) in ours[0].items()]
        ).T
        return torch.where((flips[:, None] > 0) & self.oriented, -x[:, rows], x[:, rows])


def _oriented_places(simplices: Tensor) -> dict[tuple[int, ...], tuple[int, int]]:
    """Each simplex's row and the parity of its vertex order, by its sorted vertices."""
    parities = (simplices[:, :, None] > simplices[:, None]).triu().sum((1, 2)) % 2
    keys = map(tuple, simplices.sort(dim=1).values.tolist())
    return dict(zip(keys, enumerate(parities.tolist()), strict=True))


def _principal_directions(x: Tensor) -> list[list[float]]:
    """The leading directions among the signals, each with a root mean square of 1."""
    _, sizes, directions = torch.linalg.svd(x.mT.flatten(0, 1), full_matrices=False)
    kept = directions[sizes > _NEGLIGIBLE * sizes[0]][:_REFERENCES] * x.shape[1] ** 0.5
    # Every process must choose the same signs, which the decomposition leaves open.
    leaning = kept @ torch.arange(x.shape[1], dtype=x.dtype).sin()
    return [_rounded(row) for row in torch.where(leaning[:, None] < 0, -kept, kept)]


def _rounded(values: Tensor, digits: int = 5) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values.tolist()]
