"""A caller's own way to take a budget of Picard steps."""

import pytest
import torch

from silva_solvers import SolverConfig, fixed_point, record_solves, solve_equilibrium


class Field:
    def __init__(self):
        self.weight, self.unrolled = (0.3 * torch.randn(4, 4)).requires_grad_(), 0

    def __call__(self, z):
        return torch.tanh(z @ self.weight + 1)

    def unroll(self, z, steps, alpha, watch):
        self.unrolled += 1
        for _ in range(steps):
            fz = self(z)
            if watch is not None:
                watch(z, fz)
            z = (1 - alpha) * z + alpha * fz
        return z


@pytest.mark.parametrize("batch", [None, torch.tensor([1, 0, 1, 2, 0])])
def test_the_report_is_that_of_single_steps(batch):
    f, z0, config = Field(), torch.randn(5, 4), SolverConfig(max_iter=6, alpha=0.4)
    expected = solve_equilibrium(f, z0, config, batch=batch)
    found = solve_equilibrium(f, z0, config, batch=batch, unroll=f.unroll)
    with record_solves() as recorded:
        fixed_point(f, z0, config, batch=batch, unroll=f.unroll)
    state = fixed_point(f, z0, config, batch=batch, unroll=f.unroll)
    assert f.unrolled == 3
    for name in ("z", "trace", "system_status", "system_residuals", "system_iterations"):
        for result in (found, *recorded):
            torch.testing.assert_close(getattr(result, name), getattr(expected, name))
    gradient = torch.autograd.grad(expected.z.sum(), f.weight)
    for z in (found.z, state):
        torch.testing.assert_close(torch.autograd.grad(z.sum(), f.weight), gradient)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "anderson"},
        {"backward_mode": "implicit"},
        {"return_best": True},
        {"indexing": [2]},
    ],
)
def test_other_solves_ignore_it(options):
    f = Field()
    for solve in (fixed_point, solve_equilibrium):
        solve(f, torch.zeros(5, 4), SolverConfig(**options), unroll=f.unroll)
    assert f.unrolled == 0


@pytest.mark.parametrize("solve", [fixed_point, solve_equilibrium])
def test_its_output_is_checked(solve):
    with pytest.raises(ValueError, match=r"output of unroll has shape \(1, 4\)"):
        solve(Field(), torch.zeros(5, 4), unroll=lambda z, *_: z[:1])
