import pytest
import torch
from torch import nn

from silva_solvers import (
    ConvergenceError,
    SolverConfig,
    fixed_point,
    linear_response,
    record_solves,
    solve_equilibrium,
    spectral_radius,
)

IMPLICIT = SolverConfig(backward_mode="implicit")


def test_top_level_solves_are_recorded_in_order_without_graphs(field):
    def outer(z):
        return fixed_point(lambda y: y / 4 + z / 4 + 1, z, IMPLICIT)

    with record_solves() as everything:
        fixed_point(field, field.x, SolverConfig(max_iter=3, indexing=(1,)), lipschitz=0.8)
        with record_solves() as inner:
            result = field.solve(IMPLICIT, solver="anderson", backward_solver="broyden")
        z = fixed_point(outer, torch.zeros(2), IMPLICIT.replace(solver="broyden"))
        spectral_radius(outer, z)
        linear_response(field, result.z, field.x)
    solve_equilibrium(field, field.x)
    assert [each.solver for each in everything] == ["picard", "anderson", "broyden"]
    assert (len(inner), everything[0].iterations) == (1, 3)
    assert everything[0].error_bound.item() > 0
    assert not any(t.requires_grad for each in everything for t in (each.z, *each.states))
    assert inner[0].backward is None
    result.z.sum().backward()
    assert inner[0].backward.converged


def test_the_override_covers_forward_and_a_later_backward(field):
    with record_solves("ignore") as solves:
        field.solve(IMPLICIT, max_iter=2)
        z = field.solve(IMPLICIT, backward_max_iter=1).z
    assert [each.failed for each in solves] == [True, False]
    z.sum().backward()
    assert "forward" in solves[0].failure
    assert "adjoint" in solves[1].failure
    assert solves[1].backward.system_failed.all()
    with pytest.raises(ConvergenceError):
        field.solve(IMPLICIT, max_iter=2)


def test_a_solve_that_raises_is_recorded(field):
    with pytest.raises(ConvergenceError), record_solves("raise") as solves:
        field.solve(IMPLICIT, max_iter=2, on_unconverged="ignore")
    assert solves[0].failed


def test_an_invalid_override():
    with pytest.raises(ValueError, match="on_unconverged"), record_solves("skip"):
        pass


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recording_changes_neither_values_nor_random_numbers(solver, dtype):
    x, dropout = torch.randn(5, 8, dtype=dtype, requires_grad=True), nn.Dropout(0.2)
    config = SolverConfig(solver=solver, max_iter=6, alpha=0.3)

    def run():
        torch.manual_seed(1)
        return fixed_point(lambda z: dropout(z.tanh() / 2 + x), x * 0, config), torch.rand(3)

    with record_solves():
        recorded = run()
    assert all(map(torch.equal, recorded, run()))
