"""Anderson, Broyden and a user's own step rule."""

import pytest
import torch
from torch.testing import assert_close

from silva_solvers import SolverConfig, fixed_point, solve_equilibrium

accelerated = pytest.mark.parametrize("name", ["anderson", "broyden"])
PER_ROW = SolverConfig(backward_mode="implicit", anderson_batch_dims=1)


@accelerated
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_third_of_picards_steps_at_any_scale(name, dtype, scale, symmetric):
    weight, x = symmetric(64, -0.97, 0.97, dtype), scale * torch.randn(4, 64, dtype=dtype)
    config = PER_ROW.replace(stop_mode="relative")
    fast, slow = (
        solve_equilibrium(lambda z: z @ weight + x, x * 0, config.replace(solver=solver))
        for solver in (name, "picard")
    )
    assert fast.converged
    assert 3 * fast.iterations < slow.iterations


def test_anderson_with_full_history_is_gmres():
    weight, x = 0.15 * torch.randn(20, 20, dtype=torch.float64), torch.randn(20).double()
    krylov = torch.stack([torch.linalg.matrix_power(weight, k) @ x for k in range(5)], 1)
    best = krylov @ torch.linalg.lstsq(krylov - weight @ krylov, x[:, None]).solution[:, 0]
    config = SolverConfig(solver="anderson", max_iter=6, ridge=0)
    assert_close(fixed_point(lambda z: weight @ z + x, x * 0, config), weight @ best + x)


def test_ridge_and_beta_in_closed_form():
    config = SolverConfig(solver="anderson", max_iter=2, ridge=0.25, beta=0.5, alpha=0.8)
    mixing = 0.4
    z1, r1 = mixing, 1 - mixing / 2
    weight = r1 / (r1 - 1) / 1.25
    expected = z1 + mixing * r1 - weight * (z1 + mixing * r1 - mixing)
    z = fixed_point(lambda z: z / 2 + 1, torch.zeros(()), config)
    assert z.item() == pytest.approx(expected)


@accelerated
@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("history", [1, 10])
def test_singular_histories_are_harmless(name, width, history):
    x = torch.randn(20, width) * (torch.arange(20) > 0)[:, None]  # the first system starts solved
    x.requires_grad_()
    config = SolverConfig(solver=name, ridge=0, history=history, anderson_batch_dims=1)
    z = fixed_point(lambda z: z / 2 + x, torch.zeros_like(x), config)
    assert_close((z, torch.autograd.grad(z.sum(), x)[0]), (2 * x, torch.full_like(x, 2)))


@accelerated
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("pull", [torch.tanh, torch.atan, torch.nn.functional.hardtanh])
def test_flat_residuals_do_not_throw_the_solver_off(name, width, pull):
    centre = 15 * torch.randn(24, width)
    config = PER_ROW.replace(solver=name, max_iter=400)
    z = fixed_point(lambda z: z - 0.5 * pull(z - centre), centre * 0, config)
    assert_close(z, centre, rtol=1e-4, atol=1e-4)


@accelerated
@pytest.mark.parametrize("highest", [-1.5, 0.8])
def test_an_unstable_fixed_point_is_found(name, highest, symmetric):
    weight, x = symmetric(8, -3, highest), torch.randn(4, 8)
    z = fixed_point(lambda z: z @ weight + x, x * 0, PER_ROW.replace(solver=name))
    assert_close(z, torch.linalg.solve(torch.eye(8) - weight, x, left=False), rtol=1e-4, atol=1e-4)


@accelerated
def test_recorded_and_unrecorded_solves_take_the_same_steps(field, name):
    config = SolverConfig(solver=name, max_iter=7, history=2, tol=1e-14)
    with torch.no_grad():
        unrecorded = field.solve(config).z
    assert_close(field.solve(config).z, unrecorded, rtol=0, atol=1e-13)


class LineSearch:
    """Barzilai-Borwein steps, which divide 0 by 0 in a frozen system."""

    def start(self, systems, config):
        last = None

        def step(z, fz, residual):
            nonlocal last
            previous, last = last, (z, residual)
            if previous is None:
                return z + config.alpha * residual
            moved, change = z - previous[0], previous[1] - residual
            length = systems.dot(moved, change) / systems.dot(change, change)
            return z + systems.expand(length) * residual

        return step


@pytest.mark.parametrize("mode", ["unrolled", "implicit"])
def test_a_users_rule(field, mode):
    config = SolverConfig(solver=LineSearch(), backward_mode=mode, max_iter=60, tol=1e-11)
    result, exact = field.solve(config), field.reference()
    assert (result.solver, result.converged) == ("LineSearch", True)
    assert_close(result.z, exact)
    if mode == "implicit":
        assert len(result.system_iterations.unique()) > 1
        gradients = [torch.autograd.grad(z.sum(), field.x) for z in (result.z, exact)]
        assert_close(*gradients, rtol=1e-5, atol=1e-5)


def test_a_rule_that_returns_the_wrong_shape_is_named():
    class Clumsy:
        def start(self, systems, config):
            return lambda z, fz, residual: fz.flatten()

    with pytest.raises(ValueError, match=r"Clumsy.*\(1, 6\)"):
        fixed_point(torch.cos, torch.zeros(2, 3), SolverConfig(solver=Clumsy()))
