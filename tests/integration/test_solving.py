"""How every preset takes solver settings, and what it reports."""

import pytest
import torch
from torch.testing import assert_close

from silva_operators import record_fields
from silva_solvers import SolverConfig, spectral_radius

from .presets import DEFAULTS

pytestmark = pytest.mark.parametrize("name", DEFAULTS)
BUDGETS = {"graph": 15, "simplicial": 10}
ALPHAS = {"generic": [0.5, 0.5], "vector": [0.25]}


def test_defaults_are_the_papers(preset, name):
    configs = [layer.config for layer in preset.build().layers]
    assert [config.alpha for config in configs] == ALPHAS.get(name, [0.5, 0.2])
    assert {(c.solver, c.backward_mode, c.max_iter) for c in configs} == {
        ("picard", "unrolled", BUDGETS.get(name, 20))
    }


def test_an_unset_budget_follows_the_mode(preset):
    model = preset.build()
    for layer in model.layers:
        layer.config = layer.config.replace(backward_mode="implicit")
    with torch.no_grad():
        results = model(**preset.inputs(), return_results=True).solver_results
    assert all(result.converged for result in results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": float("nan")}, "tol.*nan"),
        ({"max_iters": 5}, "max_iters.*max_iter"),
        ({"solver": "newton"}, "solver.*newton"),
        ({"backward_mode": "shine"}, "broyden"),
        ({"contraction": 1.0}, r"contraction=1.0.*\(0, 1\)"),
        ({"init": "xavier"}, "init='xavier'.*stable"),
        ({"max_iter": 7, "solver_configs": SolverConfig(max_iter=9)}, "max_iter=7.*max_iter=9"),
        ({"backward_mode": "implicit", "solver_configs": SolverConfig()}, "contradicts"),
    ],
)
def test_bad_settings_are_named(preset, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        preset.build(**options)


@torch.no_grad()
def test_anderson_takes_fewer_steps_than_picard(preset):
    def steps(solver):
        model = preset.build(backward_mode="implicit", solver=solver).eval()
        results = model(**preset.inputs(), return_results=True).solver_results
        assert all(result.converged for result in results)
        return sum(result.iterations for result in results)

    assert steps("anderson") < steps("picard")


@torch.no_grad()
def test_the_residual_is_that_of_the_returned_state(preset):
    options = {"return_best": True, "indexing": (1, 300), "max_iter": 300, "tol": 1e-2}
    model = preset.build(torch.float64, contraction=0.9, **options).eval()
    with record_fields(model) as fields:
        out = model(**preset.inputs(torch.float64), return_results=True)
    for field, result in zip(fields, out.solver_results, strict=True):
        z = result.z.reshape(field.start.shape)
        assert_close(result.system_residuals.norm(), (field.step(z) - z).norm())
        assert result.iterations < 300
        assert [state.shape for state in result.states] == [result.z.shape] * 2


def test_spectral_radius_matches_dense_eigenvalues(preset):
    model = preset.build_shallow(torch.float64, init="paper", max_iter=5).eval()
    with record_fields(model) as fields:
        state = model(**preset.inputs(torch.float64), return_state=True).state
    step, z = fields[0].step, state.detach().reshape(fields[0].start.shape)
    dense = torch.autograd.functional.jacobian(step, z).reshape(z.numel(), -1)
    with torch.no_grad():
        found = float(spectral_radius(step, z))
    assert found == pytest.approx(float(torch.linalg.eigvals(dense).abs().max()), rel=0.02)


def test_flags_choose_the_output(preset):
    model, inputs = preset.build(max_iter=3).eval(), preset.inputs()
    stated, reported = (model(**inputs, **{f: True}) for f in ("return_state", "return_results"))
    assert stated.solver_results is None
    assert_close([stated.output, reported.output], [model(**inputs)] * 2)
    assert_close(stated.state, reported.solver_results[-1].z)
    assert len(reported.solver_results) == len(model.layers) == len(model.hidden_dims)
