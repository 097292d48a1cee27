import pytest
import torch

from silva_operators.kernels.adjacency import Adjacency
from silva_operators.kernels.sparse import aggregate, edge_dot

SHAPES = [(1, 1), (1, 64), (1, 83), (3, 7), (4, 16), (6, 35)]


def dense(weights, adjacency):
    matrix = weights.new_zeros(adjacency.num_targets, adjacency.num_sources, weights.shape[1])
    return matrix.index_put((adjacency.target, adjacency.source), weights, accumulate=True)


@pytest.mark.parametrize(("heads", "channels"), SHAPES)
@pytest.mark.parametrize("edges", [0, 300])
def test_aggregate_is_a_dense_product(agree, pattern, heads, channels, edges):
    adjacency = pattern(23, 17, edges)
    agree(
        lambda w, v: aggregate(w, v, adjacency),
        torch.randn(edges, heads),
        torch.randn(23, heads, channels),
        definition=lambda w, v: torch.einsum("tsh,shc->thc", dense(w, adjacency), v),
    )


@pytest.mark.parametrize(("heads", "channels"), SHAPES)
def test_edge_dot_samples_a_dense_product(agree, pattern, heads, channels):
    adjacency = pattern(23, 17, 300)
    agree(
        lambda a, b: edge_dot(a, b, adjacency),
        torch.randn(17, heads, channels),
        torch.randn(23, heads, channels),
        definition=lambda a, b: torch.einsum("thc,shc->tsh", a, b)[
            adjacency.target, adjacency.source
        ],
    )


def test_second_derivatives_with_one_tensor_in_two_places(each_backend, pattern):
    adjacency = pattern(5, 5, 12)
    y = torch.randn(5, 2, 3, dtype=torch.float64, requires_grad=True)

    def attend(y):
        return aggregate(edge_dot(y, y, adjacency), y, adjacency)

    assert torch.autograd.gradcheck(attend, y, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(attend, y)


def test_nan_reaches_only_the_targets_of_its_node(each_backend):
    adjacency = Adjacency.from_edges(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), 3, 4)
    values = torch.ones(3, 1, 5)
    values[1] = torch.nan
    out = aggregate(torch.ones(3, 1), values, adjacency)
    assert out.isnan().all(2)[:, 0].tolist() == [False, False, True, False]


def test_edges_are_sorted_stably_both_ways(each_backend):
    source, target = torch.randint(9, (200,)), torch.randint(7, (200,))
    adjacency = Adjacency.from_edges(source, target, 11, 8)
    order = sorted(range(200), key=lambda edge: target[edge])
    assert adjacency.order.tolist() == order
    assert adjacency.source.tolist() == source[order].tolist()
    assert adjacency.column_slots.tolist() == sorted(range(200), key=lambda s: source[order[s]])
    assert adjacency.row_starts.diff().tolist() == target.bincount(minlength=8).tolist()
    assert adjacency.column_starts.diff().tolist() == source.bincount(minlength=11).tolist()


@pytest.mark.parametrize("bad", [-1, 3, 2**32])
def test_bad_indices_never_reach_a_kernel(each_backend, bad):
    with pytest.raises(ValueError, match=rf"Edge 1 \({bad} -> 2\) is out of range"):
        Adjacency.from_edges(torch.tensor([0, bad]), torch.tensor([1, 2]), 3, 3)


def test_bad_shapes_never_reach_a_kernel(pattern):
    adjacency = pattern(5, 5, 12)
    with pytest.raises(ValueError, match=r"values has shape \(4, 1, 2\)"):
        aggregate(torch.ones(12, 1), torch.ones(4, 1, 2), adjacency)
    with pytest.raises(ValueError, match=r"weights has shape \(11, 1\)"):
        aggregate(torch.ones(11, 1), torch.ones(5, 1, 2), adjacency)
