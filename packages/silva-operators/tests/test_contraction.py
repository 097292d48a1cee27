import pytest
import torch

from silva_operators import spectral_bound


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.randn(3, 64, 64),
        lambda: torch.randn(5, 40),
        lambda: torch.randn(40, 5),
        lambda: torch.eye(160),
        lambda: torch.ones(7, 7),
    ],
)
def test_spectral_bound_is_above_the_norm_and_within_one_percent(build, scale, dtype):
    weight = build().to(dtype) * scale
    ratio = spectral_bound(weight).double() / torch.linalg.matrix_norm(weight.double(), 2)
    assert (ratio >= 1 - 4 * torch.finfo(dtype).eps).all()
    assert (ratio <= 1.01).all()


def test_spectral_bound_derivatives_also_where_singular_values_repeat():
    for weight in (torch.randn(4, 3), torch.eye(3)):
        weight = weight.double().requires_grad_()
        assert torch.autograd.gradcheck(spectral_bound, weight)
        assert torch.autograd.gradgradcheck(spectral_bound, weight)


def test_spectral_bound_of_zero():
    weight = torch.zeros(3, 3, requires_grad=True)
    bound = spectral_bound(weight)
    assert bound == 0
    assert not torch.autograd.grad(bound, weight)[0].any()
