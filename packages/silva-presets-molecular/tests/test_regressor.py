import copy
from types import SimpleNamespace

import pytest
import torch

from silva_presets_molecular import SILVAMolecularRegressor
from silva_solvers import SolverConfig


def build(hidden_dim=8, **options):
    return SILVAMolecularRegressor(hidden_dim, **options).double().eval()


def changed(data, **parts):
    kept = {name: data[name] for name in ("x", "edge_index", "edge_attr", "batch")}
    return SimpleNamespace(**kept | parts)


def test_defaults(molecules):
    model = SILVAMolecularRegressor()
    assert model.hidden_dims == [128, 128]
    assert [(each.config.alpha, each.config.max_iter) for each in model.layers] == [
        (0.5, 20),
        (0.2, 20),
    ]
    out = model(molecules, return_state=True)
    assert (out.output.shape, out.state.shape) == ((8,), (molecules.num_nodes, 128))
    assert out.solver_results is None
    assert build(out_dim=3)(molecules).shape == (8, 3)


def test_bond_messages_tell_benzene_from_cyclohexane(as_ids):
    pair = as_ids("c1ccccc1", "C1CCCCC1")
    assert build()(pair).diff().abs() > 1e-5
    assert build(edge_messages=False)(pair).diff().abs() < 1e-12


@pytest.mark.parametrize("sizes", [21, [21, 21]])
@pytest.mark.parametrize(("name", "option"), [("x", "atom"), ("edge_attr", "bond")])
def test_id_columns_are_not_interchangeable(molecules, name, option, sizes):
    model = build(64, **{f"num_{option}_types": sizes})
    ids = torch.stack([molecules[name], torch.ones_like(molecules[name])], dim=1)
    straight, swapped = (model(changed(molecules, **{name: each})) for each in (ids, ids.flip(1)))
    assert (straight - swapped).abs().max() > 1e-5


def test_tables_added_by_the_first_batch_are_trained_copied_and_restored(molecules):
    model = build()
    twin, optimiser = copy.deepcopy(model), torch.optim.Adam(model.parameters())
    data = changed(molecules, x=torch.stack([molecules.x, molecules.x % 3], dim=1))
    with torch.inference_mode():
        assert torch.equal(model(data), twin(data))
    model(data).sum().backward()
    optimiser.step()
    assert not torch.equal(model.atom_encoder.weight[21:], twin.atom_encoder.weight[21:])
    fresh = build()
    fresh.load_state_dict(model.state_dict())
    assert torch.equal(fresh(data), model(data))
    with pytest.raises(ValueError, match="1 columns of ids, but the model has 2"):
        fresh(molecules)


def test_integer_indicators_are_projected_when_a_feature_dim_is_set(as_ids):
    model, data = build(atom_feature_dim=21, bond_feature_dim=1), as_ids("CCO", "CCN")
    one_hot = torch.nn.functional.one_hot(data.x, 21)
    out = model(changed(data, x=one_hot))
    assert out.diff().abs() > 1e-6
    assert torch.equal(out, model(changed(data, x=one_hot.float())))


def test_features_of_the_first_width_pass_straight_in(molecules):
    model = build([8, 12])
    embedded = changed(
        molecules,
        x=model.atom_encoder.weight[molecules.x],
        edge_attr=model.bond_encoder.weight[molecules.edge_attr],
    )
    torch.testing.assert_close(model(embedded), model(molecules))


@pytest.mark.parametrize("options", [{}, {"bond_feature_dim": 1}])
def test_hooks_on_bond_maps_fire_and_agree_with_the_factored_path(molecules, options):
    model, calls = build([8, 12], **options), []
    factored = model(molecules)
    for module in (model.edge_projectors[1], model.bond_encoder, model.layers[1]):
        calls.clear()
        with module.register_forward_hook(lambda *_: calls.append(1)):
            torch.testing.assert_close(model(molecules), factored)
        assert calls == [1]


