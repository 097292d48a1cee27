import pytest
import torch

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.library import available_backends, use_backend


def value_and_gradients(function, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    out = function(*leaves)
    weights = torch.arange(out.numel(), dtype=out.dtype, device=out.device).view(out.shape).sin()
    return [out, *torch.autograd.grad(out, leaves, weights)]


def strided(x):
    return torch.stack([x, x + 1], dim=-1)[..., 0]


@pytest.fixture(params=available_backends())
def agree(request):
    """Holds one backend equal to a float64 definition, on strided inputs and one or two threads."""

    def check(function, *inputs, definition=None, float32_tol=2e-4):
        inputs = [x.double() for x in inputs]
        with use_backend("pytorch"):
            expected = value_and_gradients(definition or function, inputs)
        threads = torch.get_num_threads()
        for dtype, tol, count in ((torch.float64, 1e-10, 1), (torch.float32, float32_tol, 2)):
            torch.set_num_threads(count)
            try:
                with use_backend(request.param):
                    found = value_and_gradients(function, [strided(x.to(dtype)) for x in inputs])
            finally:
                torch.set_num_threads(threads)
            for got, wanted in zip(found, expected, strict=True):
                assert got.dtype == dtype
                scale = float(wanted.detach().abs().max().clamp(min=1)) if wanted.numel() else 1
                torch.testing.assert_close(got.double(), wanted, rtol=tol, atol=tol * scale)

    return check


@pytest.fixture
def pattern():
    """Random edges with duplicates, a hub, and nodes that neither send nor receive."""

    def build(sources, targets, edges):
        source = torch.randint(max(sources - 2, 1), (edges,))
        target = torch.randint(max(targets - 2, 1), (edges,))
        target[: edges // 4] = 0
        return Adjacency.from_edges(source, target, sources, targets)

    return build
