"""The terms over one sample's channels that the paper's image models choose from."""

import warnings
from typing import Literal, get_args

from silva_operators import (
    ChannelSelfAttentionGlobal,
    DynamicChannelLocal,
    Init,
    MultiHeadChannelAttentionGlobal,
    Operator,
    StaticChannelGlobal,
)
from silva_operators.arguments import check_choice, check_positive
from silva_operators.initialisation import stabilise

GraphMode = Literal["GAT", "GNN", "knn", "none"]
AttentionMode = Literal["simple", "multi-head", "static", "none"]
UNROLLED_BUDGET = 20
STEM_ALPHAS = (0.5, 0.2)
_DEFAULT_COUNT = 4


def shrinks(init: Init, contraction: float | None) -> bool:
    """Whether weights start small. A contractive field converges as it is."""
    check_choice("init", init, get_args(Init))
    return init == "stable" and contraction is None


def channel_terms(
    width: int,
    graph_mode: GraphMode,
    attention_mode: AttentionMode,
    k_neighbors: int,
    num_heads: int,
    shrink: bool,
) -> tuple[Operator | None, Operator | None]:
    """The local and the global term."""
    check_choice("graph_mode", graph_mode, get_args(GraphMode))
    check_choice("attention_mode", attention_mode, get_args(AttentionMode))
    check_positive(hidden_dim=width, k_neighbors=k_neighbors, num_heads=num_heads)
    if graph_mode == "none" and k_neighbors != _DEFAULT_COUNT:
        warnings.warn(f"k_neighbors={k_neighbors} is unused with graph_mode='none'.", stacklevel=3)
    if attention_mode != "multi-head" and num_heads != _DEFAULT_COUNT:
        warnings.warn(
            f"num_heads={num_heads} is unused without attention_mode='multi-head'.", stacklevel=3
        )
    local = None if graph_mode == "none" else DynamicChannelLocal(width, k_neighbors)
    global_term: Operator | None = {
        "simple": lambda: ChannelSelfAttentionGlobal(width),
        "multi-head": lambda: MultiHeadChannelAttentionGlobal(width, num_heads),
        "static": lambda: StaticChannelGlobal(width),
        "none": lambda: None,
    }[attention_mode]()
    for term in (local, global_term):
        if shrink and term is not None:
            stabilise(term)
    return local, global_term
