"""A field that runs as one compiled whole, against the same layer on the PyTorch twins."""

import dataclasses
import weakref

import pytest
import torch
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from silva_operators import MeanFieldGlobal, SILVALayer, Structure
from silva_operators.kernels.library import backend, use_backend
from silva_operators.toolkit import StepDropout
from silva_solvers import SolverConfig, record_solves

compiled = pytest.mark.skipif(backend() == "pytorch", reason="needs the compiled kernels")
BONDS = {"edge_dim": 3, "concat": False, "edge_messages": True}
FIELDS = {
    "gated": {"local": "gat", "global_term": "simple", "output_activation": torch.relu},
    "bonds": {"local": "gat", "local_kwargs": BONDS, "global_term": "mean", "activation": None},
    "channels": {"local": "channel_knn", "global_term": "channel_attention"},
    "bare sum": {
        "local": None,
        "self_term": "linear",
        "output_activation": None,
        "normalize": False,
    },
    "top-k": {"local": None, "global_term": "topk", "global_kwargs": {"k": 3}},
    "two means": {"local": None, "global_term": ["mean", "simple"]},
    "no terms": {"local": None, "global_term": None},
}


def build(name, width=12, steps=3, alpha=0.3, **options):
    config = SolverConfig(max_iter=steps, alpha=alpha)
    options = {"global_term": "mean", "init": "paper"} | FIELDS[name] | options
    return SILVALayer(5, width, config=config, **options).double()


def graphs(nodes=23, count=4):
    """Shuffled rows, a last graph that is empty, and some nodes without edges."""
    batch = torch.randint(count - 1, (nodes,))
    pairs = torch.randint(max(nodes - 2, 1), (2, 8 * nodes))
    edges = pairs[:, batch[pairs[0]] == batch[pairs[1]]]
    return {"edge_index": edges, "batch": batch, "num_graphs": count}


def as_function(layer, structure):
    """The layer as a function of x, z0, the edge features and every weight, and those inputs."""
    weights = dict(layer.named_parameters())

    def run(x, z0, edge_attr, *values):
        x = x + 0 * (z0.sum() + edge_attr.sum())  # some fields ignore them
        inputs = structure | {"z0": z0, "edge_attr": edge_attr}
        return functional_call(layer, dict(zip(weights, values, strict=True)), (x,), inputs)

    nodes, edges = len(structure["batch"]), structure["edge_index"].shape[1]
    data = [torch.randn(shape) for shape in ((nodes, 5), (nodes, layer.hidden_dim), (edges, 3))]
    return run, [part.detach().double().requires_grad_() for part in (*data, *weights.values())]


def is_fused(out):
    return out.grad_fn.name() == "_UnrolledStepsBackward"


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize(("width", "steps", "alpha"), [(4, 1, 1), (20, 3, 0.3), (64, 2, 1)])
def test_fused_steps_equal_the_twins(agree, name, width, steps, alpha):
    run, inputs = as_function(build(name, width, steps, alpha), graphs())
    assert is_fused(run(*inputs)) == (backend() != "pytorch")
    agree(run, *inputs, float32_tol=1e-3)


@pytest.mark.parametrize("nodes", [0, 1, 1500])
@pytest.mark.parametrize("batched", [False, True])
def test_from_no_rows_to_enough_for_two_threads(agree, nodes, batched):
    structure = graphs(nodes)
    run, inputs = as_function(build("gated", 20, output_activation=torch.tanh), structure)
    if not batched:
        del structure["batch"], structure["num_graphs"]
    agree(run, *inputs)


@pytest.mark.parametrize("name", ["gated", "bonds", "channels", "top-k"])
def test_second_derivatives(name):
    run, inputs = as_function(build(name, 8, steps=2), graphs(7))
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["gated", "bonds"])
def test_a_start_from_zero(agree, name):
    run, (x, z0, *rest) = as_function(build(name), graphs(7))

    def from_zero(x, *rest):
        return run(x, torch.zeros_like(z0, dtype=x.dtype), *rest)

    agree(from_zero, x, *rest)
    agree(run, x, 0 * z0, *rest)
    assert torch.autograd.gradgradcheck(from_zero, (x, *rest), fast_mode=True)


