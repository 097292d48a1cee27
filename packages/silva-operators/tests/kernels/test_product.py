import pytest
import torch
from torch.nn.functional import linear

from silva_operators.kernels import product as module
from silva_operators.kernels.product import Affine


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(0, 3, 2), (1, 1, 1), (7, 19, 35), (9, 72, 72), (131, 64, 80), (61, 5, 147)],
)
def test_affine_is_linear(agree, monkeypatch, rows, depth, columns):
    monkeypatch.setattr(module, "_LEAST_WORK", 0)
    inputs = torch.randn(rows, depth), torch.randn(columns, depth), torch.randn(columns)
    agree(lambda y, weight, bias: Affine.of(weight, bias)(y), *inputs, definition=linear)
    agree(lambda y, weight: Affine.of(weight, None)(y), *inputs[:2], definition=linear)


@pytest.mark.parametrize("derive", [lambda leaf: leaf, torch.clone], ids=["leaves", "derived"])
def test_each_gradient_can_be_asked_for_alone(each_backend, monkeypatch, derive):
    monkeypatch.setattr(module, "_LEAST_WORK", 0)
    leaves = [derive(torch.randn(shape, requires_grad=True)) for shape in ((5, 3), (4, 3), (4,))]
    y, weight, bias = leaves
    for leaf in leaves:
        found, expected = (
            torch.autograd.grad(out.sin().sum(), leaf)
            for out in (Affine.of(weight, bias)(y), linear(y, weight, bias))
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(("depth", "columns"), [(256, 16), (333, 21)])
def test_rows_that_are_mostly_zeros(agree, monkeypatch, depth, columns):
    monkeypatch.setattr(module, "_LEAST_WORK", 0)
    y = torch.randn(200, depth) * (torch.rand(200, depth) < 0.02)
    y[[7, 60]], y[8], y[9, -1] = torch.randn(2, depth), 0, -3
    inputs = y, torch.randn(columns, depth), torch.randn(columns)
    agree(lambda y, weight, bias: Affine.of(weight, bias)(y), *inputs, definition=linear)


def test_a_nan_among_zeros_is_not_skipped(each_backend, monkeypatch):
    monkeypatch.setattr(module, "_LEAST_WORK", 0)
    y = torch.zeros(3, 300)
    y[1, 299] = torch.nan
    out = Affine.of(torch.randn(4, 300), None)(y)
    assert out.isnan().sum(1).tolist() == [0, 4, 0]
