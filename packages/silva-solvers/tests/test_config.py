import copy
import dataclasses
import io
import json
import math
import pickle
import typing

import pytest
import torch

from silva_solvers import SolverConfig, SolverOptions

FIELDS = [field.name for field in dataclasses.fields(SolverConfig)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tol", math.nan),
        ("tol", -1e-3),
        ("tol", "1e-3"),
        ("backward_tol", math.inf),
        ("alpha", 5),
        ("alpha", 0),
        ("beta", 1.5),
        ("phantom_tau", 0),
        ("ridge", -1),
        ("relative_eps", 0),
        ("failure_tol", 0),
        ("max_iter", 0),
        ("max_iter", 2.5),
        ("max_iter", True),
        ("backward_max_iter", -1),
        ("eval_max_iter", 0),
        ("history", 0),
        ("derivative_order", 0),
        ("indexing", 3),
        ("indexing", (0,)),
        ("indexing", (51,)),
        ("return_best", "no"),
        ("solver", "newton"),
        ("solver", print),
        ("backward_mode", "shine"),
    ],
)
def test_an_invalid_value_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        SolverConfig(**{name: value})


@pytest.mark.parametrize("name", FIELDS)
def test_every_field_is_validated(name):
    with pytest.raises(ValueError, match=name):
        SolverConfig(**{name: "?"})


def test_approximate_modes_refuse_a_higher_order():
    with pytest.raises(ValueError, match=r"derivative_order=2.*'jfb'"):
        SolverConfig(backward_mode="jfb", derivative_order=2)


def test_misspellings_get_a_suggestion():
    with pytest.raises(TypeError, match="max_iters"):
        SolverConfig(max_iters=3)
    with pytest.raises(TypeError, match=r"'max_iters'.*Did you mean 'max_iter'"):
        SolverConfig().replace(max_iters=3)
    with pytest.raises(TypeError, match="Did you mean 'backward_mode'"):
        SolverConfig.from_dict({"backwardmode": "jfb"})
    with pytest.raises(ValueError, match="Did you mean 'anderson'"):
        SolverConfig(solver="Anderson")


def test_frozen_and_hashable():
    config = SolverConfig(indexing=[1, 2])
    assert config in {SolverConfig(indexing=(1, 2))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.max_iter = 3


def checkpointed(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "carry",
    [
        checkpointed,
        lambda config: SolverConfig(**checkpointed(dataclasses.asdict(config))),
        copy.deepcopy,
        dataclasses.replace,
        lambda config: config.replace(tol=1e-4),
        lambda config: pickle.loads(pickle.dumps(config)),
        lambda config: SolverConfig(**dataclasses.asdict(config)),
        lambda config: SolverConfig.from_dict(json.loads(json.dumps(config.to_dict()))),
    ],
)
def test_a_budget_stays_unset_or_set(carry):
    def budgets(config, mode):
        config = dataclasses.replace(carry(config), backward_mode=mode)
        return config.max_iter, config.backward_max_iter

    assert budgets(SolverConfig(), "unrolled") == (50, 50)
    assert budgets(SolverConfig(alpha=0.2), "implicit") == (20_000, 20_000)
    assert budgets(SolverConfig(max_iter=50, backward_max_iter=7), "implicit") == (50, 7)
    preset = SolverConfig(backward_mode="jfb").with_unrolled_budget(15)
    assert (budgets(preset, "unrolled"), budgets(preset, "jfb")) == ((15, 50), (4000, 4000))


def test_with_unrolled_budget_leaves_a_set_budget_alone():
    assert SolverConfig(max_iter=50).with_unrolled_budget(15).max_iter == 50


def test_to_dict_round_trips():
    config = SolverConfig(solver="broyden", backward_mode="shine", indexing=(3,), eval_max_iter=9)
    settings = json.loads(json.dumps(config.to_dict()))
    assert list(settings) == FIELDS
    assert settings["max_iter"] is None
    assert SolverConfig.from_dict(settings) == config


def test_a_step_rule_is_an_instance_and_no_json():
    class Rule:
        def start(self, systems, config): ...

    with pytest.raises(ValueError, match=r"Rule\(\)"):
        SolverConfig(solver=Rule)
    with pytest.raises(TypeError, match="Rule"):
        SolverConfig(solver=Rule()).to_dict()


def test_solver_options_track_the_config():
    expected = typing.get_type_hints(SolverConfig)
    del expected["alpha"]
    expected |= dict.fromkeys(["max_iter", "backward_max_iter"], int | None)
    assert typing.get_type_hints(SolverOptions) == expected
    assert not SolverOptions.__required_keys__