@compiled
def test_dropout_draws_the_masks_that_single_steps_would():
    layer = build("bonds", dropout=StepDropout(0.4))
    run, inputs = as_function(layer, graphs())

    def results(create_graph=False):
        torch.manual_seed(1)
        out = run(*inputs)
        grads = torch.autograd.grad(out.sin().sum(), inputs, create_graph=create_graph)
        return is_fused(out), (out, *grads)

    (fused, found), (_, replayed) = results(), results(create_graph=True)
    layer.dropout.register_forward_hook(lambda *_: None)
    still_fused, expected = results()
    assert (fused, still_fused) == (True, False)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(replayed, expected)


@pytest.mark.parametrize("name", ["gated", "channels"])
def test_recorded_checkpointed_and_repeated_passes_agree(name):
    run, inputs = as_function(build(name), graphs())
    loss = run(*inputs).sin().sum()
    expected = torch.autograd.grad(loss, inputs, retain_graph=True)
    with record_solves():
        recorded = run(*inputs)
    checkpointed = checkpoint(run, *inputs, use_reentrant=False)
    for other in (loss, recorded.sin().sum(), checkpointed.sin().sum()):
        torch.testing.assert_close(torch.autograd.grad(other, inputs), expected)


def test_each_gradient_can_be_asked_for_alone():
    run, inputs = as_function(build("bonds"), graphs())
    with use_backend("pytorch"):
        expected = torch.autograd.grad(run(*inputs).sin().sum(), inputs)
    for leaf, wanted in zip(inputs, expected, strict=True):
        torch.testing.assert_close(torch.autograd.grad(run(*inputs).sin().sum(), leaf)[0], wanted)


def test_a_weight_used_in_two_places_gets_both_gradients():
    layer, structure, x = build("two means"), graphs(), torch.randn(23, 5).double()
    layer.norm.bias = layer.global_term[0].proj.bias = layer.norm.weight

    def gradient():
        return torch.autograd.grad(layer(x, **structure).sin().sum(), layer.norm.weight)

    with use_backend("pytorch"):
        expected = gradient()
    torch.testing.assert_close(gradient(), expected)


def test_a_nan_stays_in_its_graph(each_backend):
    structure, x = graphs(), torch.randn(23, 5).double()
    x[3] = torch.nan
    out = build("gated")(x.requires_grad_(), **structure)
    (grad,) = torch.autograd.grad(out.square().sum(), x)
    spoilt = structure["batch"] == structure["batch"][3]
    assert torch.equal(out.isnan().any(1), spoilt)
    assert grad[~spoilt].isfinite().all()


def test_a_step_that_a_subclass_wraps_is_the_one_that_runs():
    class Silent(MeanFieldGlobal):
        def bind(self, context):
            bound = super().bind(context)
            return dataclasses.replace(bound, step=lambda y: 0 * bound.step(y))

    plain, x = build("no terms"), torch.randn(6, 5).double()
    expected = plain(x)
    plain.global_term = Silent(12).double()
    torch.testing.assert_close(plain(x), expected)


def test_a_term_of_the_wrong_width_is_refused(each_backend):
    layer = build("bare sum")
    layer.self_term.proj = torch.nn.Linear(12, 1).double()
    with pytest.raises(ValueError, match=r"branch gave shape \(6, 1\)"):
        layer(torch.randn(6, 5).double())


def test_a_weight_changed_before_backward_is_refused():
    layer = build("gated")
    out = layer(torch.randn(23, 5).double(), **graphs())
    with torch.no_grad():
        layer.norm.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@compiled
def test_it_saves_two_states_a_step_and_frees_them():
    def saved(steps):
        tensors, x = [], torch.randn(200, 5).double()
        field = build("gated", 16, steps).bind(x, Structure(x, torch.randint(200, (2, 3000))))
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: tensors.append((t.numel(), weakref.ref(t))) or t, lambda t: t
        ):
            out = field.equilibrium()
        out.sum().backward()
        assert all(alive() is None for size, alive in tensors if size > 5 * out.numel())
        return sum(size for size, _ in tensors) / out.numel()

    assert (saved(20) - saved(10)) / 10 < 2.05


def test_a_million_rows_are_averaged_to_full_precision(each_backend):
    x = torch.full((1_000_000, 1), 0.1)
    layer = SILVALayer(
        1,
        1,
        local=None,
        global_term="mean",
        activation=None,
        output_activation=None,
        normalize=False,
    )
    with torch.no_grad():
        torch.testing.assert_close(layer.f(x, x)[0], layer.f(x[:1], x[:1])[0], rtol=0, atol=1e-6)
