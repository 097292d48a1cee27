import pickle

import pytest
import torch

from silva_presets_molecular import SILVAMolecularLayer
from silva_solvers import SolverConfig

IMPLICIT = SolverConfig(alpha=0.5, backward_mode="implicit", tol=1e-12, backward_tol=1e-12)


@pytest.fixture
def inputs(molecules):
    x, bonds = (torch.randn(len(ids), 8).double() for ids in (molecules.x, molecules.edge_attr))
    return x, molecules.edge_index, bonds, molecules.batch


def dense_terms(layer, z, x, edge_index, bonds, batch):
    """The stimulus and L + G, from the equations."""
    local, (source, target) = layer.local, edge_index
    nodes, edges = local.node_proj(z).view(-1, 4, 8), local.edge_proj(bonds).view(-1, 4, 8)
    scores = nodes[source] * local.attn_src + nodes[target] * local.attn_dst
    weights = torch.nn.functional.leaky_relu((scores + edges * local.attn_edge).sum(2), 0.2).exp()
    incoming = (target == torch.arange(len(z))[:, None]).double()
    weights = weights / (incoming @ weights)[target]
    attended = local.out_proj(incoming @ (weights[..., None] * (nodes[source] + edges)).mean(1))
    mates = (batch == batch[:, None]).double()

    def unit(part, rows):
        return rows @ part.weight.T / torch.linalg.matrix_norm(part.weight, 2) + part.bias

    return unit(layer.W_stim, x), attended + unit(layer.global_attr, mates @ z / mates.sum(1, True))


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
@pytest.mark.parametrize("training", [True, False])
def test_first_step_and_energy_follow_the_equations_with_unit_spectral_norms(
    inputs, scale, training
):
    layer = SILVAMolecularLayer(8, dropout=0, init="paper").double().train(training)
    for part in (layer.W_stim, layer.global_attr):
        part.weight.data *= scale
    z = torch.randn_like(inputs[0])
    stepped, energy = layer.f(z, *inputs, return_energy=True)
    stimulus, interaction = dense_terms(layer, z, *inputs)
    torch.testing.assert_close(stepped, layer.norm((stimulus + interaction).relu()))
    torch.testing.assert_close(energy, (z * (z - interaction)).sum(1).mean())


def test_a_solve_repeats_one_step_and_moves_no_weight(inputs):
    layer = SILVAMolecularLayer(8, dropout=0).double()
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    z = torch.zeros_like(inputs[0])
    for _ in range(20):
        z = 0.5 * z + 0.5 * layer.f(z, *inputs)
    torch.testing.assert_close(layer(*inputs), z, rtol=0, atol=1e-12)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(*inputs), layer(*inputs))


def test_zero_weights_normalise_to_zero(inputs):
    layer = SILVAMolecularLayer(8).double()
    for part in (layer.W_stim, layer.global_attr):
        part.weight.data.zero_()
    layer(*inputs).sin().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("options", "zeros"),
    [
        ({}, 0),
        ({"dropout_mode": "disabled"}, 0),
        ({"dropout_mode": "variational"}, 0.3),
        ({"config": IMPLICIT}, 0.3),
    ],
)
def test_only_a_mask_that_lasts_the_solve_leaves_zeros(inputs, options, zeros):
    layer = SILVAMolecularLayer(8, dropout=0.3, **options).double()
    first, second = layer(*inputs), layer(*inputs)
    assert (first == 0).double().mean() == pytest.approx(zeros, abs=0.07)
    assert torch.equal(first, second) == (options.get("dropout_mode") == "disabled")
    assert torch.equal(layer.eval()(*inputs), layer(*inputs))


@pytest.mark.parametrize(
    "options",
    [{}, {"dropout_mode": "variational"}, {"config": IMPLICIT}, {"contraction": 0.9}],
)
def test_two_forwards_and_one_backward_keep_their_own_masks(inputs, options):
    layer = SILVAMolecularLayer(8, dropout=0.3, **options).double()
    x, *rest = inputs

    def loss(x):
        torch.manual_seed(1)
        return (layer(x, *rest) * layer(2 * x, *rest).cos()).sum()

    direction = torch.randn_like(x)
    (gradient,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-4)


def test_unset_dropout_mode_follows_assigned_and_loaded_settings(inputs):
    assigned, loaded = SILVAMolecularLayer(8).double(), SILVAMolecularLayer(8).double().eval()
    assigned.config = IMPLICIT
    with pytest.warns(UserWarning, match="backward_mode"):
        loaded.load_state_dict(assigned.state_dict())
    assert not loaded.dropout.training
    for layer in (assigned, loaded.train()):
        assert layer(*inputs, return_result=True).converged


def test_independent_masks_are_refused_where_a_fixed_point_is_needed():
    for options in ({"config": IMPLICIT}, {"contraction": 0.9}):
        with pytest.raises(ValueError, match=r"'independent'.*Use dropout_mode='variational'"):
            SILVAMolecularLayer(8, dropout_mode="independent", **options)
        assert SILVAMolecularLayer(8, dropout=0, dropout_mode="independent", **options)
    layer = SILVAMolecularLayer(8, dropout_mode="independent")
    with pytest.raises(ValueError, match="backward_mode='implicit'"):
        layer.config = IMPLICIT
    assert layer.config.backward_mode == "unrolled"


@pytest.mark.parametrize(
    "options", [{"dropout": 1.0}, {"dropout": -0.1}, {"dropout_mode": "fixed"}, {"num_heads": 0}]
)
def test_bad_arguments_are_named(options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        SILVAMolecularLayer(8, **options)
