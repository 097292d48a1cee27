"""The ways in which an equilibrium's gradient can be silently wrong."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from silva_solvers import ConvergenceError, DEQLayer, SolverConfig, Status, fixed_point

IMPLICIT = SolverConfig(backward_mode="implicit", tol=1e-12, backward_tol=1e-10)
LONG_UNROLL = SolverConfig(max_iter=60)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(0.2 * torch.randn(4, 4, dtype=torch.float64))

    def forward(self, z, x):
        return torch.tanh(z @ self.weight + x)


def twice(layer, x):
    return layer(x * 0, layer(x * 0, x))


def shared_input(layer, x):
    bonds = x.exp()
    return layer(x * 0, bonds) * layer(x * 0, 2 * bonds)


def input_from_weight(layer, x):
    return layer(x * 0, torch.sin(x @ layer.transition.weight))


def functional(layer, x):
    weights = {"transition.weight": 0.5 * layer.transition.weight.T}
    return torch.func.functional_call(layer, weights, (x * 0, x))


def checkpointed(layer, x):
    return checkpoint(layer, x * 0, x, use_reentrant=False)


def nested(layer, x):
    return fixed_point(lambda z: layer(x * 0, 0.1 * z + x), x * 0, layer.config)


@pytest.mark.parametrize("use", [twice, shared_input, input_from_weight, functional, checkpointed])
def test_implicit_gradient_is_exact_wherever_the_layer_sits(solver, use):
    cell, x = Cell(), torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    actual, expected = (
        grad(use(DEQLayer(cell, config), x).square().sum(), (cell.weight, x))
        for config in (IMPLICIT.replace(solver=solver), LONG_UNROLL)
    )
    assert_close(actual, expected)


def test_a_solve_inside_a_transition():
    cell, x = Cell(), torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    actual, expected = (
        grad(nested(DEQLayer(cell, config), x).square().sum(), (cell.weight, x))
        for config in (IMPLICIT, SolverConfig(max_iter=33))
    )
    assert_close(actual, expected)


def test_hooks_in_the_callers_graph_fire_once(field):
    calls = []
    field.x = field.x * 1
    field.x.register_hook(calls.append)
    field.solve(IMPLICIT).z.sum().backward()
    assert len(calls) == 1


@pytest.mark.parametrize("scale", [1e-7, 1e-30, 1e20, 0.0])
def test_gradient_scales_with_the_loss(backward_solver, symmetric, scale):
    weight, x = symmetric(12, -0.8, 0.8), torch.randn(5, 12, requires_grad=True)
    config = SolverConfig(backward_mode="implicit", backward_solver=backward_solver)
    loss = fixed_point(lambda z: torch.tanh(z @ weight + x), x * 0, config).sum()
    unit, scaled = (grad(loss * s, x, retain_graph=True)[0].double() for s in (1, scale))
    assert_close(scaled, unit * scale, rtol=1e-4, atol=1e-5 * scale)


def test_every_mode_scales_with_the_loss_and_ignores_eval(field, any_config):
    layer, z0 = DEQLayer(field, any_config.replace(max_iter=30)), torch.zeros_like(field.x)
    training = grad(layer(z0).sum(), field.inputs)
    evaluating = grad(layer.eval()(z0).sum() * 1e-7, field.inputs)
    assert_close([g * 1e7 for g in evaluating], training)


def test_absolute_backward_tolerance_is_in_the_gradients_units(field):
    result = field.solve(IMPLICIT, backward_stop_mode="absolute", backward_tol=1e-3)
    (result.z.sum() * 1e5).backward()
    assert 1e-9 < result.backward.residual <= 1e-3


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("target", ["x", "weight"])
def test_differentiating_beyond_derivative_order_raises(field, order, target):
    value = field.solve(IMPLICIT, derivative_order=order).z.sum()  # a constant incoming gradient
    for _ in range(order):
        value = grad(value, field.x, create_graph=True)[0].sum()
    with pytest.raises(RuntimeError, match=f"Set derivative_order={order + 1}"):
        grad(value, getattr(field, target))


def test_no_equilibrium_mode_gives_a_silent_second_derivative(field, equilibrium_config):
    z = field.solve(equilibrium_config).z
    (forces,) = grad(z.square().sum(), field.x, create_graph=True)
    with pytest.raises(RuntimeError, match="derivative_order=2"):
        forces.square().sum().backward()


def test_forward_mode_is_refused_at_an_equilibrium():
    with forward_ad.dual_level():
        x = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            fixed_point(lambda z: z / 2 + x, torch.zeros(2), IMPLICIT)


def test_a_loss_on_forces_trains():
    cell, x = Cell(), torch.randn(8, 4, dtype=torch.float64, requires_grad=True)
    layer = DEQLayer(cell, SolverConfig(backward_mode="implicit", derivative_order=2))
    (target,) = grad(layer(x * 0, x).sum(), x)
    with torch.no_grad():
        cell.weight *= 0.5
    optimiser, losses = torch.optim.Adam(layer.parameters(), lr=0.01), []
    for _ in range(20):
        (forces,) = grad(layer(x * 0, x).sum(), x, create_graph=True)
        losses.append((forces - target).square().mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.1 * losses[0]


def test_a_state_that_is_no_equilibrium_raises(field, equilibrium_config):
    with pytest.raises(ConvergenceError, match=r"forward.*systems 0, 1, 2.*residual.*max_iter"):
        field.solve(equilibrium_config, max_iter=1)


def test_a_failed_adjoint_raises(field, backward_solver):
    result = field.solve(IMPLICIT, backward_solver=backward_solver, backward_max_iter=1)
    with pytest.raises(ConvergenceError, match=r"adjoint.*backward_max_iter"):
        result.z.sum().backward()
    assert result.backward.status == Status.MAX_ITER


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_singular_adjoint_raises(backward_solver, symmetric, dtype):
    weight = symmetric(6, 0, 1, dtype)
    x = torch.zeros(6, dtype=dtype, requires_grad=True)
    config = IMPLICIT.replace(backward_solver=backward_solver)
    z = fixed_point(lambda z: z @ weight + x, x.detach(), config)
    with pytest.raises(ConvergenceError, match="adjoint"):
        z.sum().backward()


def test_a_non_finite_incoming_gradient_passes_through(field, backward_solver):
    # Loss scaling overflows on purpose, and must see that it did.
    x = field.x
    config = IMPLICIT.replace(backward_solver=backward_solver, anderson_batch_dims=1)
    z = fixed_point(lambda z: z / 2 + x, x * 0, config)
    g = torch.ones_like(z)
    g[2, 0] = torch.inf
    (gradient,) = grad(z, x, g)
    assert not gradient[2].isfinite().any()
    assert_close(gradient[3:], 2 * g[3:])


@pytest.mark.parametrize("kind", ["chain", "cycle", "rotation"])
def test_adjoints_that_are_hard_for_restarted_gmres(kind):
    shift = torch.eye(150, dtype=torch.float64).roll(1, 1)
    weight = {
        "chain": shift.triu(),
        "cycle": 0.97 * shift,
        "rotation": 0.97 * torch.linalg.qr(torch.randn_like(shift)).Q,
    }[kind]
    x, g = torch.randn_like(shift[0]).requires_grad_(), torch.randn_like(shift[0])
    z = fixed_point(lambda z: z @ weight + x, x * 0, IMPLICIT)
    assert_close(grad(z, x, g)[0], torch.linalg.solve(torch.eye(150) - weight, g))


def test_a_warm_start_does_not_shorten_an_unrolled_gradient(field, solver):
    exact = field.reference()
    result = field.solve(SolverConfig(solver=solver, max_iter=100), z0=exact.detach())
    assert result.iterations == 100
    assert_close(grad(result.z.sum(), field.inputs), grad(exact.sum(), field.inputs))


def test_a_warm_start_keeps_the_implicit_gradient(field, solver):
    exact = field.reference()
    result = field.solve(IMPLICIT, z0=exact.detach(), solver=solver)
    assert result.iterations == 1
    assert_close(grad(result.z.sum(), field.inputs), grad(exact.sum(), field.inputs))


def test_saved_tensors_do_not_grow_with_the_steps(solver):
    x = torch.randn(64, dtype=torch.float64, requires_grad=True)
    weight = 0.999 * torch.linalg.qr(torch.randn(64, 64, dtype=torch.float64)).Q

    def saved_bytes(steps):
        sizes = []
        config = IMPLICIT.replace(solver=solver, max_iter=steps, on_unconverged="ignore")
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), id):
            layer = DEQLayer(lambda z: z @ weight + x.sin(), config)
            assert layer(x.detach(), return_result=True).iterations == steps
        return sum(sizes)

    assert saved_bytes(10) == saved_bytes(1000) > 0


def test_first_order_needs_neither_double_backward_nor_forward_mode(equilibrium_config):
    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            return z / 2

        @staticmethod
        def backward(ctx, g):
            assert not torch.is_grad_enabled()
            return g / 2

    x = torch.ones(3, requires_grad=True)
    fixed_point(lambda z: Halve.apply(z) + x, x * 0, equilibrium_config).sum().backward()
    assert (x.grad >= 1).all()


def test_second_order_refuses_a_backward_that_is_not_differentiable():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z.sin()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].cos()

    x = torch.full((3,), 0.1, requires_grad=True)
    config = IMPLICIT.replace(derivative_order=2)
    z = fixed_point(lambda z: Sine.apply(z) / 4 + z / 4 + x, x * 0, config)
    (forces,) = grad(z.square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        grad(forces.sum(), x)


def test_output_needs_a_gradient_only_if_something_else_does(any_config):
    assert not fixed_point(lambda z: z / 2 + 1, torch.zeros(2), any_config).requires_grad


def test_a_transition_that_ignores_the_state(any_config):
    x = torch.randn(3, requires_grad=True)
    z = fixed_point(lambda z: x, torch.zeros(3), any_config)
    assert_close((z, grad(z.sum(), x)[0]), (x, torch.ones(3)))


def test_the_output_may_be_changed_in_place(field):
    actual = grad(field.solve(IMPLICIT).z.relu_().sum(), field.inputs)
    assert_close(actual, grad(field.reference().relu().sum(), field.inputs))
