"""silva_solvers against silva-networks, where that is right."""

import pytest
import torch
from torch.testing import assert_close

import silva_solvers

peer = pytest.importorskip("silva_networks")


class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(6, 6, dtype=torch.float64)

    def forward(self, z, x):
        return torch.tanh(self.linear(z) + x)


def solve_with_both(**settings):
    torch.manual_seed(0)
    cell, x = Cell(), torch.randn(4, 6, dtype=torch.float64, requires_grad=True)
    for library in (silva_solvers, peer):
        layer = library.DEQLayer(cell, library.SolverConfig(**settings))
        result = layer(torch.zeros_like(x), x, return_result=True)
        yield result, torch.autograd.grad(result.z.sin().sum(), (x, *cell.parameters()))


def test_unrolled_picard_takes_the_same_steps():
    (ours, gradient), (theirs, expected) = solve_with_both(max_iter=8, alpha=0.5, indexing=(2, 5))
    assert ours.iterations == theirs.iterations
    assert ours.residuals == pytest.approx(theirs.residuals)
    assert_close(
        (ours.z, ours.states, gradient), (theirs.z, theirs.states, expected), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"backward_mode": "implicit", "backward_tol": 1e-12},
        {"backward_mode": "jfb"},
        {"backward_mode": "phantom", "phantom_steps": 3, "phantom_tau": 0.5},
        {"backward_mode": "neumann", "neumann_terms": 4},
    ],
    ids=lambda settings: settings["backward_mode"],
)
def test_equilibrium_gradients_agree(settings):
    (ours, gradient), (theirs, expected) = solve_with_both(
        max_iter=300, tol=1e-13, alpha=0.8, **settings
    )
    assert_close((ours.z, gradient), (theirs.z, expected), rtol=0, atol=1e-9)
