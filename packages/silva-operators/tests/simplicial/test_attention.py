import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from silva_operators import Neighbourhood, SANConv, SANLayer
from silva_operators.simplicial import filters

WEIGHTINGS = pytest.mark.parametrize("weighting", ["mask", "values", "signed"])


def dense_attention(conv, x, matrix):
    h = torch.cat([*(x @ conv.weight)], dim=1)
    h = h.abs() if conv.weighting == "signed" else h
    source, target = conv.att_weight.chunk(2)
    scores = functional.elu((h @ source)[None] + (h @ target)[:, None])
    powers = scores.exp() * (matrix != 0)
    attention = powers / powers.sum(1, keepdim=True).clamp(min=1e-300)
    return attention * {"mask": 1, "values": matrix, "signed": matrix.sign()}[conv.weighting]


def dense_conv(conv, x, matrix):
    attention = dense_attention(conv, x, matrix)
    return sum(attention.matrix_power(p) @ x @ w for p, w in enumerate(conv.weight, 1))


def matrices(complex, rank=1):
    return complex.laplacian_up(rank), complex.laplacian_down(rank), complex.projector(rank)


def signal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def lopsided(cells=9):
    matrix = signal(cells, cells) * (torch.rand(cells, cells) < 0.4)
    matrix[3] = 0
    return matrix


@WEIGHTINGS
@pytest.mark.parametrize("n_filters", [1, 3])
def test_conv_matches_dense_algebra(weighting, n_filters):
    conv = SANConv(3, 5, n_filters, weighting=weighting).double()
    x, matrix = signal(9, 3).requires_grad_(), lopsided()
    out, expected = conv(x, matrix.to_sparse()), dense_conv(conv, x, matrix)
    assert_close(out, expected)
    assert not out[3].any()
    inputs, grad = [x, *conv.parameters()], signal(9, 5)
    assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (out, expected)))
    indices, weights = conv.attention_weights(x, matrix)
    assert_close(weights, dense_attention(conv, x, matrix)[*indices])


@WEIGHTINGS
@pytest.mark.parametrize("rank", range(4))
def test_layer_matches_dense_algebra(mixed, weighting, rank):
    layer = SANLayer(3, 2, weighting=weighting, activation=torch.tanh).double()
    x = signal(mixed.num_simplices(rank), 3)
    up, down, projector = matrices(mixed, rank)
    projection = projector(torch.eye(len(x), dtype=x.dtype))
    total = dense_conv(layer.conv_up, x, up.to_dense()) + dense_conv(
        layer.conv_down, x, down.to_dense()
    )
    expected = torch.tanh(total + projection @ x @ layer.conv_harmonic.weight)
    for form in (projector, projection, projection.to_sparse(), lambda y: projection @ y):
        assert_close(layer(x, up, down, form), expected)


@WEIGHTINGS
@pytest.mark.parametrize("leading", [(2,), (1,), (0,), (2, 3)])
def test_each_sample_is_on_its_own(holed, weighting, leading):
    layer, x = SANLayer(3, 4, n_filters=2, weighting=weighting).double(), signal(*leading, 56, 3)
    x.view(-1, 56, 3)[1:2, 0, 0] = torch.nan
    out = layer(x, *matrices(holed))
    assert out.shape == (*leading, 56, 4)
    for sample, result in zip(x.view(-1, 56, 3), out.view(-1, 56, 4), strict=True):
        assert_close(result, layer(sample, *matrices(holed)), equal_nan=True)


@WEIGHTINGS
@pytest.mark.filterwarnings("ignore:Sparse .S. tensor support")
def test_every_storage_gives_the_same(weighting):
    conv, x, matrix = SANConv(3, 4, 2, weighting=weighting).double(), signal(9, 3), lopsided()
    everywhere = torch.ones(9, 9).nonzero().T

    def stored(indices, values):
        return torch.sparse_coo_tensor(indices, values, (9, 9), check_invariants=True)

    with_zeros = stored(everywhere, matrix.flatten())
    uncoalesced = stored(everywhere.repeat(1, 2), torch.cat([2 * matrix, -matrix]).flatten())
    for form in (
        *(matrix, with_zeros, uncoalesced, with_zeros.to_sparse_csr(), matrix.to_sparse_csc()),
        *(matrix.to_sparse_bsr((3, 3)), Neighbourhood.of(matrix)),
    ):
        assert_close(conv(x, form), dense_conv(conv, x, matrix))
    for dtype in (torch.int8, torch.bool, torch.float32):
        assert_close(conv(x, matrix.to(dtype)), dense_conv(conv, x, matrix.to(dtype).double()))
    assert not conv(x, torch.zeros(9, 9).to_sparse()).any()


