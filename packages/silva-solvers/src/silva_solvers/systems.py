"""Which rows of a state belong together, and per-system algebra over them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Systems:
    """The independent systems of a flat state of shape ``(rows, width)``.

    No method lets one system's values, finite or not, reach another's.

    Args:
        count: The number of systems.
        index: Each row's system, shape ``(rows,)``, in any order; ``None`` if row ``i`` is
            system ``i``.
    """

    count: int
    index: Tensor | None = None

    def sum(self, per_row: Tensor) -> Tensor:
        """Add up ``(rows, ...)`` within each system, giving ``(count, ...)``."""
        if self.index is None:
            return per_row
        totals = per_row.new_zeros((self.count, *per_row.shape[1:]))
        return totals.index_add(0, self.index, per_row)

    def expand(self, values: Tensor) -> Tensor:
        """Spread ``(count,)`` values over the rows, as ``(rows, 1)``."""
        return self._per_row(values).unsqueeze(1)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """Inner products of two states, shape ``(count,)``."""
        return self.sum((a * b).sum(1))

    def norm(self, a: Tensor) -> Tensor:
        """L2 norms of a state, shape ``(count,)``. For gradients, prefer :meth:`dot`."""
        rows: Tensor = torch.linalg.vector_norm(a, dim=1)
        return rows if self.index is None else self.sum(rows * rows).sqrt()

    def project(self, basis: Tensor, a: Tensor) -> Tensor:
        """Inner products of ``a`` with each state of ``(k, rows, width)``, as ``(count, k)``."""
        if _many_short_rows(basis):
            return self.sum(torch.stack([(state * a).sum(1) for state in basis], 1))
        return self.sum(torch.bmm(a.unsqueeze(1), basis.permute(1, 2, 0)).squeeze(1))

    def combine(self, basis: Tensor, weights: Tensor) -> Tensor:
        """The sum of the states ``(k, rows, width)`` under ``(count, k)`` weights."""
        weights = self._per_row(weights)
        if not _many_short_rows(basis):
            return torch.bmm(weights.unsqueeze(1), basis.transpose(0, 1)).squeeze(1)
        states, columns = basis.unbind(), torch.split(weights, 1, dim=1)
        total = states[0] * columns[0]
        for state, column in zip(states[1:], columns[1:], strict=True):
            total.addcmul_(state, column)
        return total

    def where(self, chosen: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
        """``a`` in the systems where the ``(count,)`` mask is true, ``b`` in the others."""
        return torch.where(self.expand(chosen), a, b)

    def _per_row(self, values: Tensor) -> Tensor:
        return values if self.index is None else values.index_select(0, self.index)


def _many_short_rows(basis: Tensor) -> bool:
    """Whether a pass per state beats a batched product, which pays a toll per row."""
    return basis.shape[1] > basis.shape[2]
