import pytest
import torch

import silva_operators
from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.channel_attention import attend_channels
from silva_operators.kernels.library import available_backends, use_backend
from silva_operators.kernels.sparse import aggregate


def test_backend_names_what_runs():
    before = silva_operators.backend()
    with use_backend("pytorch"):
        assert silva_operators.backend() == "pytorch"
    assert silva_operators.backend() == before
    with pytest.raises(ValueError, match="'cuda' cannot run here"), use_backend("cuda"):
        pass


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_widened_inside(each_backend, dtype):
    adjacency = Adjacency.from_edges(torch.arange(3000), torch.zeros(3000, dtype=int), 3000, 1)
    values = torch.ones(3000, 1, 1, dtype=dtype, requires_grad=True)
    out = aggregate(torch.ones(3000, 1, dtype=dtype), values, adjacency)
    assert torch.equal(out, torch.full((1, 1, 1), 3000, dtype=dtype))
    assert torch.equal(torch.autograd.grad(out, values)[0], torch.ones_like(values))


@pytest.mark.skipif(len(available_backends()) == 1, reason="no compiled kernels")
def test_mixed_dtypes_never_reach_a_kernel():
    y = torch.randn(2, 4)
    with use_backend(available_backends()[0]), pytest.raises(TypeError, match="one dtype"):
        attend_channels(y.double(), y, y)


def test_function_transforms_fall_back_to_the_twin(each_backend):
    def run(y):
        return attend_channels(y, y.sin(), y.cos())

    y = torch.randn(2, 5, dtype=torch.float64)
    expected = torch.autograd.functional.jacobian(run, y)
    torch.testing.assert_close(torch.func.jacrev(run)(y), expected)
    torch.testing.assert_close(torch.func.jacfwd(run)(y), expected)
    torch.testing.assert_close(torch.autograd.functional.jacobian(run, y, vectorize=True), expected)
