import pytest
import torch
from torch import nn

import silva_operators as so

OPERATORS = {
    "self": lambda: so.SelfInteraction(8, bias=True),
    "mean": lambda: so.GraphLocal(8, bias=True),
    "symmetric": lambda: so.GraphLocal(8, aggregation="symmetric", add_self_loops=True),
    "sum": lambda: so.GraphLocal(8, aggregation="sum", project=False),
    "attention": lambda: so.GraphAttentionLocal(8, 2),
    "messages": lambda: so.GraphAttentionLocal(8, 2, 1, add_self_loops=True, edge_messages=True),
    "bonds": lambda: so.GraphAttentionLocal(8, 3, 1, concat=False, bias=True, edge_messages=True),
    "weighted": lambda: so.GraphLocal(8, aggregation="symmetric", edge_weights=True),
    "nearest": lambda: so.TopKLocal(8, 3),
    "channel neighbours": lambda: so.DynamicChannelLocal(8, 2),
    "mean field": lambda: so.MeanFieldGlobal(8),
    "gated": lambda: so.GatedMeanFieldGlobal(8),
    "top-k": lambda: so.TopKGlobalAttention(8, 3),
    "channel attention": lambda: so.ChannelSelfAttentionGlobal(8),
    "multi-head": lambda: so.MultiHeadChannelAttentionGlobal(8, 2),
    "static channel": lambda: so.StaticChannelGlobal(8),
}


@pytest.fixture(params=OPERATORS)
def operator(request) -> nn.Module:
    return OPERATORS[request.param]().double()


@pytest.fixture
def graphs():
    """A star, an empty graph, a lone node, a pair and a random graph, with rows shuffled."""
    batch = torch.tensor([0] * 9 + [2] + [3] * 2 + [4] * 6)
    leaves, hub = torch.arange(1, 9), torch.zeros(8, dtype=torch.long)
    star = torch.cat([torch.stack([leaves, hub]), torch.stack([hub, leaves])], dim=1)
    edges = torch.cat([star, torch.tensor([[10], [11]]), torch.randint(12, 18, (2, 14))], dim=1)
    shuffle = torch.randperm(18)
    return {
        "edge_index": shuffle.argsort()[edges],
        "edge_attr": torch.randn(edges.shape[1], 1, dtype=torch.float64),
        "batch": batch[shuffle],
    }
