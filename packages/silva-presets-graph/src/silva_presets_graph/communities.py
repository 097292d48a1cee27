"""An encoder that infers which community each node belongs to."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from silva_operators import Context, GraphLocal, Structure
from silva_operators.toolkit import check_positive

# Coupling, crowding, echo and memory with which the inference already works before training.
_START = (2.0, -0.3, 7.0, 0.6)
# Adam moves each weight at about the same pace, and these few have much further to go.
_RATE_PACE, _PRIOR_PACE = 4.0, 32.0


class CommunityEncoder(nn.Module):
    r"""Soft memberships of communities, by unrolled mean-field inference in a block model.

    From :math:`h = W x`, each step updates the logits of :math:`p = \mathrm{softmax}(h)` by

    .. math::
        h \leftarrow W x + m\,(h - W x) + a\,\frac{(A - \rho)\,p}{\sqrt d}
            + b \sqrt d\,\bar p - e\,C p'

    :math:`\rho` and :math:`d` are the graph's edge density and mean degree, and :math:`\bar p` its
    mean membership. :math:`C` is the mean of :math:`\mathrm{diag}(p) - p p^T` and :math:`p'` the
    step before's :math:`p`: that term takes out the echo of a node's own belief. The four numbers
    :math:`a, b, e, m` are learned for each step.

    Edge weights are not read. Finding communities amplifies faint differences, which no
    contraction can do, so this comes before a contractive layer and is no part of it.

    Args:
        in_dim: The input's width.
        communities: Their number.
        steps: The number of updates.
    """

    def __init__(self, in_dim: int, communities: int, steps: int = 24) -> None:
        super().__init__()
        check_positive(in_dim=in_dim, communities=communities, steps=steps)
        self.prior = nn.Linear(in_dim, communities, bias=False)
        nn.init.zeros_(self.prior.weight)
        self.rates = nn.Parameter(torch.zeros(steps, len(_START)))
        self.total = GraphLocal(communities, aggregation="sum", project=False)

    def forward(self, x: Tensor, structure: Structure) -> Tensor:
        """From (nodes, in_dim), dense or sparse, to (nodes, communities) logits."""
        prior: Tensor = _PRIOR_PACE * self.prior(x)
        neighbours = self.total.bind(Context(structure, prior)).step
        reduce = structure.reducer(prior, mean=True)

        def mean(rows: Tensor) -> Tensor:
            return structure.to_rows(reduce(rows))

        root = mean(neighbours(torch.ones_like(prior))[:, :1]).clamp(min=1).sqrt()
        logits, before = prior, torch.zeros_like(prior)
        for coupling, crowding, echo, memory in prior.new_tensor(_START) + _RATE_PACE * self.rates:
            belief = logits.softmax(dim=1)
            shares = mean(belief)
            pull = neighbours(belief) / root - root * shares
            pairs = mean((belief[:, :, None] * belief[:, None]).flatten(1))
            reflected = shares * before - (
                pairs.view(*belief.shape, belief.shape[1]) * before[:, None]
            ).sum(2)
            change = coupling * pull + crowding * root * shares - echo * reflected
            logits, before = prior + memory * (logits - prior) + change, belief
        return logits

    if TYPE_CHECKING:
        __call__ = forward
