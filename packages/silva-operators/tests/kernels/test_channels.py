import pytest
import torch

from silva_operators.kernels.channel_attention import attend_channels
from silva_operators.kernels.channel_links import link_channels, link_mean


@pytest.mark.parametrize(("samples", "width"), [(0, 4), (3, 1), (2, 19), (9, 64)])
@pytest.mark.parametrize("scale", [0.1, 30])
def test_attention_equals_the_dense_softmax(agree, samples, width, scale):
    value, query, key = torch.randn(3, samples, width)
    agree(attend_channels, value, scale * query, key)


@pytest.mark.parametrize("largest_score", [0, 1e-8, 0.5, 1.99, 2.01])
@pytest.mark.parametrize("skewed", [False, True])
def test_the_series_is_as_good_as_rounding_up_to_its_limit(agree, largest_score, skewed):
    value, query, key = 2 * torch.rand(3, 4, 75) - 1
    if skewed:  # nearly every score at the negative end, where the series cancels most
        query, key = torch.ones_like(query), -torch.ones_like(key)
    query[:, 0], key[:, 0], key[:, 1] = 1, 1, -1
    agree(attend_channels, value, largest_score * query, key + 3, float32_tol=1e-5)


def dense_links(y, k):
    """The documented rule, by brute force."""
    links = torch.zeros(len(y), y.shape[1], y.shape[1], dtype=torch.float64)
    for sample, row in enumerate(y.tolist()):
        order = sorted(range(len(row)), key=row.__getitem__)
        for place, channel in enumerate(order):
            others = [
                (abs(row[c] - row[channel]), abs(p - place), p, c) for p, c in enumerate(order)
            ]
            for *_, other in sorted(others)[1 : k + 1]:
                links[sample, channel, other] = links[sample, other, channel] = 1
    return links / links.sum(2, keepdim=True).clamp(min=1)


@pytest.mark.parametrize(("width", "k"), [(1, 0), (2, 1), (7, 6), (19, 3), (64, 4), (40, 21)])
@pytest.mark.parametrize("levels", [1, 4, 2**20], ids=["all equal", "ties", "distinct"])
def test_link_mean_follows_the_rule(agree, width, k, levels):
    y = torch.randint(levels, (3, width)).float()
    matrix = dense_links(y, k)
    assert not matrix.diagonal(dim1=1, dim2=2).any()
    agree(
        lambda x: link_mean(x, link_channels(y.to(x.dtype), k), k),
        torch.randn(3, width),
        definition=lambda x: (matrix @ x[:, :, None])[:, :, 0],
    )


def test_links_of_long_rows_equal_the_twin(agree):
    y = torch.randint(500, (20, 1031)).float()
    agree(lambda x: link_mean(x, link_channels(y.to(x.dtype), 4), 4), torch.randn(20, 1031))


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("columns", [slice(4, 5), slice(None)])
def test_a_poisoned_sample_leaves_the_others_alone(each_backend, poison, columns):
    def run(y):
        return link_mean(y, link_channels(y, 4), 4), attend_channels(y, y, y)

    clean = torch.randn(3, 21)
    y = clean.clone()
    y[1, columns] = poison
    assert sorted(link_channels(y, 4)[1, 0].tolist()) == list(range(21))
    for got, wanted in zip(run(y), run(clean), strict=True):
        assert torch.equal(got[::2], wanted[::2])
        assert not got[1].isfinite().all()
