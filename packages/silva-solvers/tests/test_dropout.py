import threading

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from silva_solvers import ConvergenceError, SILVAVariationalDropout, SolverConfig, fixed_point

IMPLICIT = SolverConfig(backward_mode="implicit")


@pytest.fixture
def dropout():
    return SILVAVariationalDropout(0.5)


@pytest.fixture
def x():
    return torch.ones(200, dtype=torch.float64, requires_grad=True)


def test_one_mask_per_solve_and_two_forwards_before_one_backward(any_config, dropout, x):
    config = any_config.with_unrolled_budget(25)
    first, second = (fixed_point(lambda z: dropout(z / 4 + x), x * 0, config) for _ in range(2))
    assert set(first.round(decimals=3).tolist()) == {0, 4}
    assert not torch.equal(first > 0, second > 0)
    (gradient,) = grad(first.sum(), x)
    assert torch.equal(gradient > 0, first > 0)


@pytest.mark.parametrize("config", [SolverConfig(max_iter=25), IMPLICIT])
def test_a_checkpointed_transition_finds_its_mask_again(config, dropout, x):
    def f(z):
        return checkpoint(lambda z: dropout(z / 4 + dropout(x)), z, use_reentrant=False)

    first, second = fixed_point(f, x * 0, config), fixed_point(f, x * 0, config)
    assert_close(grad((first + 3 * second).sum(), x)[0], first + 3 * second, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_later_random_numbers_do_not_depend_on_the_number_of_evaluations(dropout, x, nested):
    def f(z):
        z = fixed_point(lambda y: dropout(y + z) / 16, z, IMPLICIT) if nested else z
        return dropout(dropout(z) / 8 + x)

    def next_numbers(config, gradient):
        torch.manual_seed(0)
        with torch.set_grad_enabled(gradient):
            fixed_point(f, x * 0, config)
        return tuple(torch.rand(3).tolist())

    configs = [IMPLICIT, IMPLICIT.replace(tol=1e-3), SolverConfig(max_iter=1)]
    assert len({next_numbers(c, gradient) for c in configs for gradient in (False, True)}) == 1


def test_ordinary_dropout_beside_it_still_changes_at_every_step(dropout, x):
    seen = []

    def f(z):
        seen.append(tuple(nn.functional.dropout(x).tolist()))
        return dropout(z + x)

    fixed_point(f, x * 0, SolverConfig(max_iter=6))
    assert len(set(seen)) == 6


def test_two_solves_under_reentrant_checkpointing(dropout, x):
    def twice(x):
        return sum(fixed_point(lambda z: dropout(z / 4 + x), x * 0, IMPLICIT) for _ in range(2))

    z = checkpoint(twice, x, use_reentrant=True)
    z.sum().backward()
    assert_close(x.grad, z, rtol=1e-5, atol=1e-5)


def test_each_call_site_has_its_own_mask(dropout, x):
    z = fixed_point(lambda z: dropout(x) + 2 * dropout(x) + 0 * dropout(x[:3]).sum(), x, IMPLICIT)
    assert set(z.tolist()) == {0, 2, 4, 6}


def test_an_inner_solve_keeps_its_mask_for_the_outer_one(dropout, x):
    def outer(y):
        return fixed_point(lambda z: dropout(z / 8 + y / 8 + x), y, IMPLICIT)

    assert set(fixed_point(outer, x * 0, IMPLICIT).round(decimals=3).tolist()) == {0, 4}


def test_another_thread_is_outside_the_solve(dropout, x):
    elsewhere = []

    def f(z):
        thread = threading.Thread(target=lambda: elsewhere.append(dropout(x)))
        thread.start()
        thread.join()
        return z

    fixed_point(f, x, SolverConfig(max_iter=2))
    assert not torch.equal(*elsewhere)


def test_outside_a_solve_it_is_ordinary_dropout(dropout, x):
    with pytest.raises(ZeroDivisionError):
        fixed_point(lambda z: dropout(z) * (1 / 0), x)
    assert not torch.equal(dropout(x), dropout(x))
    assert dropout.eval()(x) is x


def test_ordinary_dropout_has_no_equilibrium(solver, x):
    dropout = nn.Dropout(0.1)
    with pytest.raises(ConvergenceError, match=r"not deterministic.*SILVAVariationalDropout"):
        fixed_point(lambda z: dropout(z / 2 + x), x * 0, IMPLICIT.replace(solver=solver))


@pytest.mark.parametrize("probability", [-0.1, 1, 1.5, float("nan")])
def test_an_invalid_probability(probability):
    with pytest.raises(ValueError, match="dropout"):
        SILVAVariationalDropout(probability)
