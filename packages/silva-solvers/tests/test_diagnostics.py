"""Diagnostics and regularisers against dense algebra."""

import math

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from silva_solvers import (
    ConvergenceError,
    ConvergenceWarning,
    SolverConfig,
    correction_loss,
    jacobian_penalty,
    linear_response,
    spectral_radius,
)


def radius_of(matrix, **options):
    return spectral_radius(lambda z: matrix @ z, torch.zeros_like(matrix[0]), **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1, 2, 10, 41, 150])
def test_spectral_radius_of_random_matrices(size, dtype):
    for _ in range(5):
        matrix = torch.randn(size, size, dtype=dtype)
        matrix *= 0.95 / torch.linalg.eigvals(matrix).abs().max()
        with torch.no_grad():
            assert radius_of(matrix) == pytest.approx(0.95, rel=5e-3)


@pytest.mark.parametrize(
    ("matrix", "radius"),
    [
        (torch.tensor([[0.0, -9.0], [0.09, 0.0]]), 0.9),  # a complex pair, far from normal
        (torch.diag(torch.tensor([0.9, -0.9, 0.1])), 0.9),
        (torch.tensor([[0.5, 100.0], [0.0, 0.4]]).double(), 0.5),
        (torch.diag(torch.linspace(-0.5, 1.2, 300)), 1.2),
        (torch.eye(60) * 1e-4, 1e-4),
        (torch.zeros(60, 60), 0.0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_spectral_radius_of_awkward_matrices(matrix, radius):
    assert radius_of(matrix) == pytest.approx(radius, rel=0.01)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_diagnostics_in_any_grad_mode(field, mode):
    z, v = field.reference(), torch.randn_like(field.x)
    jacobian, random_state = field.jacobian(z), torch.get_rng_state()
    with mode():
        radius, response = spectral_radius(field, z.clone()), linear_response(field, z.clone(), v)
        assert torch.equal(torch.get_rng_state(), random_state)
        penalty = jacobian_penalty(field, z.clone(), samples=200)
    assert radius == pytest.approx(torch.linalg.eigvals(jacobian).abs().max().item(), rel=1e-3)
    expected = torch.linalg.solve(torch.eye(z.numel()) - jacobian, v.flatten())
    assert_close(response.flatten(), expected, rtol=0, atol=1e-5)
    assert penalty.item() == pytest.approx(jacobian.square().sum().item() / z.numel(), rel=0.1)
    assert penalty.requires_grad == (mode is torch.enable_grad)
    assert field.weight.grad is None


def test_spectral_radius_edge_cases():
    assert spectral_radius(lambda z: torch.ones(3), torch.zeros(3)) == 0
    assert spectral_radius(torch.tanh, torch.zeros(0, 3)) == 0
    assert math.isnan(spectral_radius(torch.sqrt, -torch.ones(3)))
    pair = (torch.zeros(2), torch.zeros(2))
    assert spectral_radius(lambda z: (2 * z[1], z[0] / 8), pair) == pytest.approx(0.5, rel=1e-4)
    with pytest.warns(ConvergenceWarning, match="max_iter=200"):  # every eigenvalue on the rim
        assert radius_of(torch.eye(100).roll(1, 0), max_iter=200) == pytest.approx(1, rel=0.02)


def test_linear_response_is_how_the_equilibrium_moves(field, backward_solver):
    config = SolverConfig(backward_solver=backward_solver, backward_tol=1e-10)
    z, v = field.reference().detach(), torch.randn_like(field.x)
    moved = z
    for _ in range(100):
        moved = field(moved) + 1e-7 * v
    response = linear_response(field, z, v, config, batch=field.batch)
    assert_close(response, (moved - z) / 1e-7, rtol=0, atol=1e-5)


def test_linear_response_says_when_there_is_none():
    with pytest.raises(ConvergenceError, match="linear response"):
        linear_response(lambda z: z + 1, torch.zeros(2), torch.ones(2))
    with pytest.raises(ValueError, match=r"v has shape \(3,\)"):
        linear_response(torch.cos, torch.zeros(2), torch.ones(3))


def test_jacobian_penalty_and_its_gradient():
    # Sign vectors make the estimate exact for a diagonal Jacobian.
    gain, z = torch.randn(6, requires_grad=True), torch.randn(6, requires_grad=True)
    penalty = jacobian_penalty(lambda z: gain * z.sin(), z)
    expected = (gain * z.cos()).square().mean()
    assert_close((penalty, *grad(penalty, (gain, z))), (expected, *grad(expected, (gain, z))))


def test_jacobian_penalty_at_an_implicit_equilibrium(field):
    def gradient(z):
        penalty = jacobian_penalty(field, z, generator=torch.Generator().manual_seed(0))
        return grad(penalty, field.inputs)

    config = SolverConfig(backward_mode="implicit", tol=1e-12, backward_tol=1e-10)
    assert_close(gradient(field.solve(config).z), gradient(field.reference()))


def test_correction_loss(field):
    result = field.solve(SolverConfig(backward_mode="implicit", indexing=(1, 3)))
    loss = correction_loss(result, torch.sum, gamma=0.5)
    expected = 0.25 * result.states[0].sum() + 0.5 * result.states[1].sum()
    assert_close(loss, expected)
    assert_close(grad(loss, field.inputs, retain_graph=True), grad(expected, field.inputs))
    with pytest.raises(ValueError, match="indexing"):
        correction_loss(field.solve(SolverConfig()), torch.sum)
