"""A system's result depends on that system alone."""

from collections import namedtuple

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

from silva_solvers import ConvergenceError, SolverConfig, Status, fixed_point, solve_equilibrium


def solve_graphs(config, weight, x, gain, batch, count):
    """A mean-field layer whose graphs converge at different rates; returns z, dz/dx, result."""
    x = x.clone().requires_grad_()
    sizes = torch.bincount(batch, minlength=count)[batch, None]

    def f(z):
        mean = z.new_zeros(count, z.shape[1]).index_add(0, batch, z)[batch] / sizes
        return torch.tanh(gain * (z + mean) @ weight + x)

    result = solve_equilibrium(f, torch.zeros_like(x), config, batch=batch, num_systems=count)
    return result.z, grad((result.z * gain).sum(), x)[0], result


def random_graphs(seed):
    torch.manual_seed(seed)
    batch = torch.repeat_interleave(torch.randint(1, 6, (4,)))
    batch = batch[torch.randperm(len(batch))]
    weight = torch.linalg.qr(torch.randn(5, 5, dtype=torch.float64)).Q
    x = torch.randn(len(batch), 5, dtype=torch.float64) * 10 ** -torch.rand(4)[batch, None]
    return weight, x, torch.tensor([0.05, 0.45, 0.2, 0.4])[torch.randperm(4)][batch, None], batch


def assert_independent(config, seed):
    weight, x, gain, batch = random_graphs(seed)
    z, gradient, result = solve_graphs(config, weight, x, gain, batch, 4)
    for graph in range(4):
        rows = batch == graph
        *alone, own = solve_graphs(config, weight, x[rows], gain[rows], batch[rows] * 0, 1)
        assert_close([z[rows], gradient[rows]], alone, rtol=1e-8, atol=1e-10)
        assert result.system_iterations[graph] == own.iterations
    order, names = torch.randperm(len(batch)), torch.randperm(4)
    shuffled = solve_graphs(config, weight, x[order], gain[order], names[batch[order]], 4)
    assert_close((z[order], gradient[order]), shuffled[:2], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(2))
def test_batch_mates_and_their_order_do_not_matter(any_config, seed):
    # A loose tolerance, so that one step more or less would show.
    assert_independent(any_config.replace(tol=1e-3).with_unrolled_budget(6), seed)


@pytest.mark.parametrize("seed", range(2))
def test_nor_do_they_matter_to_the_adjoint(backward_solver, seed):
    config = SolverConfig(backward_mode="implicit", backward_solver=backward_solver)
    assert_independent(config.replace(backward_tol=1e-3, return_best=True), seed)


def test_leading_dimensions_are_separate_systems(solver):
    x, weight = torch.randn(2, 3, 4, 5, dtype=torch.float64), 0.3 * torch.randn(5, 5).double()
    config = SolverConfig(solver=solver, tol=1e-3)

    def solve(x, dims):
        settings = config.replace(anderson_batch_dims=dims)
        return solve_equilibrium(lambda z: torch.tanh(z @ weight + x), x * 0, settings)

    together = solve(x, 2)
    assert together.system_status.shape == (6,)
    assert_close(together.z[1, 2], solve(x[1, 2], 0).z)


def test_rows_are_coupled_unless_told_otherwise(any_config):
    mixing = 0.9 * torch.eye(6, dtype=torch.float64).roll(1, 0)
    x = torch.zeros(6, 2, dtype=torch.float64).index_fill(0, torch.tensor(0), 1)
    result = solve_equilibrium(lambda z: mixing @ z + x, x * 0, any_config.replace(max_iter=300))
    assert result.system_status.tolist() == [Status.CONVERGED]
    assert_close(result.z, torch.linalg.solve(torch.eye(6) - mixing, x), rtol=0, atol=1e-5)


def assert_contained(config):
    weight, x, gain, batch = random_graphs(0)
    clean = solve_graphs(config, weight, x, gain, batch, 4)
    x[(batch == 1).nonzero()[0], 0] = torch.nan
    z, gradient, result = solve_graphs(config, weight, x, gain, batch, 4)
    mates = batch != 1
    assert_close((z[mates], gradient[mates]), (clean[0][mates], clean[1][mates]))
    assert z[~mates].isnan().all()
    assert (result.system_status == Status.NON_FINITE).tolist() == [False, True, False, False]
    assert result.system_failed.tolist() == [False, config.assumes_equilibrium, False, False]
    assert not result.converged


