"""The stack, and how a network's arguments become its layers' settings."""

import pytest
import torch
from torch.testing import assert_close

from silva_operators import SILVALayer, SILVAStack, Structure
from silva_operators.toolkit import plan_layers
from silva_solvers import SolverConfig


def plan(hidden_dim=8, alphas=None, solver_configs=None, **options):
    defaults = {"default_alphas": (0.5, 0.2), "unrolled_budget": 15}
    return plan_layers(hidden_dim, alphas, solver_configs, options, **defaults)


@pytest.mark.parametrize(
    ("link", "between"),
    [({}, torch.tanh), ({"link": None}, lambda z: z), ({"link": lambda i, z: z + i + 1}, None)],
)
def test_each_layer_gets_the_state_before_it_through_the_link(link, between):
    stack, x = SILVAStack([SILVALayer(3, 8), SILVALayer(8, 4)]), torch.randn(5, 3)
    states, results = stack(x, Structure(x), **link)
    first = stack[0](x)
    assert_close(states, [first, stack[1](first + 1 if between is None else between(first))])
    assert (results, stack.hidden_dims) == (None, [8, 4])


def test_defaults_fill_what_is_not_given():
    found = [(width, c.alpha, c.max_iter) for width, c in plan([8, 4], [None, 0.3])]
    assert found == [(8, 0.5, 15), (4, 0.3, 15)]


def test_options_reach_every_layer():
    configs = [config for _, config in plan(alphas=(1, 0.5, 0.1), solver="broyden", max_iter=3)]
    assert [(c.solver, c.max_iter) for c in configs] == [("broyden", 3)] * 3


def test_only_an_unset_budget_grows_in_the_equilibrium_modes():
    (_, unset), _ = plan(backward_mode="implicit")
    (_, given), _ = plan(backward_mode="implicit", max_iter=15, backward_max_iter=50)
    assert min(unset.max_iter, unset.backward_max_iter) >= 1000
    assert (given.max_iter, given.backward_max_iter) == (15, 50)
    assert unset.replace(backward_mode="unrolled").max_iter == 15


def test_solver_configs_are_used_as_they_are():
    one, other = SolverConfig(max_iter=7), SolverConfig(max_iter=7, alpha=0.1)
    assert plan(solver_configs=one) == [(8, one)] * 2
    assert plan(solver_configs=[one, other, one], max_iter=7) == [(8, one), (8, other), (8, one)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"hidden_dim": [8, 4, 2]}, ValueError, r"\[8, 4, 2\].*\[0.5, 0.2\]"),
        ({"hidden_dim": [8, -1]}, ValueError, "hidden_dim=-1"),
        ({"alphas": []}, ValueError, "one damping value per layer"),
        ({"alphas": 0.5}, ValueError, "a list.*not 0.5"),
        ({"alphas": [0.5, 5]}, ValueError, "alpha.*5"),
        ({"alpha": 0.5}, TypeError, "a damping value per layer"),
        ({"alphas": [1], "solver_configs": [SolverConfig()] * 2}, ValueError, "2 solver_configs"),
        ({"solver_configs": {"max_iter": 3}}, TypeError, "SolverConfigs, not dict"),
        ({"solver_configs": SolverConfig(), "alphas": [1, 0.2]}, ValueError, "alpha=0.2.*layer 1"),
        # Even the default is a contradiction once it is spelt out.
        (
            {"solver_configs": SolverConfig(solver="anderson"), "solver": "picard"},
            ValueError,
            "solver='picard' contradicts.*solver='anderson'",
        ),
    ],
)
def test_bad_plans(arguments, error, message):
    with pytest.raises(error, match=message):
        plan(**arguments)
