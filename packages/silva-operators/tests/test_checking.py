"""check_operator passes sound operators and names the fault of each unsound one."""

import pytest
import torch
from torch import nn

import silva_operators as ops
from silva_operators import check_operator
from silva_solvers import SILVAVariationalDropout


class Mine(nn.Module):
    def __init__(self, compute, bound=None, **attributes):
        super().__init__()
        self.compute, self.proj, self.bound = compute, nn.Linear(8, 8), bound or {}
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, z, edge_index=None, batch=None):
        return self.compute(self, z, edge_index, batch)

    def lipschitz_bound(self, norm):
        return (
            self.bound[norm] * ops.spectral_bound(self.proj.weight) if norm in self.bound else None
        )


def total(self, z, edges, batch):
    return torch.zeros_like(z).index_add(0, edges[1], self.proj(z)[edges[0]])


def degree(z, edges):
    return torch.bincount(edges[1], minlength=len(z))[:, None]


def mean(self, z, edges, batch):
    return total(self, z, edges, batch) / degree(z, edges).clamp(min=1)


def rowwise(function, **options):
    return Mine(lambda self, z, *_: function(self, z), **options)


def counting(self, z):
    self.calls += 1
    return self.proj(z) * self.calls


def caching(self, z, edges, batch):
    self.edges = edges if self.edges is None else self.edges
    return mean(self, z, self.edges, batch)


class Understated(ops.GraphLocal):
    def bind(self, context):
        bound = super().bind(context)
        return bound if bound.gain is None else ops.Bound(bound.step, 0.9 * bound.gain)


class Pooled(ops.GlobalTerm):
    def bind(self, context):
        return ops.Bound(context.structure.reducer(context.like, mean=True))


SOUND = {
    "mean": lambda: Mine(mean, {"max": 1}),
    "maximum per graph": lambda: Mine(
        lambda self, z, _, batch: self.proj(ops.pool_entities(z, batch, "max"))[batch]
    ),
    "declared mixing": lambda: rowwise(lambda s, z: s.proj(z.mean(0)), keeps_graphs_apart=False),
    "variational dropout": lambda: rowwise(
        lambda s, z: s.drop(s.proj(z)), bound={"max": 2, "l2": 2}, drop=SILVAVariationalDropout(0.5)
    ),
    "dropout in eval mode": lambda: nn.Sequential(nn.Linear(8, 8), nn.Dropout()).eval(),
    "lazy": lambda: nn.LazyLinear(8),
    "frozen": lambda: nn.Linear(8, 8).requires_grad_(False),
}
UNSOUND = {
    r"shape \(24, 4\)": lambda: nn.Linear(8, 4),
    "per_graph=True": lambda: Pooled(8),
    "overwrites its signal": lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 8)),
    "overwrites edge_index": lambda: Mine(lambda s, z, edges, _: mean(s, z, edges.zero_(), _)),
    "not deterministic.*Variational": lambda: nn.Sequential(nn.Linear(8, 8), nn.Dropout()),
    "not deterministic.*no state": lambda: rowwise(counting, calls=0),
    "non-finite output on graphs with isolated": lambda: Mine(
        lambda s, z, edges, _: total(s, z, edges, _) / degree(z, edges)
    ),
    "non-finite gradient at the zero state": lambda: rowwise(
        lambda s, z: s.proj(z.square().sqrt())
    ),
    "leaks between graphs.*keeps_graphs_apart": lambda: rowwise(lambda s, z: s.proj(z.amax(0))),
    "leaks between graphs: graph 0": lambda: rowwise(
        lambda s, z: s.proj(z) / len(z), keeps_graphs_apart=True
    ),
    "leaks.*BatchNorm": lambda: nn.BatchNorm1d(8),
    "wrong gradient for its signal": lambda: rowwise(lambda s, z: s.proj(z) * z.detach()),
    "wrong gradient for the parameter 'proj.weight'": lambda: rowwise(
        lambda s, z: z @ s.proj.weight.detach() + s.proj.bias
    ),
    "never uses the parameter 'proj.bias'": lambda: rowwise(lambda s, z: z @ s.proj.weight),
    "bound of .* in the 'l2' norm.*star": lambda: Mine(mean, {"max": 1, "l2": 1}),
    "bound of .* in the 'max' norm.*star": lambda: Mine(total, {"max": 20}),
    "Mine states a Lipschitz bound": lambda: rowwise(lambda s, z: s.proj(z), bound={"l2": 0.95}),
    "Understated states a Lipschitz bound": lambda: Understated(8),
}


@pytest.mark.parametrize("make", SOUND.values(), ids=SOUND)
def test_sound_modules_pass(make):
    assert check_operator(make(), 8) is None


@pytest.mark.parametrize(
    "op",
    [
        ops.SelfInteraction(8),
        ops.GraphLocal(8, aggregation="symmetric", add_self_loops=True),
        ops.GraphAttentionLocal(8),
        ops.GraphAttentionLocal(8, edge_dim=3, concat=False, edge_messages=True),
        ops.TopKLocal(8),
        ops.DynamicChannelLocal(8),
        ops.MeanFieldGlobal(8),
        ops.GatedMeanFieldGlobal(8),
        ops.TopKGlobalAttention(8, k=3),
        ops.ChannelSelfAttentionGlobal(8),
        ops.MultiHeadChannelAttentionGlobal(8),
        ops.StaticChannelGlobal(8),
        ops.SANLocal(8),
    ],
    ids=lambda op: type(op).__name__,
)
def test_built_in_operators_pass(op):
    assert check_operator(op) is None


@pytest.mark.parametrize(("message", "make"), UNSOUND.items(), ids=UNSOUND)
def test_each_fault_is_named(message, make):
    with pytest.raises(ValueError, match=message):
        check_operator(make(), 8)


def test_a_modules_own_error_says_what_it_was_given():
    with pytest.raises(RuntimeError, match=r"(?s)in float64.*z\.new_zeros"):
        check_operator(rowwise(lambda s, z: s.proj(z) @ torch.eye(8)), 8)
    with pytest.raises((IndexError, RuntimeError), match="called Mine"):
        check_operator(Mine(caching, edges=None), 8)


def test_widths_of_other_inputs():
    class Bonds(nn.Module):
        def forward(self, z, x, edge_index, edge_attr):
            return (z * x.view(-1, 5)[:, :1]).index_add(0, edge_index[1], edge_attr.repeat(1, 4))

    assert check_operator(Bonds(), 8, edge_dim=2, in_dim=5) is None
    with pytest.raises(ValueError, match=r"edge_dim=\.\.\."):
        check_operator(Bonds(), 8)
    with pytest.raises(ValueError, match=r"dim=\.\.\."):
        check_operator(Bonds())
    with pytest.raises(TypeError, match="build the operator first"):
        check_operator(Bonds, 8)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_module_and_the_generator_are_untouched(mode):
    op = SOUND["variational dropout"]()
    weight, generator = op.proj.weight.clone(), torch.get_rng_state()
    with mode():
        check_operator(op, 8)
    assert torch.equal(op.proj.weight, weight)
    assert torch.equal(torch.get_rng_state(), generator)
    assert (op.proj.weight.dtype, op.proj.weight.grad, op.drop.training) == (
        weight.dtype,
        None,
        True,
    )
