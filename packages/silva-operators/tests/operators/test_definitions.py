"""What the peer cannot vouch for, against dense algebra."""

import pytest
import torch
from torch.nn.functional import leaky_relu

import silva_operators as so


@pytest.fixture
def y():
    return torch.randn(18, 8, dtype=torch.float64)


@pytest.mark.parametrize("aggregation", ["mean", "symmetric", "sum"])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_aggregations(y, graphs, aggregation, loops, weighted):
    source, target = graphs["edge_index"]
    weights = graphs["edge_attr"][:, 0].abs() ** weighted
    matrix = loops * torch.eye(18).double()
    matrix.index_put_((target, source), weights, accumulate=True)
    into, out_of = matrix.sum(1, keepdim=True), matrix.sum(0, keepdim=True)
    divisor = {"mean": into, "symmetric": (into * out_of).sqrt(), "sum": 1}[aggregation]
    operator = so.GraphLocal(
        8, aggregation=aggregation, add_self_loops=loops, edge_weights=weighted
    ).double()
    expected = (matrix / divisor).nan_to_num() @ operator.proj(y)
    torch.testing.assert_close(operator(y, graphs["edge_index"], weights), expected)


@pytest.mark.parametrize("concat", [False, True])
def test_edge_messages_and_attention_weights(y, graphs, concat):
    operator = so.GraphAttentionLocal(8, 2, 3, concat, edge_messages=True).double()
    source, target = edge_index = graphs["edge_index"]
    kinds, table = torch.rand(len(source), 5).double(), torch.randn(5, 3).double()
    edge_attr = kinds @ table
    nodes = operator.node_proj(y).unflatten(1, (2, -1))
    edges = operator.edge_proj(edge_attr).unflatten(1, (2, -1))
    scores = nodes[source] * operator.attn_src + nodes[target] * operator.attn_dst
    powers = leaky_relu((scores + edges * operator.attn_edge).sum(2), 0.2).exp()
    weights = powers / ((target[:, None] == target).double() @ powers)
    heads = torch.zeros_like(nodes).index_add(
        0, target, weights[..., None] * (nodes[source] + edges)
    )
    expected = heads.flatten(1) if concat else operator.out_proj(heads.mean(1))

    torch.testing.assert_close(operator(y, edge_index, edge_attr), expected)
    torch.testing.assert_close(operator.attention_weights(y, edge_index, edge_attr), weights)
    factored = so.Structure(y, edge_index).with_edge_attr(kinds, table)
    torch.testing.assert_close(operator.run_once(y, factored), expected)
    anchored = operator.bind(so.Context(factored, y, anchor=y))
    torch.testing.assert_close(anchored.step(y), expected)


def test_anchoring_or_freezing_at_the_signal_changes_nothing(operator, y, graphs):
    structure = so.Structure(y, **graphs)
    expected = operator.bind(so.Context(structure, y)).step(y)
    for context in (so.Context(structure, y, anchor=y), so.Context(structure, y, frozen=y)):
        torch.testing.assert_close(operator.bind(context).step(y), expected)


def test_top_k_weights_rebuild_the_output(y, graphs):
    operator = so.TopKGlobalAttention(8, 3).double()
    matches, weights = operator.attention_weights(y, graphs["batch"])
    assert torch.equal(matches < 0, weights == 0)
    expected = (weights[..., None] * operator.W_v(y)[matches]).sum(1)
    torch.testing.assert_close(operator(y, graphs["batch"]), expected)


def test_nearest_rows_far_from_the_origin_and_a_lone_row(each_backend):
    y = 1e4 + torch.tensor([[0.0], [1.0], [3.0], [7.0], [50.0]])
    operator = so.TopKLocal(1, k=1)
    expected = operator.proj(y[[1, 0, 1, 2, 4]])
    torch.testing.assert_close(operator(y, batch=torch.tensor([0, 0, 0, 0, 1])), expected)


@pytest.mark.parametrize(
    "kind", [so.ChannelSelfAttentionGlobal, so.MultiHeadChannelAttentionGlobal]
)
def test_channel_weights_rebuild_the_output(y, kind):
    operator = kind(8).double()
    expected = torch.einsum("si,sij->sj", y, operator.attention_weights(y))
    torch.testing.assert_close(operator(y), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: so.GraphAttentionLocal(10, 4), "10 does not split into 4 heads.*12"),
        (lambda: so.GraphAttentionLocal(8, edge_messages=True), "set edge_dim"),
        (lambda: so.GraphLocal(8, aggregation="symetric"), "Did you mean 'symmetric'"),
        (lambda: so.TopKLocal(8, k=0), "k=0"),
        (lambda: so.MeanFieldGlobal(2.5), "dim=2.5"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_missing_or_misshapen_edge_features(y, graphs):
    operator = so.GraphAttentionLocal(8, edge_dim=3).double()
    with pytest.raises(ValueError, match="edge_dim=3 needs edge_attr"):
        operator(y, graphs["edge_index"])
    with pytest.raises(ValueError, match=r"shape \(31, 1\), but edge_dim=3"):
        operator(y, graphs["edge_index"], graphs["edge_attr"])
