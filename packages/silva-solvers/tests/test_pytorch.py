"""Living in PyTorch: the cost of a step, devices, precision, transforms and compilation."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from silva_solvers import (
    DEQLayer,
    SILVAVariationalDropout,
    SolverConfig,
    fixed_point,
    record_solves,
    solve_equilibrium,
)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation.overloadpacket.__name__] += 1
        return operation(*args, **(kwargs or {}))


class Cell(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.linear, self.dropout = nn.Linear(16, 16), SILVAVariationalDropout(dropout)

    def forward(self, z, x):
        return self.dropout(torch.tanh(self.linear(z) + x))


def test_a_fixed_budget_picard_step_is_f_and_one_lerp():
    z0, batch = torch.zeros(4, 3, requires_grad=True), torch.tensor([0, 0, 1, 1])
    with Operations() as operations:
        fixed_point(torch.cos, z0, SolverConfig(max_iter=7, alpha=0.5), batch=batch)
    assert operations.counts == {"cos": 7, "lerp": 7}


def test_a_fixed_budget_solve_reads_nothing_from_the_device(solver):
    # Any read raises on the meta device.
    with torch.device("meta"):
        layer, x, batch = Cell(0.1), torch.empty(5, 16), torch.empty(5, dtype=torch.int64)
    config = SolverConfig(solver=solver, max_iter=3, history=1, return_best=True, indexing=(2,))
    result = solve_equilibrium(lambda z: layer(z, x), x, config, batch=batch, num_systems=2)
    result.z.sum().backward()
    assert (result.z.device.type, result.trace.shape) == ("meta", (3, 2))
    with torch.no_grad():
        assert DEQLayer(layer, config)(x, x).shape == x.shape


def test_a_stopping_solve_reads_once_per_step(solver):
    x, config = torch.randn(4, 16), SolverConfig(solver=solver, anderson_batch_dims=1)
    with torch.no_grad(), Operations() as operations:
        result = DEQLayer(Cell(), config)(x * 0, x, return_result=True)
    assert operations.counts["_local_scalar_dense"] <= result.iterations + 1


def test_the_default_device_does_not_leak_in(any_config):
    layer, x = DEQLayer(Cell(), any_config.with_unrolled_budget(4)), torch.randn(3, 16)
    with torch.device("meta"):
        z = layer(x * 0, x)
        z.sum().backward()
    assert_close(z, layer(x * 0, x))


def output_and_gradient(layer, x):
    z = layer(torch.zeros_like(x), x)
    return z.float(), grad(z.float().sum(), max(layer.parameters(), key=torch.numel))[0].float()


def assert_near(actual, expected, tol):
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).norm() < tol * b.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(any_config, dtype, autocast):
    config = any_config.replace(anderson_batch_dims=1, alpha=0.5).with_unrolled_budget(15)
    if config.backward_mode == "shine":  # unrefined, it depends on the solver's path
        config = config.replace(shine_refine_steps=12)
    layer, x = DEQLayer(Cell(), config), torch.randn(8, 16)
    expected = output_and_gradient(layer, x)
    if not autocast:
        layer, x = layer.to(dtype), x.to(dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        assert layer(x * 0, x).dtype == x.dtype
        actual = output_and_gradient(layer, x)
    assert_near(actual, expected, 8 * torch.finfo(dtype).eps)


def test_every_adjoint_solver_in_half_precision(backward_solver):
    config = SolverConfig(backward_mode="implicit", backward_solver=backward_solver)
    layer, x = DEQLayer(Cell(), config), torch.randn(8, 16)
    expected = output_and_gradient(layer, x)
    with record_solves() as solves:
        assert_near(output_and_gradient(layer.bfloat16(), x.bfloat16()), expected, 0.02)
    assert (solves[0].converged, solves[0].backward.converged) == (True, True)
    assert max(solves[0].iterations, solves[0].backward.iterations) < 40


def test_autocast_does_not_reach_the_solvers_algebra(solver):
    rates, x = torch.linspace(-0.7, 0.7, 32), torch.randn(32, requires_grad=True)
    config = SolverConfig(solver=solver, backward_mode="implicit")
    with torch.autocast("cpu", torch.bfloat16):
        z = fixed_point(lambda z: rates * z + x, x * 0, config.replace(backward_solver=solver))
        z.sum().backward()
    assert_close((z, x.grad), (x / (1 - rates), 1 / (1 - rates)), rtol=1e-4, atol=1e-5)


def test_inference_mode(any_config):
    layer, x = DEQLayer(Cell(), any_config), torch.randn(3, 16)
    with torch.inference_mode():
        z = layer(x * 0, x)
    assert_close(z, layer(x * 0, x).detach())


def test_per_sample_gradients_with_torch_func(solver):
    layer, x = DEQLayer(Cell(), SolverConfig(solver=solver, max_iter=4)), torch.randn(3, 16)

    def loss(x):
        return layer(torch.zeros_like(x), x).square().sum()

    expected = [grad(loss(row), row)[0] for row in x.clone().requires_grad_()]
    assert_close(torch.func.vmap(torch.func.grad(loss))(x), torch.stack(expected))


def test_an_unrolled_solve_under_vmap_takes_its_whole_budget():
    def solve(x):
        return fixed_point(lambda z: x + 0.5 * z, torch.zeros_like(x), SolverConfig(max_iter=3))

    x = torch.randn(4, 2)
    assert_close(torch.func.vmap(solve)(x), 1.75 * x)


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return lambda f, fullgraph=True: torch.compile(f, fullgraph=fullgraph, backend="aot_eager")


def test_a_ragged_solve_compiles_whole(solver, compiled):
    cell, x = Cell(), torch.randn(5, 16, requires_grad=True)
    batch = torch.tensor([1, 0, 1, 1, 0])

    def model(x):
        config = SolverConfig(solver=solver, max_iter=3, alpha=0.5)
        result = solve_equilibrium(lambda z: cell(z, x), x * 0, config, batch=batch, num_systems=2)
        return result.z, result.system_residuals

    with record_solves() as solves:
        actual, expected = compiled(model)(x), model(x)
    assert len(solves) == 1
    assert_close(actual, expected)
    assert_close(grad(actual[0].sum(), x), grad(expected[0].sum(), x))


def test_a_layer_with_dropout_compiles_whole(compiled):
    config = SolverConfig(alpha=0.5, eval_max_iter=2).with_unrolled_budget(3)
    layer, x = DEQLayer(Cell(0.5), config), torch.randn(50, 16)
    fast = compiled(layer)
    first, second = fast(x * 0, x) == 0, fast(x * 0, x) == 0
    assert 0.4 < first.float().mean() < 0.6  # a new mask at each step would leave 1/8
    assert not torch.equal(first, second)
    layer.eval()
    assert_close(fast(x * 0, x), layer(x * 0, x))


def test_a_parametrised_layer_compiles_whole(compiled):
    layer, x = DEQLayer(Cell(), SolverConfig(max_iter=2)), torch.randn(3, 16)
    nn.utils.parametrizations.spectral_norm(layer.transition.linear)
    assert_near(*(output_and_gradient(each, x) for each in (compiled(layer), layer)), 0.02)


def test_implicit_mode_under_a_compiled_transition_or_model(compiled):
    config, x = SolverConfig(backward_mode="implicit"), torch.randn(50, 16)
    layer = DEQLayer(Cell(), config)
    expected = output_and_gradient(layer, x)
    assert_close(output_and_gradient(compiled(layer, fullgraph=False), x), expected)
    assert_close(output_and_gradient(DEQLayer(compiled(layer.transition), config), x), expected)
    dropped = DEQLayer(compiled(Cell(0.5)), config)(x * 0, x) == 0
    assert 0.4 < dropped.float().mean() < 0.6
