"""Set-up happens once per solve, yet hooks, overrides and assignments all take effect."""

import inspect
from collections import Counter
from types import MethodType
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from silva_operators import Bound, GraphLocal, LocalTerm, SILVALayer, SILVAStack, Structure
from silva_operators import structure as structure_module
from silva_operators.kernels.adjacency import Adjacency
from silva_solvers import SolverConfig

EDGES = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]])
BATCH = torch.tensor([0, 0, 0, 1, 1])
X = torch.linspace(-2, 2, 15).reshape(5, 3).sin()
SHORT = SolverConfig(alpha=0.5, max_iter=3)


def built(kind=SILVALayer, in_dim=3, **options):
    torch.manual_seed(0)
    return kind(in_dim, 8, **{"config": SHORT, "init": "paper"} | options)


def in_stack(layer, return_results=False):
    structure = Structure(X, EDGES, batch=BATCH, num_graphs=3)
    solved = SILVAStack([layer])(X, structure, return_results=return_results)
    return solved.results[0] if return_results else solved.states[0]


def alone(layer):
    return layer(X, EDGES, batch=BATCH)


def without(branch, **options):
    layer = built(**options)
    setattr(layer, branch, None)
    return alone(layer)


each_route = pytest.mark.parametrize("run", [alone, in_stack])


@each_route
@pytest.mark.parametrize("branch", ["local", "global_term", "self_term"])
def test_a_hook_on_a_branch_takes_effect_until_removed(run, branch):
    layer = built(self_term="linear")
    before, calls = run(layer), []
    handle = getattr(layer, branch).register_forward_hook(
        lambda module, inputs, out: calls.append(out) or 0 * out
    )
    assert_close(run(layer), without(branch, self_term="linear"))
    assert len(calls) == 3
    handle.remove()
    assert_close(run(layer), before)


@pytest.mark.parametrize("register", ["forward", "forward_pre", "full_backward"])
def test_watching_every_module_changes_nothing(register):
    layer = built(local="gat", global_term="gated_mean", config=SHORT.replace(solver="anderson"))
    x, seen = X.clone().requires_grad_(), set()
    structure = Structure(x, EDGES, batch=BATCH)
    expected = SILVAStack([layer])(x, structure).states[0]
    watched = [layer, layer.local, layer.global_term, layer.norm, layer.stimulus]
    for module in watched:
        getattr(module, f"register_{register}_hook")(lambda module, *_: seen.add(module))
    found = SILVAStack([layer])(x, structure, None).states[0]
    assert_close(*(torch.autograd.grad(z.sin().sum(), x) for z in (found, expected)))
    assert_close(found, expected)
    assert seen == set(watched)


def test_a_global_hook_sees_every_branch():
    layer, seen = built(), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        found = in_stack(layer)
    assert [seen.count(module) for module in (layer, layer.local, layer.global_term)] == [1, 3, 3]
    assert_close(found, alone(layer))


@pytest.mark.parametrize(
    "options",
    [{"contraction": 0.9}, {"config": SolverConfig(backward_mode="implicit"), "init": "stable"}],
)
def test_a_profiler_leaves_anchors_and_frozen_neighbourhoods_alone(options):
    layer = built(local="topk", global_term="gated_mean", self_term=nn.Linear(8, 8), **options)
    with FlopCounterMode(display=False) as counter:
        found = in_stack(layer)
    assert counter.get_total_flops() > 0
    assert_close(found, alone(layer))


@pytest.mark.parametrize("part", ["local", "norm"])
def test_a_hook_that_could_break_a_contraction_is_refused(part):
    layer = built(contraction=0.9)
    getattr(layer, part).register_forward_hook(lambda module, args, out: 9 * out)
    for use in (layer.lipschitz_bound, lambda: alone(layer)):
        with pytest.raises(ValueError, match=r"contractive field with a hook.*record_fields"):
            use()


def test_the_stimulus_may_be_assigned_under_either_name():
    layer = built()
    layer.input_injection = encoder = nn.Linear(3, 8)
    assert layer.stimulus is layer.input_injection is encoder
    layer.stimulus = nn.Linear(3, 4)
    with pytest.raises(ValueError, match=r"stimulus has shape \(5, 4\).*width 8"):
        alone(layer)


def test_a_hooked_layer_still_counts_empty_graphs():
    layer = built()
    layer.register_forward_pre_hook(lambda *_: None)
    assert len(in_stack(layer, return_results=True).system_status) == 3


@each_route
def test_an_assigned_branch_takes_effect(run):
    layer, other = built(local=None), built(local=None)
    layer.local = GraphLocal(8)
    expected = built(local=layer.local)
    expected.load_state_dict(other.state_dict(), strict=False)
    assert_close(run(layer), alone(expected))
    assert not torch.allclose(run(layer), alone(other))


def test_a_renamed_part_cannot_be_assigned_under_its_old_name():
    class Renamed(SILVALayer):
        attribute_names = {"local": "bonds"}  # noqa: RUF012

    with pytest.raises(AttributeError, match="Renamed has no local; assign bonds"):
        built(Renamed).local = GraphLocal(8)


@each_route
def test_an_operators_overridden_forward_takes_effect(run):
    class Silent(GraphLocal):
        def forward(self, z, edge_index=None):
            return 0 * super().forward(z, edge_index)

    subclassed, patched = built(), built()
    subclassed.local = Silent(8)
    patched.local.forward = lambda z: 0 * z
    assert_close([run(subclassed), run(patched)], [without("local")] * 2)


def halved(self, z, x, edge_index=None, batch=None):
    return 0.5 * SILVALayer.f(self, z, x, edge_index, batch=batch)


