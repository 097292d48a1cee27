"""Pooling, heads and the energy."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from silva_operators import build_mlp_head, pool_entities, quadratic_interaction_energy

REDUCTIONS = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}


@pytest.mark.parametrize(("mode", "reduce"), REDUCTIONS.items())
def test_pooling_gives_one_row_per_graph_in_order(mode, reduce):
    z = (torch.randn(5, 3, dtype=torch.float64) - 5).requires_grad_()
    batch, empty = torch.tensor([2, 0, 2, 0, 2]), z.new_zeros(3)
    expected = torch.stack([reduce(z[[1, 3]], 0), empty, reduce(z[[0, 2, 4]], 0), empty])
    assert_close(pool_entities(z, batch, mode, num_graphs=4), expected)
    assert_close(pool_entities(z, batch, mode), expected[:3])
    assert_close(pool_entities(z, mode=mode), reduce(z, 0)[None])
    assert_close(pool_entities(z[:0], mode=mode), empty[None])
    assert torch.autograd.gradcheck(lambda z: pool_entities(z, batch, mode, 4), z)


@pytest.mark.parametrize("mode", REDUCTIONS)
def test_pooling_keeps_a_nan_in_its_graph(mode):
    pooled = pool_entities(torch.tensor([[1.0], [torch.nan], [2.0]]), torch.tensor([0, 0, 1]), mode)
    assert pooled.isnan().flatten().tolist() == [True, False]


def test_head_blocks():
    head = build_mlp_head(3, 2, (5, 4), dropout=0.2)
    assert [type(part) for part in head] == [nn.Linear, nn.ReLU, nn.Dropout] * 2 + [nn.Linear]
    x = torch.randn(6, 3)
    assert_close(head.eval()(x), head[6](head[3](head[0](x).relu()).relu()))
    assert head[:2](x).shape == (6, 5)


def test_without_a_hidden_block_dropout_acts_on_the_input():
    head, x = build_mlp_head(50, 50, dropout=0.5), torch.ones(4, 50)
    head.load_state_dict({"0.weight": torch.eye(50), "0.bias": torch.zeros(50)})
    assert head(x).unique().tolist() == [0, 2]
    assert_close(head.eval()(x), x)


def test_energy():
    z, interaction = torch.tensor([[1.0, 2], [3, 0]]), torch.tensor([[1.0, 1], [-1, 5]])
    assert quadratic_interaction_energy(z, interaction, "none").tolist() == [2, 12]
    assert quadratic_interaction_energy(z, interaction, "sum") == 14
    assert quadratic_interaction_energy(z, interaction) == 7


Z = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pool_entities(Z, mode="avg"), "mode='avg'.*'mean', 'sum', 'max'"),
        (lambda: pool_entities(Z[0]), r"not \(3,\)"),
        (lambda: pool_entities(Z.long()), "int64.*float"),
        (lambda: pool_entities(Z, torch.tensor([0, 2]), num_graphs=2), "id 2.*num_graphs"),
        (lambda: build_mlp_head(3, 0), "out_dim=0"),
        (lambda: build_mlp_head(3, 2, 16), r"list: \[16\]"),
        (lambda: build_mlp_head(3, 2, dropout=1), r"dropout=1 .*\[0, 1\)"),
        (lambda: build_mlp_head(3, 2, dropout=None), "dropout=None"),
        (lambda: quadratic_interaction_energy(Z, Z[:1]), r"\(2, 3\).*\(1, 3\)"),
        (lambda: quadratic_interaction_energy(Z, Z, "max"), "reduction='max'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
