"""The terms over one sample's channels that the paper's image models choose from."""

from collections.abc import Callable
from typing import Literal, get_args

from torch import nn

from silva_operators import (
    ChannelSelfAttentionGlobal,
    DynamicChannelLocal,
    GlobalTerm,
    Init,
    LocalTerm,
    MultiHeadChannelAttentionGlobal,
    StaticChannelGlobal,
)
from silva_operators.toolkit import check_choice, check_positive, stabilise, warn_unused

GraphMode = Literal["GAT", "GNN", "knn", "none"]
AttentionMode = Literal["simple", "multi-head", "static", "none"]
UNROLLED_BUDGET = 20
STEM_ALPHAS = (0.5, 0.2)
_DEFAULT_COUNT = 4
_BIAS_SPREAD = 1.5


def shrinks(init: Init, contraction: float | None) -> bool:
    """Whether weights start small. A contractive field converges as it is."""
    check_choice("init", init, get_args(Init))
    return init == "stable" and contraction is None


def spread_stimulus(encoder: nn.Linear, attention_mode: AttentionMode) -> None:
    """Start the channels apart, so that channel attention converges.

    Its matrix has an eigenvalue of 1 whatever the weights. Only the slope of tanh can bring the
    field's gain below that, and the slope is 1 where a small stimulus leaves the state.
    """
    if attention_mode in ("simple", "multi-head"):
        nn.init.uniform_(encoder.bias, -_BIAS_SPREAD, _BIAS_SPREAD)


def channel_terms(
    width: int,
    graph_mode: GraphMode,
    attention_mode: AttentionMode,
    k_neighbors: int,
    num_heads: int,
    shrink: bool,
) -> tuple[LocalTerm | None, GlobalTerm | None]:
    """The local and the global term."""
    check_choice("graph_mode", graph_mode, get_args(GraphMode))
    check_choice("attention_mode", attention_mode, get_args(AttentionMode))
    check_positive(hidden_dim=width, k_neighbors=k_neighbors, num_heads=num_heads)
    if graph_mode == "none" and k_neighbors != _DEFAULT_COUNT:
        warn_unused("k_neighbors", k_neighbors, "with graph_mode='none'")
    if attention_mode != "multi-head" and num_heads != _DEFAULT_COUNT:
        warn_unused("num_heads", num_heads, "without attention_mode='multi-head'")
    local = None if graph_mode == "none" else DynamicChannelLocal(width, k_neighbors)
    builders: dict[str, Callable[[], GlobalTerm | None]] = {
        "simple": lambda: ChannelSelfAttentionGlobal(width),
        "multi-head": lambda: MultiHeadChannelAttentionGlobal(width, num_heads),
        "static": lambda: StaticChannelGlobal(width),
        "none": lambda: None,
    }
    global_term = builders[attention_mode]()
    for term in (local, global_term):
        if shrink and term is not None:
            stabilise(term)
    return local, global_term