def test_sum_pooling_adds_up_the_atoms(molecules):
    model = build(pooling="sum")
    out = model(molecules, return_state=True)
    sums = torch.stack([out.state[molecules.batch == index].sum(0) for index in range(8)])
    torch.testing.assert_close(out.output, model.regressor(sums)[:, 0])


def test_lone_atoms_need_no_bonds_and_leave_no_parameter_unused(as_ids):
    model = build([8, 12])
    out = model(x=torch.tensor([6]))
    torch.testing.assert_close(out, model(as_ids("CCO", "C"))[1:])
    out.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def assert_converges(data, seeds, hidden_dim, **options):
    for seed in seeds:
        torch.manual_seed(seed)
        model = SILVAMolecularRegressor(hidden_dim, backward_mode="implicit", **options)
        out = model.train(seed % 2 == 0)(data, return_results=True)
        out.output.sum().backward()
        assert all(result.converged for result in out.solver_results), seed


@pytest.mark.parametrize("options", [{}, {"edge_messages": False}, {"atom_feature_dim": 1}])
def test_implicit_mode_converges_at_initialisation(molecules, options):
    assert_converges(molecules, range(4), 32, **options)


def test_implicit_mode_converges_on_real_molecules(esol, as_ids):
    assert_converges(as_ids(*esol[:24]), range(4), 128)


@pytest.mark.parametrize(
    "options",
    [{}, {"backward_mode": "implicit"}, {"backward_mode": "implicit", "contraction": 0.9}],
)
def test_gradients_match_finite_differences(molecules, options):
    model = build([8, 12], tol=1e-12, **options)
    weights = dict(model.named_parameters())
    model(molecules).sin().sum().backward()
    for group in ("encoder", "W_stim", "global_attr", "local", "norm", "connectors", "projectors"):
        step = {name: 1e-6 * torch.randn_like(w) for name, w in weights.items() if group in name}

        def loss(sign, step=step):
            moved = {name: weights[name] + sign * each for name, each in step.items()}
            return torch.func.functional_call(model, moved, molecules).sin().sum().item()

        expected = sum(float((weights[name].grad * each).sum()) for name, each in step.items())
        assert (loss(1) - loss(-1)) / 2 == pytest.approx(expected, rel=1e-4, abs=1e-13), group


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"x": torch.tensor([6, 27])}, "Row 1 .* id 27, but num_atom_types=21 .* at least 28"),
        ({"x": torch.tensor([-1, 6])}, "atom id -1"),
        ({"edge_attr": torch.tensor([0, 4])}, "bond id 4, but num_bond_types=4"),
        ({"x": torch.ones(2, 5)}, "Set atom_feature_dim=5"),
        ({"edge_attr": torch.ones(2)}, "Set bond_feature_dim=1"),
        ({"edge_attr": torch.tensor([0])}, "there are 2 edges"),
        ({"edge_attr": None}, "no edge_attr"),
        ({"x": torch.ones(2, 1, 1).long()}, r"shape \(2, 1, 1\)"),
    ],
)
def test_bad_inputs_give_the_value_and_the_remedy(as_ids, parts, message):
    with pytest.raises(ValueError, match=message):
        build()(changed(as_ids("CO"), **parts))


def test_inputs_in_the_wrong_place_are_refused(molecules):
    with pytest.raises(TypeError, match="by keyword"):
        build()(molecules.x)
    with pytest.raises(ValueError, match="not both"):
        build()(molecules, x=molecules.x)
    with pytest.raises(ValueError, match="1 columns, but atom_feature_dim=3"):
        build(atom_feature_dim=3)(molecules)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_dim": [8, 8, 8]}, r"\[8, 8, 8\].*\[0.5, 0.2\]"),
        ({"num_atom_types": 0}, "num_atom_types=0"),
        ({"pooling": "median"}, "pooling='median'"),
        ({"max_iter": 3, "solver_configs": SolverConfig(max_iter=4)}, "max_iter=3 contradicts"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        build(**options)


def test_a_table_size_beside_continuous_features_warns():
    with pytest.warns(UserWarning, match="num_bond_types=9 has no effect"):
        build(num_bond_types=9, bond_feature_dim=3)
