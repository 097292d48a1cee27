"""Links between a sample's nearest channels.

Values lie on a line, so after a stable sort each channel's k nearest are a window around it. Links
are stored as (samples, 2, width): the sorted order, and how many of each position's k lie below it.
Between equal distances the nearer position wins, then the lower.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from silva_operators.kernels.dispatch import fuse, opaque, widened
from silva_operators.kernels.library import call, is_native
from silva_operators.kernels.product import Affine
from silva_operators.kernels.terms import Kept, Term, Totals


def _links(y: Tensor, k: int) -> Tensor:
    return y.new_empty(y.shape[0], 2, y.shape[1], dtype=torch.int32)


def _shifts(x: Tensor, k: int, below: float, above: float) -> dict[int, Tensor]:
    """For each offset in -k..k, the values that far along each row."""
    padded = functional.pad(functional.pad(x, (k, 0), value=below), (0, k), value=above)
    return {offset: padded.narrow(1, k + offset, x.shape[1]) for offset in range(-k, k + 1)}


@opaque(_links)
def link_channels(y: Tensor, k: int) -> Tensor:
    """Find the links of a detached (samples, width) signal, for ``k < width``."""
    y = widened(y).contiguous()
    if is_native(y):
        links = _links(y, k)
        call("link_channels", y.dtype, y, *y.shape, k, links)
        return links
    values, order = torch.where(y.isnan(), math.inf, y).sort(dim=1, stable=True)
    at = _shifts(values, k, -math.inf, math.inf)
    left = torch.zeros_like(order)
    for offset in range(1, k + 1):
        rival = k + 1 - offset
        below, above = values - at[-offset], at[rival] - values
        left += below <= above if offset <= rival else below < above
    position = torch.arange(y.shape[1], device=y.device)
    left = left.clamp(position + k + 1 - y.shape[1], position)
    return torch.stack([order, left], dim=1).int()


def _link_mean_twin(x: Tensor, links: Tensor, k: int) -> Tensor:
    order, left = links[:, 0].long(), links[:, 1]
    values = _shifts(x.gather(1, order), k, 0, 0)
    down, up = _shifts(left, k, 0, 0), _shifts(k - left, k, 0, 0)
    total, degree = 0 * values[0], torch.zeros_like(left)
    for a in range(1, k + 1):
        for offset, own, theirs in ((-a, down, up), (a, up, down)):
            linked = torch.maximum(own[0], theirs[offset]) >= a
            total, degree = total + torch.where(linked, values[offset], 0), degree + linked
    return torch.zeros_like(total).scatter(1, order, total / degree.clamp(min=1))


def _apply(x: Tensor, links: Tensor, k: int, transposed: bool) -> Tensor:
    if links.shape != (x.shape[0], 2, x.shape[1]) or x.dim() != 2:
        raise ValueError(f"Links {tuple(links.shape)} do not fit a signal of {tuple(x.shape)}.")
    out = torch.empty_like(x)
    call("link_mean", x.dtype, x, links, *x.shape, k, transposed, out)
    return out


def _link_mean_forward(x: Tensor, links: Tensor, k: int) -> Tensor:
    return _apply(x, links, k, transposed=False)


link_mean = fuse(
    _link_mean_twin,
    _link_mean_forward,
    lambda grad, _, links, k: [_apply(grad, links, k, transposed=True)],
    fake=lambda x, *_: x.new_empty(x.shape),
)
"""The mean of ``x`` over each channel's symmetrised ``links``, found with the same ``k``."""


@dataclass(frozen=True)
class LinkedMean(Term):
    """The mean of ``project(y)`` over the ``fixed`` links, or else over those of ``y``."""

    project: Affine
    k: int
    fixed: Tensor | None

    def __call__(self, y: Tensor) -> Tensor:
        return self.replay(y, (self._links(y),))

    def replay(self, y: Tensor, kept: Kept) -> Tensor:
        return link_mean(self.project(y), kept[0], self.k)

    def forward(self, y: Tensor) -> tuple[Tensor, Kept]:
        links = self._links(y)
        return _apply(self.project.apply(y), links, self.k, transposed=False), (links,)

    def backward(self, grad: Tensor, y: Tensor, kept: Kept, totals: Totals) -> Tensor:
        return self.project.backward(_apply(grad, kept[0], self.k, transposed=True), y, (), totals)

    def _links(self, y: Tensor) -> Tensor:
        return link_channels(y.detach(), self.k) if self.fixed is None else self.fixed
