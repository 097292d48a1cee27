import pytest
import torch
from torch import nn
from torch.nn import functional

from silva_operators import Context, Structure, record_fields
from silva_presets_vision import (
    ConvolutionLocal,
    SILVACortexLayer,
    SILVAFeatureMapClassifier,
    SpatialMeanGlobal,
)

KERNELS = {
    "random": lambda shape: torch.randn(shape),
    "huge": lambda shape: 1e4 * torch.randn(shape),
    "tiny": lambda shape: 1e-12 * torch.randn(shape),
    "uneven": lambda shape: torch.randn(shape) * (3 * torch.randn(shape[2:])).exp(),
    "sparse": lambda shape: torch.randn(shape) * (torch.rand(shape[2:]) < 0.3),
    "zero": torch.zeros,
}


def stated_and_true_gain(term, height, width):
    z = torch.zeros(1, term.dim, height, width, dtype=torch.float64)
    bound = term.double().bind(Context(Structure(z), z, anchor=z))
    basis = torch.eye(z.numel(), dtype=z.dtype).view(-1, *z.shape[1:])
    return bound.gain, torch.linalg.matrix_norm((term(basis) - term(z)).flatten(1), 2)


def test_the_terms_follow_their_equations():
    local, shared = ConvolutionLocal(3, 5, bias=True), SpatialMeanGlobal(3)
    z = torch.randn(2, 3, 4, 6)
    expected = functional.conv2d(z, local.conv.weight, local.conv.bias, padding=2)
    torch.testing.assert_close(local(z), expected)
    torch.testing.assert_close(shared(z)[:, :, 1, 4], shared.W_g(z.mean((2, 3))))
    assert shared(z).shape == z.shape


@pytest.mark.parametrize("kernel_size", [1, 3, 5])
@pytest.mark.parametrize("kind", KERNELS)
def test_the_convolution_never_beats_its_bound(kind, kernel_size):
    term = ConvolutionLocal(3, kernel_size)
    for height, width in [(1, 1), (2, 7), (8, 8)]:
        term.conv.weight.data = KERNELS[kind](term.conv.weight.shape)
        stated, true = stated_and_true_gain(term, height, width)
        assert true <= stated * (1 + 1e-12)
        assert torch.autograd.grad(stated, term.conv.weight)[0].isfinite().all()


def test_the_bound_is_reached():
    term = ConvolutionLocal(2)
    nn.init.dirac_(term.conv.weight)
    assert stated_and_true_gain(term, 4, 4)[0].item() == pytest.approx(1, abs=0.01)
    term.conv.weight.data = torch.rand(2, 2, 1, 1).double() * torch.rand(3, 3)
    stated, true = stated_and_true_gain(term, 16, 16)
    assert true <= stated < 1.05 * true
    stated, true = stated_and_true_gain(SpatialMeanGlobal(3), 2, 5)
    assert true <= stated * (1 + 1e-12) < 1.01 * true


def test_the_bound_is_differentiated_exactly():
    term = ConvolutionLocal(2).double()
    del term.conv.weight

    def bound(weight):
        term.conv.weight, z = weight, torch.zeros(1, 2, 1, 1).double()
        return term.bind(Context(Structure(z), z, anchor=z)).gain

    assert torch.autograd.gradcheck(bound, torch.randn(2, 2, 3, 3).double().requires_grad_())


@pytest.mark.parametrize("scale", [1, 100])
def test_the_classifier_is_contractive_for_any_weights(scale):
    model = SILVAFeatureMapClassifier(1, 4, 2, image_size=12, contraction=0.7).double().eval()
    layer = model.layers[0]
    for weight in (*layer.local.parameters(), *layer.global_term.parameters()):
        weight.data = scale * weight.abs()
    with record_fields(model) as fields:
        model(torch.rand(1, 1, 12, 12).double())
    z = torch.full_like(fields[0].start, 10.0)
    jacobian = torch.autograd.functional.jacobian(fields[0].step, z).reshape(z.numel(), -1)
    assert 0.4 < torch.linalg.matrix_norm(jacobian, 2) <= layer.lipschitz_bound() == 0.7


def test_the_classifier_takes_any_size_and_scale():
    model = SILVAFeatureMapClassifier(3, 8, 2, image_size=20)
    x = torch.rand(4, 3, 13, 21)
    torch.testing.assert_close(model(x), model(x / 50 + 0.5), atol=2e-3, rtol=0)


def test_a_changed_convolution_runs_but_loses_its_bound():
    local, encoder = ConvolutionLocal(2), nn.Conv2d(1, 2, 1)
    local.conv.padding_mode = "reflect"
    z = torch.randn(1, 2, 4, 4)
    torch.testing.assert_close(local(z), local.conv(z))
    layer = SILVACortexLayer(input_encoder=encoder, local_terms=local, contraction=0.9)
    with pytest.raises(ValueError, match="ConvolutionLocal cannot be part of a contractive field"):
        layer(z[:, :1])


def test_errors():
    with pytest.raises(ValueError, match=r"kernel_size=4.*such as 5"):
        ConvolutionLocal(2, 4)
    with pytest.raises(ValueError, match=r"\(samples, 2, height, width\) but got \(3, 2\)"):
        ConvolutionLocal(2)(torch.zeros(3, 2))
