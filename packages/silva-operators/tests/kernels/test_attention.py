import pytest
import torch

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.attention import FoldedAttention


def attention(adjacency, shared, with_edges):
    def run(y, values, source, target, scores, features, output):
        if not with_edges:
            y = y + 0 * (scores.sum() + features.sum() + output.sum())
            scores = features = output = None
        if shared:
            y, values = y + 0 * values.sum(), None
        return FoldedAttention.of(adjacency, values, source, target, scores, features, output, 0.2)(
            y
        )

    return run


def inputs(nodes, edges, heads, channels, shared, count=3):
    width = channels if shared else 9
    return [
        torch.randn(nodes, width),
        torch.randn(heads * channels, width) / 3,
        *(torch.randn(2, heads, width) / width**0.5),
        torch.randn(edges, heads),
        torch.randn(edges, count),
        torch.randn(5, heads * (channels + count)),
    ]


@pytest.mark.parametrize(
    ("heads", "channels"), [(1, 1), (1, 70), (3, 7), (4, 16), (4, 64), (9, 17)]
)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("with_edges", [False, True])
def test_kernel_equals_twin(agree, pattern, heads, channels, shared, with_edges):
    run = attention(pattern(31, 31, 260), shared, with_edges)
    agree(run, *inputs(31, 260, heads, channels, shared))


@pytest.mark.parametrize("nodes", [0, 6])
def test_no_edges(agree, pattern, nodes):
    agree(attention(pattern(nodes, nodes, 0), False, True), *inputs(nodes, 0, 4, 4, False))


@pytest.mark.parametrize("scale", [1e3, 1e30])
def test_huge_scores_pick_the_best_source(each_backend, pattern, scale):
    adjacency = pattern(12, 12, 80)
    y = (torch.randperm(12) - 6.0)[:, None].requires_grad_()
    source, target = torch.full((1, 1), scale), torch.zeros(1, 1)
    out = FoldedAttention.of(adjacency, None, source, target, None, None, None, 0.2)(y)
    best = torch.zeros(12).scatter_reduce(
        0, adjacency.target.long(), y.detach()[adjacency.source, 0], "amax", include_self=False
    )
    torch.testing.assert_close(out[:, 0], best)
    assert torch.autograd.grad(out.sum(), y)[0].isfinite().all()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_poisoned_node_spoils_only_its_own_edges(each_backend, pattern, poison):
    adjacency = pattern(30, 30, 40)
    y, *rest = inputs(30, 40, 4, 5, False)
    y[3] = poison
    out = FoldedAttention.of(adjacency, *rest[:3], None, None, None, 0.2)(y)
    touched = adjacency.target[(adjacency.source == 3) | (adjacency.target == 3)]
    assert (~out.isfinite()).any(1).nonzero()[:, 0].tolist() == touched.unique().tolist()


def test_second_derivatives(each_backend, pattern):
    leaves = [x.double().requires_grad_() for x in inputs(5, 9, 2, 2, False, count=1)]
    run = attention(pattern(5, 5, 9), False, True)
    assert torch.autograd.gradgradcheck(run, leaves, fast_mode=True)


def test_a_graph_too_large_for_the_cache(agree, pattern):
    """Rows are then fetched ahead, and no look ahead may pass the last edge."""
    run = attention(pattern(14_000, 14_000, 900), False, False)
    agree(run, *inputs(14_000, 900, 4, 16, False))


def test_large_scores_elsewhere_do_not_change_a_row(each_backend):
    pairs = torch.tensor([[0, 1, 2, 3, 4, 5], [0, 0, 0, 3, 3, 3]])
    scorer = torch.ones(1, 1)
    attend = FoldedAttention.of(
        Adjacency.from_edges(*pairs, 6, 6), None, scorer, scorer, None, None, None, 0.2
    )
    y = torch.randn(6, 1)
    for scale in (40.0, -1e4):
        assert torch.equal(attend(torch.cat([y[:3], scale * y[3:].abs()]))[0], attend(y)[0])


@pytest.mark.parametrize("offset", [-400.0, -140.0, 29.0, 100.0])
def test_scores_around_the_limit_of_a_plain_exponential(agree, pattern, offset):
    *before, scores, features, output = inputs(31, 260, 4, 3, False)
    run = attention(pattern(31, 31, 260), False, True)
    agree(run, *before, scores + offset, features, output)
