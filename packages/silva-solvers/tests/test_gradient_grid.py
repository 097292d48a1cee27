"""Every solver, backward mode and backward solver against dense float64 algebra."""

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

from silva_solvers import SolverConfig, fixed_point, solve_equilibrium

TIGHT = SolverConfig(tol=1e-12, backward_tol=1e-10)


def close(actual, expected, tol=1e-8):
    assert_close(actual, expected, rtol=tol, atol=tol)


@pytest.mark.parametrize("alpha", [1.0, 0.5])
def test_implicit_first_order(field, solver, backward_solver, alpha):
    config = TIGHT.replace(solver=solver, backward_solver=backward_solver, alpha=alpha)
    result = field.solve(config, backward_mode="implicit")
    z, g = field.reference().detach(), torch.randn_like(field.x)
    adjoint = torch.linalg.solve(torch.eye(z.numel()) - field.jacobian(z).T, g.flatten())
    close(result.z, z)
    close(grad(result.z, field.inputs, g), field.pull_back(z, adjoint))
    assert result.backward.converged
    assert result.backward.solver == backward_solver


def test_implicit_default_tolerances_give_six_digits(field, solver, backward_solver):
    config = SolverConfig(solver=solver, backward_solver=backward_solver, backward_mode="implicit")
    actual = grad(field.solve(config).z.square().sum(), field.x)[0]
    expected = grad(field.reference().square().sum(), field.x)[0]
    assert (actual - expected).norm() < 3e-6 * expected.norm()


def force_loss_gradient(field, z):
    energy = z.sin().sum()
    (forces,) = grad(energy, field.x, create_graph=True)
    return grad(forces.square().sum() + energy, field.inputs)


def test_implicit_second_order(field, solver, backward_solver):
    config = TIGHT.replace(solver=solver, backward_solver=backward_solver)
    z = field.solve(config, backward_mode="implicit", derivative_order=2).z
    close(force_loss_gradient(field, z), force_loss_gradient(field, field.reference()))


def test_implicit_third_order(field):
    def third(z):
        value = z.sin().sum()
        for _ in range(2):
            value = grad(value, field.x, create_graph=True)[0].square().sum()
        return grad(value, field.inputs)

    z = field.solve(TIGHT, backward_mode="implicit", derivative_order=3).z
    close(third(z), third(field.reference()))


def small_solve(config):
    def solve(weight, x):
        return fixed_point(lambda z: torch.tanh(z @ weight + x), torch.zeros_like(x), config)

    weight, x = 0.25 * torch.randn(5, 5, dtype=torch.float64), torch.randn(2, 5).double()
    return solve, (weight.requires_grad_(), x.requires_grad_())


def test_implicit_matches_finite_differences():
    solve, inputs = small_solve(TIGHT.replace(backward_mode="implicit", derivative_order=2))
    assert gradcheck(solve, inputs, fast_mode=True)
    assert gradgradcheck(solve, inputs, fast_mode=True)


@pytest.mark.parametrize("steps", [1, 3, 7, 30])
@pytest.mark.parametrize("alpha", [1.0, 0.5])
def test_unrolled_matches_finite_differences(solver, steps, alpha):
    config = SolverConfig(solver=solver, max_iter=steps, alpha=alpha, anderson_batch_dims=1)
    solve, inputs = small_solve(config.replace(history=3, tol=0))
    assert gradcheck(solve, inputs, fast_mode=steps > 3, atol=1e-7, rtol=1e-5)


def test_unrolled_second_order_and_forward_mode(solver):
    solve, inputs = small_solve(SolverConfig(solver=solver, max_iter=4, tol=0))
    assert gradgradcheck(solve, inputs, fast_mode=True)
    assert gradcheck(solve, inputs, fast_mode=True, check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 3, 24])
