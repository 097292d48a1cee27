"""With the same weights, the molecular presets equal silva-networks in float64."""

import pytest
import torch

import silva_presets_molecular as presets

peer = pytest.importorskip("silva_networks")

PAPER = {"spectral_norm": False}


@pytest.fixture
def molecules():
    torch.manual_seed(0)
    batch = torch.repeat_interleave(torch.tensor([7, 1, 12, 4]))
    linked = (torch.rand(24, 24) < 0.3).triu(1) & (batch[:, None] == batch)
    edge_index = (linked | linked.T).nonzero().T
    edge_attr = torch.randint(4, (edge_index.shape[1],))
    return {
        "x": torch.randint(21, (24,)),
        "edge_index": edge_index,
        "edge_attr": edge_attr,
        "batch": batch,
    }


def assert_same(name, run, *arguments, **options):
    ours = getattr(presets, name)(*arguments, **PAPER, **options, edge_messages=False)
    theirs = getattr(peer, name)(*arguments, **PAPER, **options)
    ours, theirs = ours.double().eval(), theirs.double().eval()
    ours.load_state_dict(theirs.state_dict())
    found = []
    for model in (ours, theirs):
        outputs = run(model)
        sum(out.sin().sum() for out in outputs).backward()
        found.append({key: value.grad for key, value in model.named_parameters()})
        found[-1]["outputs"] = outputs
    torch.testing.assert_close(*found, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("hidden_dim", "options"),
    [
        (128, {}),
        ([8, 12], {"out_dim": 3, "num_heads": 3}),
        ([8, 12, 8], {"alphas": (0.9, 0.4, 0.1), "max_iter": 5}),
        (8, {"alphas": (0.3,), "num_atom_types": 30, "num_bond_types": 11}),
        (8, {"dropout_mode": "variational", "dropout": 0.4}),
    ],
)
def test_regressor(molecules, hidden_dim, options):
    def run(model):
        out = model(**molecules, return_state=True)
        return out.output, out.state

    assert_same("SILVAMolecularRegressor", run, hidden_dim, **options)


def test_layer_step_energy_and_warm_start(molecules):
    x, z = torch.randn(2, 24, 8).double()
    bonds = torch.randn(len(molecules["edge_attr"]), 8).double()
    inputs = (x, molecules["edge_index"], bonds, molecules["batch"])

    def run(layer):
        return layer(*inputs), layer(*inputs, z0=z), *layer.f(z, *inputs, return_energy=True)

    assert_same("SILVAMolecularLayer", run, 8)


def assert_carries_over(theirs, weights, inputs, **options):
    ours = presets.SILVAMolecularRegressor(8, **PAPER, edge_messages=False, **options)
    expected = theirs(**inputs)
    ours.to(expected.dtype).eval().load_state_dict(weights)
    torch.testing.assert_close(ours(**inputs), expected)


def test_spectrally_normalised_weights_carry_over_as_the_manual_says(molecules):
    theirs = peer.SILVAMolecularRegressor(8).double()
    theirs(**molecules)
    expected = theirs.eval()(**molecules)
    for layer in theirs.layers:
        torch.nn.utils.remove_spectral_norm(layer.W_stim)
        torch.nn.utils.remove_spectral_norm(layer.global_attr)
    assert_carries_over(lambda **_: expected, theirs.state_dict(), molecules)


def test_projected_features_carry_over_as_the_manual_says(molecules):
    sizes = {"atom_feature_dim": 5, "bond_feature_dim": 3}
    theirs = peer.SILVAMolecularRegressor(8, **PAPER, **sizes).eval()  # it projects in float32 only
    weights = {
        name.replace("atom_projector", "atom_encoder").replace("bond_projector", "bond_encoder"): w
        for name, w in theirs.state_dict().items()
        if not name.startswith(("atom_encoder", "bond_encoder"))
    }
    bonds = torch.randn(len(molecules["edge_attr"]), 3)
    inputs = molecules | {"x": torch.randn(24, 5), "edge_attr": bonds}
    assert_carries_over(theirs, weights, inputs, **sizes)


def test_a_shared_table_carries_over_as_the_manual_says(molecules):
    theirs = peer.SILVAMolecularRegressor(8, **PAPER).double().eval()
    weights = theirs.state_dict()
    weights["atom_encoder.weight"] = weights["atom_encoder.weight"].repeat(2, 1)
    inputs = molecules | {"x": torch.randint(21, (24, 2))}
    assert_carries_over(theirs, weights, inputs, num_atom_types=[21, 21])
