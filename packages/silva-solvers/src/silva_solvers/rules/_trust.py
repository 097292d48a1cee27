"""The safeguard that keeps an accelerated solve from doing worse than plain steps."""

from __future__ import annotations

import torch
from torch import Tensor

from silva_solvers.systems import Systems

_FIRST_RADIUS = 8.0


class TrustRegion:
    """Limits how far each system may stray from the plain step, in units of its residual.

    The radius grows with each new lowest residual and shrinks otherwise, so a system that is
    misled, as on the flat of a saturating map, falls back to plain steps until it improves. If
    those make the residual grow, the map is no contraction and the radius opens again.
    """

    def __init__(self, systems: Systems, residual_norm: Tensor) -> None:
        self._systems = systems
        self._lowest = self._last = torch.full_like(residual_norm, torch.inf)
        self._radius = torch.full_like(residual_norm, _FIRST_RADIUS)
        self._taken = torch.zeros_like(residual_norm)

    def step(self, plain: Tensor, correction: Tensor, residual_norm: Tensor) -> Tensor:
        """``plain - correction``, with the correction halved until it is within the radius."""
        radius, taken, lowest = self._radius, self._taken, self._lowest
        wider = torch.maximum(radius, 4 * taken).clamp(min=1)
        worse = residual_norm > 2 * lowest
        narrower = torch.where(worse, 0.25 * torch.minimum(radius, taken), 0.7 * radius)
        plain_is_worse = (taken < 0.5) & (residual_norm > 1.2 * self._last)
        narrower = narrower.masked_fill(plain_is_worse, 2.0)
        self._radius = torch.where(residual_norm < lowest, wider, narrower)
        self._lowest, self._last = torch.minimum(lowest, residual_norm), residual_norm

        wanted = self._systems.norm(correction.detach()) / residual_norm
        # A power of two is locally constant, so unrolled gradients rightly ignore all of this.
        fraction = (self._radius / wanted).nan_to_num(1.0).clamp(max=1).log2().floor().exp2()
        self._taken = wanted * fraction
        return torch.addcmul(plain, correction, self._systems.expand(fraction), value=-1)
