"""SILVAGraphNetwork, and PyG's modules as its branches."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

import silva_operators as ops
from silva_presets_graph import SILVAGraphNetwork
from silva_solvers import SolverConfig

EDGES = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]])
BATCH = torch.tensor([0, 0, 0, 1, 1])
X = torch.linspace(-2, 2, 15).reshape(5, 3).sin()
BONDS = torch.linspace(0, 1, 8).reshape(4, 2)
pytestmark = pytest.mark.filterwarnings("error:.*has no effect")


def network(hidden_dims=(8, 8), **options):
    torch.manual_seed(0)
    return SILVAGraphNetwork(3, hidden_dims, 2, **options)


def test_there_is_no_tanh_between_layers_or_before_the_head():
    options = {"local": "gat", "local_kwargs": {"edge_dim": 2}, "init": "paper"}
    model = network([8, 4], task="graph", pooling="sum", **options)
    state = model.layers[1](model.layers[0](X, EDGES, BONDS, BATCH), EDGES, BONDS, BATCH)
    pooled = torch.stack([state[:3].sum(0), state[3:].sum(0)])
    assert_close(model(X, EDGES, BONDS, BATCH), model.head(pooled))


def test_depth():
    assert network(8).hidden_dims == [8]
    assert network(8, num_layers=3).hidden_dims == [8] * 3


def test_lists_have_one_entry_per_layer():
    configs = [SolverConfig(max_iter=2), SolverConfig(max_iter=3)]
    first, second = network(
        config=configs,
        local=["gat", ["graph", "topk"]],
        local_kwargs=[{"heads": 2}, {"bias": True}],
        self_term=(None, "linear"),
    ).layers
    assert [first.config, second.config] == configs
    assert (first.local.heads, first.self_term) == (2, None)
    assert [type(term) for term in second.local] == [ops.GraphLocal, ops.TopKLocal]
    modules = nn.ModuleList([ops.GraphLocal(8), ops.TopKLocal(8)])
    assert [layer.local for layer in network(local=modules).layers] == list(modules)


def test_options_given_once_go_to_the_layers_that_take_them():
    first, second = network(local=["gat", "none"], local_kwargs={"heads": 2}).layers
    assert (first.local.heads, second.local) == (2, None)


def test_an_instance_is_shared_and_a_factory_is_not():
    shared = network(local=ops.GraphLocal(8), init="paper")
    apart = network(local=ops.GraphLocal, init="paper")
    assert shared.layers[0].local is shared.layers[1].local
    apart.load_state_dict(shared.state_dict())
    for model in (shared, apart):
        model(X, EDGES).sin().sum().backward()
    first, second = (layer.local.proj.weight.grad for layer in apart.layers)
    assert not torch.equal(first, second)
    assert_close(shared.layers[0].local.proj.weight.grad, first + second)
    with pytest.raises(ValueError, match=r"GraphLocal\(8\).*\(5, 4\)"):
        network([8, 4], local=ops.GraphLocal(8))(X, EDGES)


def test_a_custom_encoder_and_head():
    encoder, head = ops.SILVALayer(3, 8), nn.Linear(8, 5)
    model = network(8, encoder=encoder, head=head, task="graph")
    out, state = model(X, EDGES, batch=BATCH, return_results=True), encoder(X, EDGES, batch=BATCH)
    assert_close((out.output, out.state), (head(ops.pool_entities(state, BATCH)), state))
    assert (len(out.solver_results), model.hidden_dims) == (1, [8])
    assert set(model.parameters()) == {*encoder.parameters(), *head.parameters()}
    assert network(8, encoder=pyg.GCNConv(3, 8))(X, EDGES).shape == (5, 2)


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"head": nn.Identity(), "dropout": 0.1}, "dropout=0.1"),
        ({"head": nn.Identity(), "head_hidden_dims": [4]}, "head_hidden_dims"),
        ({"encoder": nn.Identity(), "local": "gat"}, "local='gat'"),
        ({"encoder": nn.Identity(), "max_iter": 3}, "max_iter=3"),
        ({"encoder": nn.Identity(), "config": SolverConfig()}, "config"),
        ({"local": None, "local_kwargs": {"heads": 2}}, "local_kwargs"),
        ({"pooling": "sum"}, "pooling='sum'"),
    ],
)
def test_an_argument_without_effect_warns(options, unused):
    with pytest.warns(UserWarning, match=f"{unused}.* has no effect"):
        network(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_layers": 3}, "hidden_dims has 2 entries, but num_layers=3"),
        ({"local": ["gat"]}, "local has 1 entries, but num_layers=2"),
        ({"config": [SolverConfig()] * 3}, "config has 3 entries"),
        ({"config": SolverConfig(), "solver_configs": SolverConfig()}, "give only one"),
        ({"config": SolverConfig(), "solver": "anderson"}, "solver='anderson' contradicts"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        network(**options)


@pytest.mark.parametrize(
    ("make", "takes"),
    [
        (lambda: pyg.GCNConv(8, 8), ["edge_index"]),
        (lambda: pyg.SAGEConv(8, 8), ["edge_index"]),
        (lambda: pyg.GATv2Conv(8, 4, heads=2, edge_dim=2), ["edge_index", "edge_attr"]),
        (lambda: pyg.GINEConv(nn.Linear(8, 8), edge_dim=2), ["edge_index", "edge_attr"]),
        (lambda: pyg.ChebConv(8, 8, K=2), ["edge_index", "batch"]),
        (lambda: pyg.GraphNorm(8), ["batch"]),
        (
            lambda: pyg.GPSConv(8, pyg.GINEConv(nn.Linear(8, 8), edge_dim=2), norm=None),
            ["edge_index", "edge_attr", "batch"],
        ),
        (lambda: pyg.GraphSAGE(8, 8, num_layers=2), ["edge_index"]),
        (
            lambda: pyg.Sequential("x, edge_index", [(pyg.GCNConv(8, 8), "x, edge_index -> x")]),
            ["edge_index"],
        ),
    ],
)
def test_pyg_modules_work_as_they_are(make, takes):
    module, z = make(), torch.randn(5, 8)
    model = network(8, local=module, max_iter=2)
    graph = {"edge_index": EDGES, "edge_attr": BONDS, "batch": BATCH}
    expected = module(z.tanh(), **{name: graph[name] for name in takes})
    assert_close(model.layers[0].branches(z, X, **graph)["local"], expected)
    model(X, **graph).sin().sum().backward()
    assert all(weight.grad is not None for weight in module.parameters())


def test_check_operator_on_pyg_convolutions():
    ops.check_operator(pyg.GCNConv(8, 8), 8)
    ops.check_operator(pyg.GATv2Conv(8, 4, heads=2, edge_dim=2), 8)
    with pytest.raises((IndexError, RuntimeError), match="cache nothing"):
        ops.check_operator(pyg.GCNConv(8, 8, cached=True), 8)