def test_unrolled_gradient_survives_steps_taken_long_after_convergence(solver, dtype, width):
    weight = torch.randn(width, width, dtype=torch.float64)
    weight *= 0.7 / torch.linalg.matrix_norm(weight, 2)
    x = torch.randn(16, width, dtype=torch.float64, requires_grad=True)

    def gradient(config, dtype):
        w, u = weight.to(dtype), x.to(dtype)
        z = fixed_point(lambda z: torch.tanh(z @ w + u), torch.zeros_like(u), config)
        return grad(z.sum(), x)[0]

    expected = gradient(TIGHT.replace(backward_mode="implicit"), torch.float64)
    actual = gradient(SolverConfig(solver=solver, max_iter=90, anderson_batch_dims=1), dtype)
    close(actual, expected, 1e-4 if dtype == torch.float32 else 1e-8)


def damped_series(field, z, g, damping, terms):
    step = (1 - damping) * torch.eye(z.numel()) + damping * field.jacobian(z).T
    series = sum(torch.linalg.matrix_power(step, k) for k in range(terms))
    return field.pull_back(z, damping * series @ g.flatten())


@pytest.mark.parametrize(
    ("settings", "damping", "terms"),
    [
        ({"backward_mode": "jfb", "alpha": 0.5}, 1.0, 1),
        ({"backward_mode": "phantom"}, 1.0, 1),
        ({"backward_mode": "phantom", "phantom_steps": 4, "phantom_tau": 0.75}, 0.75, 4),
        ({"backward_mode": "neumann"}, 1.0, 5),
        ({"backward_mode": "neumann", "neumann_terms": 3, "alpha": 0.5}, 0.5, 3),
    ],
)
def test_truncated_modes_match_their_series(field, solver, settings, damping, terms):
    z, g = field.solve(TIGHT, solver=solver, **settings).z, torch.randn_like(field.x)
    close(z, field.reference())
    close(grad(z, field.inputs, g), damped_series(field, z, g, damping, terms))


@pytest.mark.parametrize("refine", [0, 2])
@pytest.mark.parametrize("history", [3, 40])
def test_shine_matches_dense_broyden_updates(field, refine, history):
    iterates = []

    def f(z):
        iterates.append(z.detach().flatten())
        return field(z)

    config = SolverConfig(
        solver="broyden", backward_mode="shine", history=history, shine_refine_steps=refine
    )
    z = solve_equilibrium(f, torch.zeros_like(field.x), config.replace(alpha=0.5)).z
    points = torch.stack(iterates[:-1])  # the last call repeats the equilibrium, with a graph
    residuals = torch.stack([field(p.view_as(z)).detach().flatten() - p for p in points])
    identity = torch.eye(z.numel(), dtype=z.dtype)
    inverse = 0.5 * identity
    for s, y in list(zip(points.diff(dim=0), -residuals.diff(dim=0), strict=True))[-history:]:
        inverse = inverse + torch.outer(s - inverse @ y, y) / (y @ y)

    g = torch.randn_like(z)
    adjoint = inverse.T @ g.flatten()
    if refine:  # the least residual over a Krylov space
        matrix = identity - field.jacobian(z).T
        error = g.flatten() - matrix @ adjoint
        krylov = torch.stack([error, matrix @ error], 1)
        adjoint = adjoint + krylov @ torch.linalg.pinv(matrix @ krylov) @ error
    close(grad(z, field.inputs, g), field.pull_back(z, adjoint), 1e-6)


def test_refined_shine_approaches_the_implicit_gradient(field):
    z = field.solve(TIGHT, solver="broyden", backward_mode="shine", shine_refine_steps=40).z
    close(grad(z.sum(), field.inputs), grad(field.reference().sum(), field.inputs), 1e-6)


def test_indexed_states_carry_a_phantom_gradient(field, equilibrium_config):
    result = field.solve(equilibrium_config, indexing=(1,), phantom_steps=2, phantom_tau=0.5)
    (state,) = result.states
    close(state, field(torch.zeros_like(state)))
    z = state.detach()
    for _ in range(2):
        z = (z + field(z)) / 2
    close(grad(state.sum(), field.inputs), grad(z.sum(), field.inputs))


def test_indexed_states_are_exact_when_unrolled(field, solver):
    config = SolverConfig(solver=solver, max_iter=8)
    state, shorter = field.solve(config, indexing=(4,)).states[0], field.solve(config, max_iter=4).z
    close(state, shorter, 1e-14)
    close(grad(state.sum(), field.inputs), grad(shorter.sum(), field.inputs), 1e-14)