@WEIGHTINGS
@pytest.mark.parametrize("rank", [1, 2])
def test_only_the_signed_layer_follows_orientation(mixed, weighting, rank):
    layer = SANLayer(3, 4, weighting=weighting, activation=torch.tanh).double()
    x, flips = signal(2, mixed.num_simplices(rank), 3), torch.arange(mixed.shape[rank]) % 3 == 0
    signs = 1 - 2 * flips[:, None].double()
    flipped = layer(signs * x, *matrices(mixed.reoriented(rank, flips), rank))
    error = (flipped - signs * layer(x, *matrices(mixed, rank))).abs().max()
    assert error < 1e-12 if weighting == "signed" else error > 1e-2


@WEIGHTINGS
def test_permutation_equivariance(holed, weighting):
    layer, x, order = (
        SANLayer(3, 4, weighting=weighting).double(),
        signal(56, 3),
        torch.randperm(56),
    )
    up, down, projector = matrices(holed)
    given = [up.to_dense(), down.to_dense(), projector(torch.eye(56, dtype=x.dtype))]
    assert_close(layer(x[order], *(m[order][:, order] for m in given)), layer(x, *given)[order])


@WEIGHTINGS
@pytest.mark.parametrize("recomputed", [False, True])
def test_derivatives_reach_the_signal_and_the_matrix(weighting, recomputed, monkeypatch):
    monkeypatch.setattr(filters, "RECOMPUTE_FROM", 0 if recomputed else 2**22)
    conv, matrix = SANConv(2, 3, 2, weighting=weighting).double(), lopsided()
    inputs = (signal(2, 9, 2).requires_grad_(), signal(9, 9).requires_grad_())

    def function(x, scale):
        return conv(x, matrix * scale)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_large_scores_do_not_overflow(holed):
    conv, x = SANConv(3, 4, 1), 1e4 * torch.randn(56, 3)
    indices, weights = conv.attention_weights(x, holed.laplacian_down(1))
    assert_close(torch.zeros(56).index_add(0, indices[0], weights), torch.ones(56))


class LargestTensor(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        if isinstance(out, torch.Tensor) and out.layout == torch.strided:
            self.largest = max(self.largest, out.numel())
        return out


def test_memory_is_linear_in_the_non_zeros(grid):
    with LargestTensor() as watch:
        complex = grid(46)
        x = signal(complex.num_simplices(1), 32)
        SANLayer(32, 32).double()(x, *matrices(complex)).sum().backward()
    assert len(x) > 6000
    assert watch.largest < 8 * complex.laplacian_down(1).values().numel()


@pytest.mark.parametrize("initialization", ["xavier_uniform", "xavier_normal"])
def test_initialisation_has_xavier_variance(initialization):
    conv = SANConv(64, 64, 2, initialization)
    before = conv.weight.clone()
    conv.reset_parameters()
    assert not torch.equal(before, conv.weight)
    assert conv.weight.std().item() == pytest.approx(1.414 * (2 / (66 * 64)) ** 0.5, rel=0.05)
    is_bounded = conv.weight.abs().max() < 1.8 * conv.weight.std()
    assert is_bounded == (initialization == "xavier_uniform")


def test_bad_input_is_named(holed):
    layer, x, (up, down, projector) = SANLayer(3, 4), torch.randn(56, 3), matrices(holed)
    for arguments, error, message in [
        (
            (x, up, holed.laplacian_down(2), projector),
            ValueError,
            r"laplacian_down has shape \(30, 30\)",
        ),
        ((x, up, down, holed.projector(0)), ValueError, r"projection_mat has shape \(25, 25\)"),
        ((x, None, down, projector), TypeError, "laplacian_up must be a matrix"),
        ((x, torch.ones(2, 56, 56), down, projector), ValueError, "SimplicialComplex.union"),
        ((x[:, :2], up, down, projector), ValueError, "in_channels=3"),
        ((x[:, 0], up, down, projector), ValueError, r"x\[..., None\]"),
        ((x.double(), up, down, projector), TypeError, "x is torch.float64"),
    ]:
        with pytest.raises(error, match=message):
            layer(*arguments)
    with pytest.raises(ValueError, match="relu is not odd"):
        SANLayer(3, 4, weighting="signed", activation=torch.relu)
    with pytest.raises(ValueError, match="Did you mean 'signed'"):
        SANLayer(3, 4, weighting="sign")
