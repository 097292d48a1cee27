"""The paper's graph layer and network."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

import silva_operators as ops
from silva_presets_graph import SILVAGraphPresetLayer, SILVAGraphPresetNetwork
from silva_solvers import SolverConfig

EDGES = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]])
BATCH = torch.tensor([0, 0, 0, 1, 1])
X = torch.linspace(-2, 2, 15).reshape(5, 3).sin()
pytestmark = pytest.mark.filterwarnings("error:.*has no effect")


def network(hidden_dim=8, **options):
    torch.manual_seed(0)
    return SILVAGraphPresetNetwork(3, hidden_dim, 2, **options)


@pytest.mark.parametrize(
    ("graph_mode", "local", "attention_mode", "global_term"),
    [
        ("GAT", ops.GraphAttentionLocal, "simple", ops.GatedMeanFieldGlobal),
        ("graph_attention", ops.GraphAttentionLocal, "static", ops.StaticMeanFieldGlobal),
        ("mean", ops.GraphLocal, "mean", ops.MeanFieldGlobal),
        ("graph", ops.GraphLocal, "topk", ops.TopKGlobalAttention),
    ],
)
def test_the_field(graph_mode, local, attention_mode, global_term):
    modes = {"graph_mode": graph_mode, "attention_mode": attention_mode}
    layer, z = SILVAGraphPresetLayer(3, 8, init="paper", **modes), torch.randn(5, 8)
    assert (type(layer.local), type(layer.global_term)) == (local, global_term)
    parts = {
        "stimulus": layer.input_injection(X),
        "local": layer.local(z.tanh(), EDGES),
        "global": layer.global_term(z.tanh(), BATCH),
    }
    assert_close(layer.branches(z, X, EDGES, BATCH), parts)
    assert_close(layer.f(z, X, EDGES, BATCH), layer.norm(sum(parts.values()).relu()))
    assert (layer.config.alpha, layer.config.max_iter) == (0.5, 15)


def test_arguments_reach_every_layer():
    model = network(attention_mode="topk", num_heads=2, k_neighbors=3, local_depth=2)
    found = [(each.local.heads, each.global_term.k, each.local_depth) for each in model.layers]
    assert found == [(2, 3, 2)] * 2


@pytest.mark.parametrize(
    ("options", "readout"),
    [
        ({}, torch.tanh),
        ({"task": "graph"}, lambda z: torch.stack([z[:3].mean(0), z[3:].mean(0)]).tanh()),
        (
            {"task": "graph", "pooling": "max"},
            lambda z: torch.stack([z[:3].amax(0), z[3:].amax(0)]).tanh(),
        ),
        (
            {"task": "graph", "pooling": "sum"},
            lambda z: torch.stack([z[:3].tanh().sum(0), z[3:].tanh().sum(0)]),
        ),
    ],
)
def test_the_network(options, readout):
    model = network(init="paper", **options)
    state = model.layer2(model.layer1(X, EDGES, BATCH).tanh(), EDGES, BATCH)
    out = model(X, EDGES, BATCH, return_state=True)
    assert_close((out.output, out.state), (model.head(readout(state)), state))


def test_dropout_acts_with_the_default_head():
    model = network(dropout=0.5)
    assert not torch.equal(model(X, EDGES), model(X, EDGES))
    assert_close(model.eval()(X, EDGES), network()(X, EDGES))


def test_layers_by_name():
    model = network([8, 4, 12], stack_alphas=(0.5, 0.3, 0.1))
    assert [model.layer1, model.layer2, *model.extra_layers] == list(model.layers)
    assert model.hidden_dims == [8, 4, 12]
    assert [layer.config.alpha for layer in model.layers] == [0.5, 0.3, 0.1]
    assert [layer.config.alpha for layer in network(layer2_alpha=1).layers] == [0.5, 1]
    assert network(stack_alphas=[0.5]).layer2 is None


def test_assigned_layers_take_effect():
    model = network()
    model.layer1, model.layer2 = first, second = ops.SILVALayer(3, 4), SILVAGraphPresetLayer(4, 8)
    assert_close(model(X, EDGES), model.head(second(first(X, EDGES).tanh(), EDGES).tanh()))
    assert [name for name, _ in model.named_children()] == ["layers", "head"]
    with pytest.raises(AttributeError, match="extra_layers"):
        model.extra_layers = nn.ModuleList([second])


def test_pyg_objects():
    model = network(task="graph")
    graphs = [Data(X[:3], EDGES[:, :3]), Data(X[3:], EDGES[:, 3:] - 3), Data(X[:0], EDGES[:, :0])]
    assert_close(model(Batch.from_data_list(graphs)), model(X, EDGES, BATCH, num_graphs=3))
    assert_close(model(graphs[0]), model(X[:3], EDGES[:, :3]))
    assert_close(model(Data(X)), model(X))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((Data(X), EDGES), ValueError, "not both"),
        ((Data(edge_index=EDGES),), TypeError, r"data.x = torch.ones"),
        ((Data(X, adj_t=torch.eye(5).to_sparse()),), ValueError, "ToSparseTensor"),
        ((X.numpy(),), TypeError, "ndarray"),
        ((X, EDGES.T), ValueError, r"\(4, 2\).*transpose"),
    ],
)
def test_bad_inputs(inputs, error, message):
    with pytest.raises(error, match=message):
        network()(*inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph_mode": "gat"}, "graph_mode='gat'.*Did you mean 'GAT'"),
        ({"attention_mode": "multi-head"}, "attention_mode='multi-head'.*'topk'"),
        ({"task": "edge"}, "task='edge'.*'node', 'graph'"),
        ({"hidden_dim": 10}, "10.*4 heads.*12"),
        ({"hidden_dim": [8, 8, 8]}, r"\[8, 8, 8\].*\[0.5, 0.2\]"),
        ({"layer1_alpha": 0.9, "stack_alphas": [0.3]}, "layer1_alpha=0.9 contradicts"),
        ({"layer2_alpha": 0.9, "stack_alphas": [0.3]}, "layer2_alpha=0.9 contradicts"),
        ({"layer2_alpha": 0.9, "solver_configs": SolverConfig()}, "alpha=0.9 contradicts"),
        ({"stack_alphas": 0.5}, "stack_alphas must be a list"),
        ({"num_head": 2}, "num_head"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        network(**options)


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        ({"graph_mode": "mean"}, {"num_heads": 3}),
        ({"graph_mode": "none"}, {"local_depth": 2}),
        ({}, {"k_neighbors": 4}),
        ({}, {"pooling": "max"}),
    ],
)
def test_an_argument_without_effect_warns_and_the_model_runs(used, unused):
    with pytest.warns(UserWarning, match=f"{next(iter(unused))}=.* has no effect") as caught:
        model = network(**used, **unused)
    assert {warning.filename for warning in caught} == {__file__}
    assert_close(model(X, EDGES), network(**used)(X, EDGES))
