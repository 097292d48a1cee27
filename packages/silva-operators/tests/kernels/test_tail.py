import pytest
import torch

from silva_operators.dropout import StepDropout
from silva_operators.kernels.tail import ACTIVATIONS, output_block, tanh


@pytest.mark.parametrize(("rows", "width"), [(0, 4), (1, 3), (7, 19), (302, 64)])
@pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
def test_output_block_with_every_term(agree, rows, width, activation):
    batch = torch.randint(3, (rows,), dtype=torch.int32)
    agree(
        lambda s, row, graph, gain, bias: output_block(
            s, row, graph, batch, gain, bias, activation, 1e-5
        ),
        *torch.randn(2, rows, width),
        torch.randn(4, width),
        *torch.randn(2, width),
    )


def test_output_block_with_terms_left_out(agree):
    stimulus = torch.randn(6, 21)
    agree(lambda s: output_block(s, None, None, None, None, None, 1, 0.0), stimulus)
    agree(lambda s, g: output_block(s, None, g, None, None, None, 2, 0.0), stimulus, stimulus[:1])


@pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
def test_nan_stays_in_its_row(each_backend, activation):
    stimulus = torch.randn(6, 21)
    stimulus[2, 20] = torch.nan
    stimulus.requires_grad_()
    out = output_block(stimulus, None, None, None, *torch.ones(2, 21), activation, 1e-5)
    (grad,) = torch.autograd.grad(out, stimulus, torch.randn(6, 21))
    assert out[2].isnan().all()
    for found in (out, grad):
        assert found.isnan().any(1).nonzero().tolist() == [[2]]


def test_tanh_is_within_three_rounding_units(each_backend):
    sizes = torch.cat([torch.logspace(-30, 30, 2001), torch.linspace(0, 10, 20001)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan])])
    exact, unit = x.double().tanh(), torch.finfo(torch.float32).eps
    torch.testing.assert_close(tanh(x).double(), exact, rtol=3 * unit, atol=0, equal_nan=True)
    assert tanh(x[:-1]).abs().max() == 1


def test_tanh_gradient(agree):
    agree(tanh, torch.randn(5, 7), definition=torch.tanh)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dropout_masks_are_fair_independent_and_replayed_in_backward(each_backend, dtype):
    x = torch.ones(401, 499, dtype=dtype, requires_grad=True)
    first, second = StepDropout(0.25)(x), StepDropout(0.25)(x)
    torch.testing.assert_close(first.detach().unique(), torch.tensor([0, 4 / 3], dtype=dtype))
    assert first.mean().item() == pytest.approx(1, abs=0.005)
    masks = torch.stack([first, second, first.roll(1, 0), first.roll(1, 1)]).detach().flatten(1)
    assert (masks.corrcoef() - torch.eye(4)).abs().max() < 0.01
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(StepDropout(0.25)(x), first)
    assert StepDropout(0.25).eval()(x) is x
