"""The attention filter on (cells, samples, channels), whose samples are the kernels' heads."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from silva_operators.kernels.dispatch import is_transformed, widened
from silva_operators.kernels.sparse import aggregate
from silva_operators.simplicial.neighbourhood import Neighbourhood

Weighting = Literal["mask", "values", "signed"]
_FACTORS: dict[str, Callable[[Tensor], Tensor | None]] = {
    "mask": lambda _: None,
    "values": lambda values: values[:, None],
    "signed": lambda values: values.sign()[:, None],
}
RECOMPUTE_FROM = 2**22


class Filter:
    """The weights of a :class:`SANConv`, bound to a neighbourhood."""

    def __init__(
        self, weight: Tensor, scorer: Tensor, neighbourhood: Neighbourhood, weighting: Weighting
    ) -> None:
        self.neighbourhood, self._maps = neighbourhood, weight.unbind()
        self._scorers = scorer.view(2, len(weight), -1).unbind(1)
        self._factors = _FACTORS[weighting](neighbourhood.values)
        self._is_even = weighting == "signed"

    def __call__(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Filter with the given (entries, samples) attention, or else with that of ``x``."""
        messages = self.messages(x)
        weights = self.attention(messages) if weights is None else weights
        # Horner's rule: A (m_1 + A (m_2 + ...)).
        out = aggregate(weights, messages.pop(), self.neighbourhood.adjacency)
        while messages:
            out = aggregate(weights, messages.pop() + out, self.neighbourhood.adjacency)
        return out

    def messages(self, x: Tensor) -> list[Tensor]:
        return [x @ weight for weight in self._maps]

    def attention(self, messages: list[Tensor]) -> Tensor:
        """The weighted attention, as (entries, samples)."""
        parts = [
            functional.linear(message.abs() if self._is_even else message, scorer)
            for message, scorer in zip(messages, self._scorers, strict=True)
        ]
        source, target = widened(sum(parts[1:], parts[0])).unbind(2)
        adjacency = self.neighbourhood.adjacency
        scores = source.index_select(0, adjacency.source) + target.index_select(0, adjacency.target)
        weights = adjacency.softmax(functional.elu(scores))
        return weights if self._factors is None else weights * self._factors


def recomputed_if_large(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``function(x)``; for a large signal, backward runs it again instead of storing its parts."""
    is_eager = not (torch.compiler.is_compiling() or is_transformed())
    if is_eager and torch.is_grad_enabled() and x.numel() >= RECOMPUTE_FROM:
        out: Tensor = checkpoint(function, x, use_reentrant=False)
        return out
    return function(x)
