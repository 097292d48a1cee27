"""Finding the fixed point, and telling the truth about it."""

import dataclasses
import warnings

import pytest
import torch
from torch.testing import assert_close

from silva_solvers import (
    ConvergenceError,
    ConvergenceWarning,
    SolverConfig,
    Status,
    fixed_point,
    solve_equilibrium,
)

IMPLICIT = SolverConfig(backward_mode="implicit")


def halfway(z):
    return z / 2 + 1


def test_picard_steps_trace_and_states():
    config = SolverConfig(max_iter=3, alpha=0.5, indexing=(2, 1))
    result = solve_equilibrium(halfway, torch.zeros(1), config)
    assert result.z.item() == 2 * (1 - 0.75**3)
    assert [state.item() for state in result.states] == [0.875, 0.5]
    assert result.residuals == [1, 0.75, 0.75**2]
    assert (result.residual, result.iterations, result.solver) == (0.75**3, 3, "picard")
    assert (result.status, result.converged, result.failed) == (Status.MAX_ITER, False, False)
    assert dataclasses.replace(result, z=None).residual == result.residual
    untracked = config.replace(track_residuals=False)
    assert solve_equilibrium(halfway, torch.zeros(1), untracked).residuals == []


def test_a_long_trace():
    result = solve_equilibrium(lambda z: 0.95 * z + 1, torch.zeros(1).double(), IMPLICIT)
    assert result.residuals == pytest.approx([0.95**k for k in range(271)])


def test_unrolled_stops_at_tol_unless_the_budget_is_fixed():
    def iterations(x, **settings):
        config = SolverConfig(**{"tol": 0.01} | settings)
        return solve_equilibrium(lambda z: z / 2 + x, torch.zeros(1), config).iterations

    learned = torch.ones(1, requires_grad=True)
    assert (iterations(1.0), iterations(1.0, tol=0), iterations(learned)) == (8, 50, 50)
    assert iterations(1000.0, stop_mode="relative") == 7
    with torch.no_grad():
        assert iterations(learned) == 8


def test_the_rounding_floor_counts_as_converged(solver, symmetric):
    weight, x = symmetric(256, -0.9, 0.9), 100 * torch.randn(32, 256)
    result = solve_equilibrium(lambda z: z @ weight + x, x * 0, IMPLICIT.replace(solver=solver))
    assert result.converged
    assert result.residual > 1e-6
    assert result.iterations < 200
    exact = torch.linalg.solve(torch.eye(256) - weight.double(), x.double(), left=False)
    assert (result.z - exact).norm() < 1e-5 * exact.norm()


def test_a_transition_with_much_rounding_error_still_converges(solver, symmetric):
    weight, x = symmetric(64, -0.9, 0.9), torch.randn(8, 64)
    config = IMPLICIT.replace(solver=solver)
    result = solve_equilibrium(lambda z: (z @ weight + 100) - 100 + x, x * 0, config)
    assert result.converged
    assert result.iterations < 200


def test_an_unset_budget_suffices_for_slow_damped_problems(solver):
    x = torch.randn(3, requires_grad=True)
    config = IMPLICIT.replace(solver=solver, backward_solver=solver, alpha=0.2)
    result = solve_equilibrium(lambda z: 0.99 * z + x, x * 0, config)
    result.z.sum().backward()
    assert result.converged
    assert result.backward.converged
    assert_close((result.z, x.grad), (100 * x, torch.full_like(x, 100)), rtol=1e-3, atol=0)


def test_a_tiny_state_does_not_pass_for_converged(solver):
    z = fixed_point(lambda z: z / 2 + 1e-8, torch.zeros(2), IMPLICIT.replace(solver=solver))
    assert_close(z, torch.full((2,), 2e-8), rtol=5e-3, atol=0)


def test_leaving_an_unstable_point_is_no_divergence():
    z = fixed_point(lambda z: torch.tanh(2 * z + 1e-9), torch.zeros(1), IMPLICIT)
    assert z.item() == pytest.approx(0.9575, abs=1e-4)


def test_an_equilibrium_at_zero(solver):
    result = solve_equilibrium(lambda z: 0.9 * z, torch.ones(2), IMPLICIT.replace(solver=solver))
    assert result.converged
    assert result.z.abs().max() < 1e-9


@pytest.mark.parametrize(
    ("dtype", "settings"), [(torch.float64, {}), (torch.float32, {"max_iter": 1200, "alpha": 0.9})]
)
def test_no_fixed_point(solver, dtype, settings):
    config = IMPLICIT.replace(solver=solver, stop_mode="relative", tol=1e-3, **settings)
    with pytest.raises(ConvergenceError, match="no fixed point") as caught:
        fixed_point(lambda z: z + 1, torch.zeros(3, dtype=dtype), config)
    assert caught.value.report.status == Status.DIVERGED


def test_unrolled_reports_but_never_complains(solver):
    with warnings.catch_warnings(action="error"):
        drifting = solve_equilibrium(lambda z: z + 1, torch.zeros(3), SolverConfig(solver=solver))
        broken = solve_equilibrium(torch.log, torch.zeros(3), SolverConfig(solver=solver))
    assert (drifting.status, broken.status) == (Status.DIVERGED, Status.NON_FINITE)
    assert not broken.z.isfinite().any()


