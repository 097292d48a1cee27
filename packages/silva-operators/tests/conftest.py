import pytest
import torch

from silva_operators.kernels.library import available_backends, use_backend


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=available_backends())
def each_backend(request):
    """Runs a test on every instruction set that this machine has, and on the twins."""
    with use_backend(request.param):
        yield request.param
