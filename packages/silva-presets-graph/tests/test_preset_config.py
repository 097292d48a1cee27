"""The graph preset's settings as data, and what becomes of an unset budget."""

import copy
import dataclasses
import json
import pickle

import pytest
import torch

from silva_presets_graph import SILVAGraphPresetConfig, SILVAGraphPresetNetwork, silva_graph_preset
from silva_solvers import SolverConfig

ROUTES = {
    "as it is": lambda value: value,
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
}


def budgets(config):
    return config.max_iter, config.backward_max_iter


def configs_of(preset):
    model = SILVAGraphPresetNetwork(in_dim=3, out_dim=2, **preset)
    return [layer.config for layer in model.layers]


def test_config_defaults():
    config = SILVAGraphPresetConfig()
    assert (config.hidden_dim, config.alpha, *budgets(config)) == (64, 0.5, 15, 50)
    assert config.solver_config() == SolverConfig(alpha=0.5, max_iter=15)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.alpha = 1


def test_every_solver_field_is_passed_on():
    settings = {"alpha": 0.3, "max_iter": 7, "solver": "broyden", "tol": 1e-3}
    settings |= {"backward_mode": "implicit", "backward_solver": "picard", "backward_max_iter": 9}
    settings |= {"backward_tol": 1e-2, "backward_stop_mode": "absolute", "backward_relative_eps": 1}
    assert SILVAGraphPresetConfig(**settings).solver_config() == SolverConfig(**settings)


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_an_unset_budget_follows_the_mode(route):
    implicit = dataclasses.replace(route(SILVAGraphPresetConfig()), backward_mode="implicit")
    assert implicit == SILVAGraphPresetConfig(backward_mode="implicit")
    assert min(budgets(implicit.solver_config())) >= 1000
    assert budgets(dataclasses.replace(route(implicit), backward_mode="unrolled")) == (15, 50)
    later = route(silva_graph_preset()) | {"backward_mode": "implicit"}
    assert all(min(budgets(config)) >= 1000 for config in configs_of(later))


def test_a_given_budget_stays():
    given = SILVAGraphPresetConfig(max_iter=15, backward_max_iter=50)
    assert budgets(dataclasses.replace(given, backward_mode="implicit").solver_config()) == (15, 50)
    assert configs_of(silva_graph_preset(backward_mode="implicit", max_iter=15))[1].max_iter == 15


def test_the_preset_spells_out_the_networks_defaults():
    preset = json.loads(json.dumps(silva_graph_preset()))
    assert len(preset) == 14
    models = []
    for options in (preset, {"hidden_dim": 64}):
        torch.manual_seed(0)
        models.append(SILVAGraphPresetNetwork(in_dim=3, out_dim=2, **options))
    x, edges = torch.randn(3, 3), torch.tensor([[0, 1], [1, 2]])
    assert torch.equal(*(model(x, edges) for model in models))


def test_an_implicit_preset_converges_after_a_trip_through_json():
    preset = json.loads(json.dumps(silva_graph_preset(backward_mode="implicit", hidden_dim=8)))
    out = SILVAGraphPresetNetwork(in_dim=3, out_dim=2, **preset)(
        torch.randn(3, 3), torch.tensor([[0, 1], [1, 2]]), return_results=True
    )
    assert all(result.converged and result.iterations > 15 for result in out.solver_results)


def test_overrides_may_replace_what_the_preset_spells_out():
    stacked = configs_of(silva_graph_preset(stack_alphas=[0.9, 0.8, 0.7], hidden_dim=[8, 4, 4]))
    assert [config.alpha for config in stacked] == [0.9, 0.8, 0.7]
    own = SolverConfig(solver="anderson")
    assert configs_of(silva_graph_preset(solver_configs=own)) == [own, own]


@pytest.mark.parametrize("make", [SILVAGraphPresetConfig, silva_graph_preset])
@pytest.mark.parametrize(
    "wrong", [{"graph_mode": "gcn"}, {"num_heads": 0}, {"tol": -1}, {"num_head": 2}]
)
def test_bad_settings_are_named(make, wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        make(**wrong)
