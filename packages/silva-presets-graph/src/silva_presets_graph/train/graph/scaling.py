"""Bringing features to the scale that the models expect."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_FEWEST_WORDS = 50
_DENSEST_WORD = 0.2
_SHORTEST_TEXT = 3


@dataclass(frozen=True)
class Scaling:
    """Standardises amounts, and leaves indicators and word counts as they are.

    Attributes:
        shift: Subtracted from each column.
        scale: What it is then divided by.
        fill: Stands in for each column's missing values.
        flagged: The columns that had missing values; each gets another that marks them.
        words: Whether most columns are sparse counts, as in a bag of words.
        varies: Whether any column tells nodes apart.
    """

    shift: list[float]
    scale: list[float]
    fill: list[float]
    flagged: list[int]
    words: bool
    varies: bool

    @classmethod
    def fit(cls, x: Tensor, indicators: int) -> Self:
        """Measure (nodes, features), in which NaN is missing and ``indicators`` are no words."""
        missing = x.isnan()
        zeroed = x.masked_fill(missing, 0)
        mean = x.nanmean(dim=0).nan_to_num()
        filled = torch.where(missing, mean, x)
        constant = filled.amax(dim=0) == filled.amin(dim=0)
        sparse = (zeroed >= 0).all(dim=0) & (zeroed.count_nonzero(dim=0) < _DENSEST_WORD * len(x))
        binary = ((zeroed == 0) | (zeroed == 1)).all(dim=0)
        words = int(sparse.sum()) - indicators >= max(_FEWEST_WORDS, 0.8 * x.shape[1] - indicators)
        # One-hot codes are sparse too, but a text has several words.
        words = words and int(zeroed[:, sparse].count_nonzero()) >= _SHORTEST_TEXT * len(x)
        # Among words, a common one is no amount either, and is told by its size.
        typical = zeroed[:, sparse].max() if words else -torch.inf
        kept = binary | ((zeroed >= 0) & (zeroed <= typical)).all(dim=0)
        absent = kept & words  # a blank count is a word that does not occur
        spread = (filled - mean).square().mean(dim=0).sqrt()
        return cls(
            shift=mean.masked_fill(kept, 0).tolist(),
            scale=spread.masked_fill(kept | constant, 1).tolist(),
            fill=mean.masked_fill(absent, 0).tolist(),
            flagged=(missing.any(dim=0) & ~absent).nonzero()[:, 0].tolist(),
            words=words,
            varies=bool(not constant.all() or missing.any()),
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Return float32 features; for no columns at all, one of ones."""
        if not x.shape[1]:
            return torch.ones(len(x), 1)
        missing = x.isnan()
        filled = torch.where(missing, x.new_tensor(self.fill), x)
        scaled = (filled - x.new_tensor(self.shift)) / x.new_tensor(self.scale)
        return torch.cat([scaled.float(), missing[:, self.flagged].float()], dim=1)