@each_route
@pytest.mark.parametrize("how", ["subclass", "instance"])
def test_an_overridden_f_is_what_is_solved(run, how):
    kind = type("Halved", (SILVALayer,), {"f": halved} if how == "subclass" else {})
    layer = built(kind, config=SolverConfig(backward_mode="implicit"), init="stable")
    if how == "instance":
        layer.f = MethodType(halved, layer)
    z = run(layer)
    assert_close(z, halved(layer, z, X, EDGES, BATCH))
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(X.bfloat16(), EDGES, batch=BATCH), z, rtol=0, atol=0.01)


def test_an_overridden_f_cannot_claim_a_contraction():
    with pytest.raises(ValueError, match="Halved overrides f"):
        built(type("Halved", (SILVALayer,), {"f": halved}), contraction=0.9)


def test_a_stack_calls_an_overridden_forward():
    class Doubled(SILVALayer):
        def forward(self, x, edge_index=None, batch=None):
            return 2 * super().forward(x, edge_index, batch=batch)

    assert_close(in_stack(built(Doubled)), 2 * alone(built()))


def test_a_stack_calls_a_wrapped_layer():
    class Wrapper(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.inputs_from = layer, layer.inputs_from

        def forward(self, *args, **kwargs):
            return -self.layer(*args, **kwargs)

    assert_close(in_stack(Wrapper(built())), -alone(built()))
    with pytest.raises(TypeError, match="holds SILVALayers, not Linear"):
        in_stack(nn.Linear(3, 8))


def test_a_replaced_projection_must_be_affine():
    layer, merged = built(), built()
    first, second = nn.Linear(8, 2), nn.Linear(2, 8, bias=False)
    layer.global_term.proj = nn.Sequential(first, second)
    merged.global_term.proj.weight.data = second.weight @ first.weight
    merged.global_term.proj.bias.data = second(first.bias)
    assert_close(alone(layer), alone(merged))
    alone(layer).sin().sum().backward()
    assert first.weight.grad.any()
    layer.global_term.proj.insert(1, nn.Tanh())
    with pytest.raises(ValueError, match=r"Sequential is not affine.*Hook the operator"):
        alone(layer)


def test_a_parametrised_weight_is_computed_once_per_solve():
    layer, calls = built(), []
    scale = nn.Identity()
    nn.utils.parametrize.register_parametrization(layer.local.proj, "weight", scale)
    scale.register_forward_hook(lambda *_: calls.append(1))
    alone(layer)
    assert len(calls) == 1


def test_a_users_operator_binds_once():
    class Counting(LocalTerm):
        calls = Counter()  # noqa: RUF012

        def bind(self, context):
            self.calls["bind"] += 1
            return Bound(lambda y: self.calls.update(["step"]) or y)

    alone(built(local=Counting))
    assert Counting.calls == {"bind": 1, "step": 3}


def test_signatures_are_not_read_inside_the_loop(monkeypatch):
    layer, calls, signature = built(self_term=nn.Linear(8, 8)), [], inspect.signature
    monkeypatch.setattr(inspect, "signature", lambda f: calls.append(f) or signature(f))
    alone(layer)
    assert len(calls) == 1


class Tracer(TorchDispatchMode):
    """Counts the operations whose operands do not derive from `state`."""

    def __init__(self, state):
        super().__init__()
        self.tensors, self.independent = [state], Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        known = {tensor.untyped_storage().data_ptr() for tensor in self.tensors}
        operands = [a for a in torch.utils._pytree.tree_leaves(args) if torch.is_tensor(a)]
        results = [a for a in torch.utils._pytree.tree_leaves(out) if torch.is_tensor(a)]
        # A kernel fills its empty output unseen.
        if "empty" in str(func) or any(a.untyped_storage().data_ptr() in known for a in operands):
            self.tensors += results
        elif not func.is_view:
            self.independent[str(func)] += 1
        return out


@pytest.mark.parametrize(
    "options",
    [
        {"self_term": "linear"},
        {"local": "gat", "global_term": "gated_mean", "local_depth": 2},
        {"local": "gat", "local_kwargs": {"edge_dim": 2, "concat": False, "edge_messages": True}},
        {"local": "channel_knn", "global_term": "multi_head_channel_attention"},
        {"local": ["gat", "topk"], "global_term": ["topk", "simple"], "contraction": 0.9},
    ],
)
@torch.no_grad()
def test_a_step_computes_nothing_that_is_independent_of_the_state(options):
    field = built(**options).bind(X, Structure(X, EDGES, torch.ones(4, 2), BATCH))
    z = torch.randn(5, 8)
    with Tracer(z) as tracer:
        field.step(z)
    assert len(tracer.tensors) > 3
    assert tracer.independent == {}


def test_layers_share_one_structure(monkeypatch):
    spies = {}
    for owner, name in ((Adjacency, "from_edges"), (structure_module, "check_endpoints")):
        spies[name] = Mock(wraps=getattr(owner, name))
        monkeypatch.setattr(owner, name, spies[name])
    stack = SILVAStack([built(local="gat"), built(in_dim=8), built(in_dim=8, local="gat")])
    stack(X, Structure(X, EDGES, batch=BATCH)).states[-1].sum().backward()
    # One sort of the edges, and one of the graphs' members.
    assert (spies["check_endpoints"].call_count, spies["from_edges"].call_count) == (1, 2)


def test_modules_keep_nothing_from_a_solve():
    layer = built(local="gat", global_term="topk")
    before = [dict(vars(module)) for module in layer.modules()]
    alone(layer).sum().backward()
    assert [vars(module) for module in layer.modules()] == before
    assert not list(layer.buffers())
