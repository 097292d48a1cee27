"""Properties that hold for each built-in operator."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import silva_operators as so
from silva_operators.kernels.library import use_backend


def apply(operator, y, **graphs):
    return operator.run_once(y, so.Structure(y, **graphs))


def signal(rows=18):
    return torch.randn(rows, 8, dtype=torch.float64)


def test_first_and_second_derivatives(operator, graphs):
    def run(y, edge_attr):
        return apply(operator, y, **{**graphs, "edge_attr": edge_attr})

    inputs = (signal().requires_grad_(), graphs["edge_attr"].requires_grad_())
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


def test_a_graph_gives_the_same_alone_and_beside_poisoned_mates(each_backend, operator, graphs):
    y = signal()
    for graph in graphs["batch"].unique():
        rows = graphs["batch"] == graph
        own = rows[graphs["edge_index"][0]]
        edge_index = (rows.cumsum(0) - 1)[graphs["edge_index"][:, own]]
        alone = apply(operator, y[rows], edge_index=edge_index, edge_attr=graphs["edge_attr"][own])
        together = apply(operator, torch.where(rows[:, None], y, torch.nan), **graphs)
        torch.testing.assert_close(together[rows], alone, rtol=1e-12, atol=1e-12)


def test_no_nodes(each_backend, operator):
    y = signal(0).requires_grad_()
    out = apply(operator, y)
    assert out.shape == torch.autograd.grad(out.sum(), y)[0].shape == (0, 8)


def test_every_weight_gets_a_gradient(operator, graphs):
    apply(operator, signal().requires_grad_(), **graphs).sum().backward()
    assert all(weight.grad is not None for weight in operator.parameters())


def test_a_wrong_width_is_named(operator):
    with pytest.raises(ValueError, match=r"\(rows, 8\) but got \(3, 5\)"):
        operator(torch.randn(3, 5))


def test_a_wrapped_projection_takes_effect(operator, graphs):
    y = signal()
    before = apply(operator, y, **graphs)
    hooks = [part.register_forward_hook(lambda _, __, out: 2 * out) for part in operator.children()]
    hooked = apply(operator, y, **graphs)
    for hook, part in zip(hooks, operator.children(), strict=True):
        hook.remove()
        for weight in part.parameters():
            weight.detach().mul_(2)
    torch.testing.assert_close(hooked, apply(operator, y, **graphs))
    assert torch.equal(hooked, before) == (not hooks)


@pytest.mark.parametrize("norm", ["max", "l2"])
@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_stated_gain_bounds_the_dense_jacobian(operator, graphs, norm, scale):
    for weight in operator.parameters():
        weight.detach().normal_(std=scale)
    y = signal()
    structure = so.Structure(y, **graphs)
    bound = operator.bind(so.Context(structure, y, anchor=signal(), norm=norm))

    def step(y):
        return structure.to_rows(bound.step(y)) if bound.per_graph else bound.step(y)

    jacobian = torch.func.jacrev(step)(y).detach()
    other = signal()
    change = torch.einsum("icjd,jd->ic", jacobian, other - y)
    torch.testing.assert_close(step(other) - step(y), change)  # affine, so one Jacobian suffices
    for graph in graphs["batch"].unique():
        rows = graphs["batch"] == graph
        block = jacobian[rows][:, :, rows]
        if norm == "l2":
            gain = torch.linalg.matrix_norm(block.flatten(0, 1).flatten(1), 2)
        else:
            gain = worst_row_gain(block)
        assert gain <= bound.gain.expand(5)[graph] * (1 + 1e-12)


def worst_row_gain(block):
    """Alternating ascent on the longest output row, over inputs whose rows have length 1."""
    direction = torch.randn(4, *block.shape[:2], dtype=block.dtype)
    for _ in range(20):
        best = torch.nn.functional.normalize(
            torch.einsum("tic,icjd->tijd", direction, block), dim=3
        )
        direction = torch.einsum("icjd,tijd->tic", block, best)
    return direction.norm(dim=2).max()


class NoHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        # Indexing waits only for a mask.
        if function is not torch.ops.aten.index.Tensor or any(
            index is not None and index.dtype == torch.bool for index in args[1]
        ):
            assert not waits & set(function.tags), f"{function} would wait for the device"
        return function(*args, **(kwargs or {}))


def test_a_step_of_the_portable_path_reads_nothing_from_the_device(operator, graphs):
    y = signal().requires_grad_()
    with use_backend("pytorch"):
        bound = operator.bind(so.Context(so.Structure(y, **graphs), y))
        with NoHostReads():
            bound.step(y).sum().backward()
    assert y.grad.any()


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        if isinstance(out, torch.Tensor):
            self.size = max(self.size, out.numel())
        return out


@pytest.mark.parametrize(
    "build",
    [
        lambda: so.GraphLocal(64),
        lambda: so.GraphAttentionLocal(64),
        lambda: so.GraphAttentionLocal(64, edge_dim=2, concat=False, edge_messages=True),
    ],
)
def test_nothing_has_size_edges_times_width(each_backend, build):
    y, edge_index = torch.randn(50, 64, requires_grad=True), torch.randint(50, (2, 5000))
    with Largest() as largest:
        build()(y, edge_index, torch.randn(5000, 2)).sum().backward()
    assert 5000 <= largest.size <= 5000 * 8
