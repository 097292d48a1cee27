"""SILVALayer's equation, arguments and errors."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from silva_operators import (
    GraphLocal,
    MeanFieldGlobal,
    SILVALayer,
    Structure,
    TopKLocal,
    record_fields,
)
from silva_solvers import SILVAVariationalDropout, SolverConfig

EDGES = torch.tensor([[0, 1, 2, 0, 4, 5], [1, 2, 0, 2, 5, 4]])
BATCH = torch.tensor([0, 0, 0, 0, 1, 1])


@pytest.fixture
def x():
    return torch.randn(6, 3)


def row_means(matrix):
    return matrix / matrix.sum(1, keepdim=True).clamp(min=1)


NEIGHBOURS = row_means(torch.zeros(6, 6).index_put((EDGES[1], EDGES[0]), torch.tensor(1.0)))
MATES = row_means((BATCH[:, None] == BATCH).float())


def dense_branches(layer, y, x):
    return {
        "stimulus": layer.stimulus.linear(x),
        "self": layer.self_term.proj(y),
        "local": NEIGHBOURS @ layer.local.proj(y),
        "global": layer.global_term.proj(MATES @ y),
    }


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    ("chi", "phi"), [(torch.tanh, torch.tanh), (None, torch.relu), (torch.sin, nn.GELU())]
)
def test_the_template_in_dense_algebra(x, chi, phi, normalize):
    options = {"activation": chi, "output_activation": phi, "normalize": normalize}
    layer = SILVALayer(3, 8, self_term="linear", init="paper", **options)
    layer.config = layer.config.replace(max_iter=4)
    z = torch.zeros(6, 8)
    for _ in range(4):
        branches = dense_branches(layer, z if chi is None else chi(z), x)
        step = phi(sum(branches.values()))
        step = nn.functional.layer_norm(step, [8]) if normalize else step
        assert_close(layer.branches(z, x, EDGES, batch=BATCH), branches)
        assert_close(layer.f(z, x, EDGES, batch=BATCH), step)
        z = 0.5 * z + 0.5 * step
    assert_close(layer(x, EDGES, batch=BATCH), z)
    assert_close(layer(x, EDGES, batch=BATCH, return_result=True).z, z)


def test_defaults():
    layer = SILVALayer(3, 8)
    assert (type(layer.local), type(layer.global_term)) == (GraphLocal, MeanFieldGlobal)
    assert (layer.self_term, layer.hidden_dim, type(layer.norm)) == (None, 8, nn.LayerNorm)
    assert (layer.config.alpha, layer.config.max_iter) == (0.5, 20)
    assert layer.lipschitz_bound() == math.inf


def test_a_solve_continues_from_z0(x):
    layer = SILVALayer(3, 8, config=SolverConfig(alpha=0.5, max_iter=2))
    twice = layer(x, EDGES, z0=layer(x, EDGES))
    layer.config = layer.config.replace(max_iter=4)
    assert_close(twice, layer(x, EDGES))


@pytest.mark.parametrize("off", [None, "none", [], [None, "none"]])
def test_a_removed_branch_adds_nothing(x, off):
    layer = SILVALayer(3, 8, off, off, off)
    assert_close(layer.f(torch.randn(6, 8), x, EDGES), layer.norm(layer.stimulus(x).tanh()))
    assert list(layer.branches(torch.zeros(6, 8), x)) == ["stimulus"]


def test_a_list_is_summed(x):
    layer, z = SILVALayer(3, 8, local=["gat", GraphLocal(8), TopKLocal]), torch.randn(6, 8)
    expected = sum(term(z.tanh(), EDGES) for term in layer.local)
    assert_close(layer.branches(z, x, EDGES)["local"], expected)
    assert layer.terms()["local"] == list(layer.local)


def test_options_reach_names_and_factories():
    layer = SILVALayer(3, 8, "gat", TopKLocal, local_kwargs={"heads": 2}, global_kwargs={"k": 3})
    assert (layer.local.heads, layer.global_term.k) == (2, 3)


def test_the_stimulus_is_any_module():
    layer, ids = SILVALayer(1, 8, None, None, stimulus=nn.Embedding(5, 8)), torch.tensor([4, 0])
    assert_close(layer.f(torch.zeros(2, 8), ids), layer.norm(layer.stimulus(ids).tanh()))
    assert SILVALayer(3, 8, stimulus=nn.LazyLinear(8))(torch.ones(2, 5)).shape == (2, 8)


def test_local_depth_ties_the_weights(x):
    layer, z = SILVALayer(3, 8, local_depth=3, init="paper"), torch.randn(6, 8)
    expected = z
    for _ in range(3):
        expected = NEIGHBOURS @ layer.local.proj(expected.tanh())
    assert_close(layer.branches(z, x, EDGES)["local"], expected)


@pytest.mark.parametrize("depth", [1, 2])
def test_frozen_neighbourhoods_are_those_of_the_field_itself(x, depth):
    config = SolverConfig(backward_mode="implicit", on_unconverged="ignore", max_iter=1)
    options = {"local_kwargs": {"k": 2}, "local_depth": depth, "freeze_after": 3, "init": "paper"}
    layer = SILVALayer(3, 8, "topk", config=config, **options)
    with record_fields(layer) as fields:
        layer(x)
    z = torch.zeros(6, 8)
    for _ in range(3):
        z = layer.f(z, x)
    assert_close(fields[0].start, z)
    assert_close(fields[0].step(z), layer.f(z, x))
    other = torch.randn(6, 8)
    assert not torch.allclose(fields[0].step(other), layer.f(other, x))


def test_stable_init_leaves_a_users_weights_alone():
    own = GraphLocal(8)
    before = own.proj.weight.clone()
    SILVALayer(3, 8, local=own)
    assert torch.equal(own.proj.weight, before)
    assert torch.equal(SILVALayer(3, 8, init="paper").norm.weight, torch.ones(8))


def test_dropout_comes_last_and_keeps_its_mask(x):
    config = SolverConfig(backward_mode="implicit")
    layer = SILVALayer(3, 8, config=config, dropout=SILVAVariationalDropout(0.5))
    result = layer(x, EDGES, batch=BATCH, return_result=True)
    assert result.converged
    assert len(result.system_status) == 2
    assert 10 < (result.z == 0).sum() < 38


def test_rows_that_terms_link_are_never_separate_systems(x):
    config = SolverConfig(solver="anderson", max_iter=4)
    layer = SILVALayer(3, 8, config=config)
    expected = layer(x, EDGES, batch=BATCH)
    layer.config = config.replace(anderson_batch_dims=1)
    with pytest.warns(UserWarning, match="anderson_batch_dims=1.*graph by graph"):
        assert_close(layer(x, EDGES, batch=BATCH), expected)
    unlinked = SILVALayer(3, 8, "channel_knn", "channel_attention", config=layer.config)
    assert len(unlinked(x, return_result=True).system_status) == 6


def test_recorded_fields_are_named_and_solve_again(x):
    model, other = nn.Sequential(SILVALayer(3, 8), SILVALayer(8, 4)), SILVALayer(3, 8)
    with record_fields(model) as fields:
        out = model(x)
        other(x)
    model(x)
    assert [field.name for field in fields] == ["0", "1"]
    assert_close(fields[1].solve().z, out)
    assert_close(model[0].bind(x, Structure(x)).equilibrium(), model[0](x))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hidden_dim": 0}, ValueError, "hidden_dim=0.*at least 1"),
        ({"hidden_dim": 8.0}, ValueError, "hidden_dim=8.0.*whole number"),
        ({"local": "Gat"}, ValueError, "local='Gat'.*Did you mean 'GAT'"),
        ({"global_term": "graph"}, ValueError, "global_term='graph'.*gated_mean"),
        ({"local": "gat", "hidden_dim": 6}, ValueError, "6.*4 heads.*8"),
        ({"local_kwargs": {"heads": 2}}, TypeError, "GraphLocal.*heads"),
        ({"local": 3}, TypeError, "local must be a name.*int"),
        ({"self_term": torch.tanh}, TypeError, "(?s)called as a factory.*Pass a module"),
        ({"self_term": lambda z: 2 * z}, TypeError, "Wrap a plain function"),
        ({"activation": "relu"}, TypeError, "activation='relu'.*torch.tanh"),
        ({"output_activation": nn.ReLU}, TypeError, r"output_activation=.*nn.Tanh\(\)"),
        ({"activation": nn.ReLU(inplace=True)}, ValueError, "inplace=False"),
        ({"dropout": 0.1}, TypeError, r"SILVAVariationalDropout\(0.1\)"),
        ({"config": {"alpha": 0.5}}, TypeError, "SolverConfig.*dict"),
        ({"contraction_norm": "l2"}, ValueError, "needs contraction"),
        ({"contraction": 0.9, "contraction_norm": "l1"}, ValueError, "'l1'.*'max', 'l2'"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        SILVALayer(**{"in_dim": 3, "hidden_dim": 8} | options)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"x": torch.ones(6, 4)}, ValueError, r"\(6, 4\).*in_dim=3"),
        ({"x": torch.ones(3)}, ValueError, r"\(3,\).*\(rows, 3\)"),
        ({"x": torch.ones(6, 3).double()}, TypeError, "float64.*x.to.torch.float32"),
        ({"x": [[1.0] * 3]}, TypeError, "x must be a tensor.*list"),
        ({"z0": torch.ones(6, 3)}, ValueError, r"z0 has shape \(6, 3\).*\(6, 8\)"),
        ({"z0": 0.0}, TypeError, "z0 must be a tensor"),
    ],
)
def test_bad_inputs(x, inputs, error, message):
    with pytest.raises(error, match=message):
        SILVALayer(3, 8)(**{"x": x} | inputs)


@pytest.mark.parametrize(
    ("unused", "options"),
    [
        ("local_kwargs", {"local": None, "local_kwargs": {"heads": 2}}),
        ("global_kwargs", {"global_term": MeanFieldGlobal(8), "global_kwargs": {"bias": False}}),
        ("self_kwargs", {"self_kwargs": {"bias": True}}),
        ("local_depth=2", {"local": "none", "local_depth": 2}),
        ("freeze_after=5", {"freeze_after": 5}),
        ("freeze_after=5", {"freeze_after": 5, "local": "topk", "contraction": 0.9}),
    ],
)
def test_an_argument_without_effect_warns_at_the_users_line(unused, options):
    with pytest.warns(UserWarning, match=f"{unused}.* has no effect") as caught:
        SILVALayer(3, 8, **options)
    assert [warning.filename for warning in caught] == [__file__]