def test_a_cycle_stalls_early_unless_the_budget_is_set():
    def solve(**settings):
        config = IMPLICIT.replace(on_unconverged="ignore", **settings)
        return solve_equilibrium(lambda z: 1 - z, torch.zeros(1), config)

    assert (solve().status, solve().iterations) == (Status.STALLED, 257)
    assert "smaller alpha" in solve().failure
    assert solve(max_iter=400).iterations == 400
    assert solve(alpha=0.5).converged


def test_on_unconverged_and_failure_tol():
    config = IMPLICIT.replace(max_iter=5)
    with pytest.warns(ConvergenceWarning, match="system 0"):
        assert solve_equilibrium(
            halfway, torch.zeros(1), config.replace(on_unconverged="warn")
        ).failed
    result = solve_equilibrium(halfway, torch.zeros(1), config.replace(failure_tol=0.05))
    assert (result.converged, result.failed) == (False, False)


def test_return_best_reports_the_residual_of_what_it_returns():
    rates = torch.tensor([[0.1, 1.5], [0.5, 0.5]])

    def f(z):
        return rates * z

    z0 = torch.tensor([[1.0, 1e-3], [1.0, 1.0]])
    config = SolverConfig(max_iter=10, return_best=True, anderson_batch_dims=1)
    result = solve_equilibrium(f, z0, config)
    assert_close(result.z, z0 * rates ** torch.tensor([[3], [10]]))
    assert_close(result.system_residuals, (f(result.z) - result.z).norm(dim=1))
    assert_close(fixed_point(f, z0, config.replace(tol=0)), result.z)


@pytest.mark.parametrize("return_best", [False, True])
def test_residuals_belong_to_the_returned_state(field, any_config, return_best):
    result = field.solve(any_config, max_iter=4, on_unconverged="ignore", return_best=return_best)
    squares = (field(result.z) - result.z).square().sum(1)
    expected = torch.stack([squares[field.batch == i].sum().sqrt() for i in range(3)])
    assert_close(result.system_residuals, expected, rtol=1e-6, atol=1e-15)


def test_indexing_past_an_early_stop(any_config):
    result = solve_equilibrium(halfway, torch.zeros(1), any_config.replace(indexing=(1, 45, 50)))
    assert result.iterations < 45
    assert [state.item() for state in result.states] == [1, result.z.item(), result.z.item()]


def test_error_bound_holds_and_is_tight():
    z0, config = torch.zeros(2, 3), SolverConfig(max_iter=4, anderson_batch_dims=1)
    result = solve_equilibrium(halfway, z0, config, lipschitz=0.5)
    assert_close(result.error_bound, (result.z - 2).norm(dim=1))
    assert solve_equilibrium(halfway, z0).error_bound is None


def test_the_result_never_aliases_z0(any_config):
    z0 = torch.full((2,), 2.0)
    fixed_point(halfway, z0, any_config).zero_()
    assert z0.tolist() == [2, 2]


@pytest.mark.parametrize("front_door", [solve_equilibrium, fixed_point])
@pytest.mark.parametrize("config", [SolverConfig(), SolverConfig(tol=0), IMPLICIT])
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda z: z.T, ValueError, r"shape \(3, 2\).*shape \(2, 3\)"),
        (lambda z: z[:1], ValueError, r"shape \(1, 3\)"),
        (lambda z: z.double() if z.any() else z + 1, ValueError, "float64.*float32"),
        (lambda z: z.to("meta"), ValueError, "device meta"),
        (lambda z: (z,), TypeError, "structure.*tuple"),
        (lambda z: z.mul_(0.5).add_(1), ValueError, "in place"),
    ],
)
def test_a_bad_transition_is_named(front_door, config, f, error, message):
    with pytest.raises(error, match=message):
        front_door(f, torch.zeros(2, 3), config)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z0": torch.zeros(2, dtype=torch.int64)}, "floating-point.*int64"),
        ({"z0": 0.0}, "floating-point.*float"),
        ({"z0": ()}, "no tensor"),
        ({"config": {"max_iter": 3}}, "SolverConfig.*dict"),
        ({"lipschitz": 1.0}, "lipschitz.*1.0"),
        ({"batch": torch.zeros(2)}, "batch.*float32"),
        ({"batch": torch.tensor([0])}, "one entry per row"),
        ({"batch": torch.tensor([0, -1])}, "id -1"),
        ({"batch": torch.tensor([0, 2]), "num_systems": 2}, "id 2.*num_systems=2"),
        ({"batch": torch.tensor([0, 1]), "num_systems": 1}, "id 1.*num_systems=1"),
        ({"batch": torch.tensor([0, 1]), "num_systems": 2.5}, "num_systems.*2.5"),
        ({"num_systems": 2}, "num_systems=2"),
        ({"config": SolverConfig(anderson_batch_dims=2)}, "anderson_batch_dims=2"),
        ({"config": SolverConfig(anderson_batch_dims=1), "batch": torch.arange(2)}, "only one"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solve_equilibrium(halfway, **{"z0": torch.zeros(2)} | arguments)
