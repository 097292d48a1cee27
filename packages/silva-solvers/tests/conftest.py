from dataclasses import dataclass

import pytest
import torch

from silva_solvers import SolverConfig, solve_equilibrium

SOLVERS = ["picard", "anderson", "broyden"]
EQUILIBRIUM_MODES = ["implicit", "phantom", "neumann", "jfb", "shine"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=SOLVERS)
def solver(request):
    return request.param


def _pairs(modes):
    return [(s, m) for m in modes for s in SOLVERS if m != "shine" or s == "broyden"]


@pytest.fixture(params=_pairs(["unrolled", *EQUILIBRIUM_MODES]), ids="-".join)
def any_config(request):
    """Every valid pair of solver and backward mode."""
    return SolverConfig(solver=request.param[0], backward_mode=request.param[1])


@pytest.fixture(params=_pairs(EQUILIBRIUM_MODES), ids="-".join)
def equilibrium_config(request):
    return SolverConfig(solver=request.param[0], backward_mode=request.param[1])


@pytest.fixture(params=["gmres", *SOLVERS])
def backward_solver(request):
    return request.param


@dataclass
class Field:
    """z = tanh(A z W + x) on three interleaved graphs, with a dense float64 reference."""

    weight: torch.Tensor
    x: torch.Tensor
    batch: torch.Tensor
    mixing: torch.Tensor

    @property
    def inputs(self):
        return self.weight, self.x

    def __call__(self, z):
        return torch.tanh(self.mixing @ z @ self.weight + self.x)

    def solve(self, config, z0=None, **changes):
        z0 = torch.zeros_like(self.x) if z0 is None else z0
        return solve_equilibrium(self, z0, config.replace(**changes), batch=self.batch)

    def reference(self):
        """The equilibrium by so many plain steps that autograd through them is exact."""
        z = torch.zeros_like(self.x)
        for _ in range(120):
            z = self(z)
        return z

    def jacobian(self, z):
        return torch.autograd.functional.jacobian(self, z.detach()).reshape(z.numel(), z.numel())

    def pull_back(self, z, adjoint):
        return torch.autograd.grad(self(z.detach()), self.inputs, adjoint.view_as(z))


@pytest.fixture
def field(_seeded):
    batch = torch.tensor([0, 2, 0, 1, 2, 0, 2])
    mixing = torch.rand(7, 7, dtype=torch.float64) * (batch[:, None] == batch)
    weight = torch.randn(4, 4, dtype=torch.float64)
    weight *= 0.8 / torch.linalg.matrix_norm(weight, 2)
    x = 0.5 * torch.randn(7, 4, dtype=torch.float64)
    mixing /= torch.linalg.matrix_norm(mixing, 2)
    return Field(weight.requires_grad_(), x.requires_grad_(), batch, mixing)


@pytest.fixture
def symmetric():
    """Makes a symmetric matrix with eigenvalues spread over [low, high]."""

    def make(size, low, high, dtype=torch.float32):
        q = torch.linalg.qr(torch.randn(size, size, dtype=dtype)).Q
        return q * torch.linspace(low, high, size, dtype=dtype) @ q.T

    return make
