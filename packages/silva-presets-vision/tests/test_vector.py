import pytest
import torch
from torch import nn

from silva_presets_vision import SILVAVisionVectorClassifier, SILVAVisionVectorLayer
from silva_solvers import SolverConfig


def dense_step(layer, z, x, k=4):
    """The field, with every pair of channels written out."""
    y, width = z.tanh(), z.shape[1]
    distance = (y[:, :, None] - y[:, None]).abs() + torch.diag(torch.full([width], torch.inf))
    links = torch.zeros_like(distance).scatter(2, distance.topk(k, largest=False).indices, 1.0)
    links = torch.maximum(links, links.mT)
    local = (links @ layer.local.proj(y)[..., None])[..., 0] / links.sum(2)
    scores = layer.global_term.W_q(y)[:, :, None] * layer.global_term.W_k(y)[:, None]
    attended = (y[:, None] @ (scores / width**0.5).softmax(2))[:, 0]
    return layer.input_injection(x) + local + attended, (y * (y - attended)).sum(1).mean()


def test_solve_and_energy_trace_follow_the_equations():
    layer = SILVAVisionVectorLayer(6, 12, init="paper").double()
    x, start = torch.randn(3, 6).double(), torch.randn(3, 12).double()
    z, expected = start, []
    for _ in range(20):
        step, energy = dense_step(layer, z, x)
        z, expected = 0.75 * z + 0.25 * step, [*expected, energy.item()]
    state, energies = layer(x, start, return_energy_trace=True)
    torch.testing.assert_close(state, z)
    torch.testing.assert_close(layer(x, start), z)
    assert energies == pytest.approx(expected)
    torch.testing.assert_close(layer.f(start, x, return_energy=True), dense_step(layer, start, x))
    torch.testing.assert_close(sum(layer.branches(start, x).values()), layer.f(start, x))


def test_energy_trace_leaves_an_implicit_solve_as_it_is():
    layer = SILVAVisionVectorLayer(6, 12, config=SolverConfig(backward_mode="implicit"))
    x = torch.randn(3, 6, requires_grad=True)
    result, energies = layer(x, return_result=True, return_energy_trace=True)
    count = len(energies)
    gradients = [torch.autograd.grad(z.square().sum(), x) for z in (result.z, layer(x))]
    torch.testing.assert_close(*gradients)
    assert result.converged
    assert len(energies) == count >= result.iterations
    assert energies[-1] == pytest.approx(layer.f(result.z, x, True)[1].item(), abs=1e-4)


@pytest.mark.parametrize("level", [0.0, 50.0], ids=["zero", "saturated"])
def test_tied_channels_never_pick_themselves(level):
    layer = SILVAVisionVectorLayer(3, 9, attention_mode="none", k_neighbors=2)
    nn.init.eye_(layer.local.proj.weight)
    z, x = torch.full((1, 9), level), torch.zeros(1, 3)

    def local(bias):
        weights = {"proj.bias": bias}
        return torch.func.functional_call(layer.local, weights, (z.tanh(),))[0]

    shares = torch.autograd.functional.jacobian(local, torch.zeros(9))
    assert not shares.diagonal().any()
    torch.testing.assert_close(shares.sum(1), torch.ones(9))
    assert torch.equal(layer.f(z, x), layer.f(z.repeat(4, 1), x.repeat(4, 1))[3:])


def test_classifier_flattens_and_links_with_tanh():
    model = SILVAVisionVectorClassifier(16, [8, 6], 3, alphas=(0.5, 0.3))
    x = torch.randn(4, 1, 4, 4)
    state = model.layers[1](model.layers[0](x.flatten(1)).tanh())
    found = model(x, return_state=True)
    torch.testing.assert_close((found.state, found.output), (state, model.head(state.tanh())))
    assert found.solver_results is None
    assert model.hidden_dims == [8, 6]
    assert [layer.config.alpha for layer in model.layers] == [0.5, 0.3]
    assert [r.iterations for r in model(x, return_results=True).solver_results] == [20, 20]


def test_dropout_acts_with_the_default_head():
    model, x = SILVAVisionVectorClassifier(4, 8, 3, dropout=0.5), torch.randn(5, 4)
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph_mode": "gat"}, "graph_mode='gat' is unknown.*Did you mean 'GAT'"),
        ({"attention_mode": "multihead"}, "Did you mean 'multi-head'"),
        ({"attention_mode": "multi-head", "num_heads": 3}, "8 does not split into 3 heads"),
        ({"k_neighbors": 0}, "k_neighbors=0"),
        ({"hidden_dim": [8, 8]}, r"hidden_dim=\[8, 8\].*\[0.25\]"),
        ({"num_classes": 0}, "num_classes=0"),
        ({"init": "xavier"}, "init='xavier'"),
        ({"contraction": 1.0}, "contraction=1.0"),
        ({"max_iter": 5, "solver_configs": SolverConfig(max_iter=7)}, "max_iter=5 contradicts"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        SILVAVisionVectorClassifier(**{"in_dim": 4, "hidden_dim": 8, "num_classes": 3, **options})


@pytest.mark.parametrize("options", [{"num_heads": 2}, {"k_neighbors": 2, "graph_mode": "none"}])
def test_an_idle_argument_warns(options):
    with pytest.warns(UserWarning, match=f"{next(iter(options))}=2 has no effect"):
        SILVAVisionVectorLayer(4, 8, **options)


def test_bad_inputs():
    model = SILVAVisionVectorClassifier(16, 8, 3)
    with pytest.raises(ValueError, match="in_dim=16"):
        model(torch.randn(2, 3, 4, 4))
    with pytest.raises(ValueError, match=r"x\[None\]"):
        model(torch.randn(16))
    with pytest.raises(TypeError, match="uint8"):
        model(torch.zeros(2, 16, dtype=torch.uint8))
    with pytest.raises(ValueError, match=r"z0 has shape \(2, 7\)"):
        model.layers[0](torch.randn(2, 16), torch.zeros(2, 7))