@pytest.mark.parametrize("return_best", [False, True])
def test_a_nan_stays_in_its_system(any_config, return_best):
    config = any_config.with_unrolled_budget(8)
    assert_contained(config.replace(on_unconverged="ignore", return_best=return_best))


def test_a_nan_stays_in_its_adjoint(backward_solver):
    config = SolverConfig(backward_mode="implicit", backward_solver=backward_solver)
    assert_contained(config.replace(on_unconverged="ignore"))


def test_a_non_finite_system_is_named(equilibrium_config):
    x = torch.tensor([1.0, torch.inf, 2.0])
    with pytest.raises(ConvergenceError, match=r"system 1 \(of 3\).*non-finite"):
        fixed_point(lambda z: z / 2 + x, torch.zeros(3), equilibrium_config, batch=torch.arange(3))


@pytest.mark.parametrize(
    ("batch", "count", "dims", "systems"),
    [([2, 0, 2], 5, 0, 5), ([], None, 0, 0), ([], 2, 0, 2), (None, None, 1, 0), (None, None, 0, 1)],
)
def test_empty_systems_and_zero_rows(any_config, batch, count, dims, systems):
    x = torch.ones(len(batch or []), 2, requires_grad=True)
    batch = None if batch is None else torch.tensor(batch, dtype=torch.int32)
    config = any_config.replace(anderson_batch_dims=dims).with_unrolled_budget(25)
    result = solve_equilibrium(lambda z: z / 2 + x, x * 0, config, batch=batch, num_systems=count)
    assert result.converged
    assert result.system_status.shape == (systems,)
    assert len(result.residuals) >= result.iterations
    assert_close(result.z, 2 * x)
    assert grad(result.z.sum(), x)[0].isfinite().all()


Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize("dims", [0, 1])
def test_a_pytree_is_solved_like_its_concatenation(any_config, dims):
    weight, x = 0.2 * torch.randn(7, 7).double(), torch.randn(3, 7).double().requires_grad_()
    config = any_config.replace(anderson_batch_dims=dims, indexing=(2,)).with_unrolled_budget(8)

    def pack(z):
        return {"b": Pair(z[:, 0], z[:, 1:5].view(3, 2, 2)), "a": z[:, 5:]}

    def unpack(tree):
        return torch.cat([tree["b"].first[:, None], tree["b"].second.flatten(1), tree["a"]], 1)

    def f(z):
        return torch.tanh(z @ weight + x)

    def on_trees(tree):
        return dict(reversed(pack(f(unpack(tree))).items()))

    tree = solve_equilibrium(on_trees, pack(x * 0), config)
    flat = solve_equilibrium(f, x * 0, config)
    assert_close((unpack(tree.z), unpack(tree.states[0])), (flat.z, flat.states[0]))
    assert_close(unpack(fixed_point(on_trees, pack(x * 0), config)), flat.z)
    assert_close(grad(unpack(tree.z).sum(), x), grad(flat.z.sum(), x))


def test_leaves_with_their_own_rows_and_dtypes(solver):
    batches = (torch.tensor([0, 1, 1]), torch.tensor([1, 0]))
    rates = torch.tensor([0.0, 0.8])
    z0 = (torch.zeros(3, 2), torch.zeros(2, 4, dtype=torch.float64))

    def f(z):
        return tuple(leaf * rates[b, None] + 1 for leaf, b in zip(z, batches, strict=True))

    config = SolverConfig(solver=solver, backward_mode="implicit")
    result = solve_equilibrium(f, z0, config, batch=batches)
    assert result.system_iterations[0] == 2 < result.system_iterations[1]
    assert [leaf.dtype for leaf in result.z] == [torch.float32, torch.float64]
    assert result.z[1][:, 0].tolist() == pytest.approx([5, 1], rel=1e-4)


def test_a_transition_that_changes_the_tree_is_named():
    with pytest.raises(ValueError, match="structure"):
        fixed_point(lambda z: {"b": z["a"]}, {"a": torch.zeros(1)})
