"""A user's plain module as a branch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from silva_operators import Bound, LocalTerm, SILVALayer, Structure, spectral_bound
from silva_solvers import SolverConfig

EDGES = torch.tensor([[0, 1, 3], [1, 2, 4]])
BATCH = torch.tensor([0, 0, 0, 1, 1])
X, BONDS = torch.linspace(-2, 2, 15).reshape(5, 3).sin(), torch.ones(3, 2)
IMPLICIT = SolverConfig(backward_mode="implicit")


def module(forward, **attributes):
    return type("Mine", (nn.Module,), {"forward": forward, **attributes})()


def spy(signature):
    """A module with that signature, and the list of what it has been called with."""
    calls = []
    forward = eval(f"lambda self, {signature}: calls.append(locals()) or z", {"calls": calls})
    return module(forward), calls


def passed(call):
    return {name for name, value in call.items() if value is not None} - {"self", "z"}


@pytest.mark.parametrize("role", ["local", "global_term", "self_term"])
@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("z", ""),
        ("z, edge_index=None, batch=None", "edge_index batch"),
        ("z, batch=None", "batch"),
        ("z, x, edge_attr", "x edge_attr"),
        ("z, /, *, batch, edge_index", "batch edge_index"),
        ("z, edge_index, edge_weight=None, size=None, batch_size=None", "edge_index"),
        ("z, edge_index, neg_edge_index=None", "edge_index"),
        ("z, batch_first=None, edge_dim=None", ""),
    ],
)
def test_a_module_gets_what_it_names(role, signature, expected):
    term, calls = spy(signature)
    SILVALayer(3, 8, **{role: term})(X, EDGES, BONDS, BATCH)
    given = {"x": X, "edge_index": EDGES, "edge_attr": BONDS, "batch": BATCH}
    assert len(calls) == 20
    assert passed(calls[0]) == set(expected.split())
    assert all(torch.equal(calls[0][name], given[name]) for name in expected.split())


def test_x_and_the_structure_are_passed_only_by_name():
    (anything, loose), (named, exact) = spy("z, **rest"), spy("z, structure")
    SILVALayer(3, 8, anything, named)(X, EDGES, BONDS, BATCH)
    assert set(loose[0]["rest"]) == {"edge_index", "edge_attr", "batch"}
    assert isinstance(exact[0]["structure"], Structure)


def test_absent_structure_arrives_empty_and_other_defaults_stay():
    term, calls = spy("z, edge_index=None, batch=None, edge_attr='own', scale=2")
    SILVALayer(3, 8, term)(X)
    assert calls[0]["edge_index"].shape == (2, 0)
    assert calls[0]["batch"].tolist() == [0] * 5
    assert (calls[0]["edge_attr"], calls[0]["scale"]) == ("own", 2)


def test_autocast_does_not_reach_a_module():
    term, calls = spy("z, x, edge_attr")
    with torch.autocast("cpu", torch.bfloat16):
        SILVALayer(3, 8, term)(X.bfloat16(), EDGES, BONDS.bfloat16())
    assert {calls[0][name].dtype for name in ("z", "x", "edge_attr")} == {torch.float32}


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("z, batches=None", "'batches'.*Did you mean 'batch'"),
        ("z, Batch=None", "Did you mean 'batch'"),
        ("z, batch_idx=None", "Did you mean 'batch'"),
        ("z, edge_idx=None", "Did you mean 'edge_index'"),
        ("z, edge_indices=None", "Did you mean 'edge_index'"),
        ("z, edge_attrs=None", "Did you mean 'edge_attr'"),
        ("z, X=None", "Did you mean 'x'"),
        ("z, temperature", "requires 'temperature'.*give it a default"),
        ("z, batch_size", "requires 'batch_size'"),
        ("z, batch, /", "'batch' by keyword"),
        ("*, z", "first, positional"),
    ],
)
@pytest.mark.parametrize("give", [lambda m: m, lambda m: ["graph", m], lambda m: lambda _: m])
def test_a_wrong_signature_fails_at_construction(signature, message, give):
    with pytest.raises(TypeError, match=f"Mine.forward.*{message}"):
        SILVALayer(3, 8, local=give(spy(signature)[0]))


def test_a_module_needs_a_forward():
    with pytest.raises(TypeError, match="ModuleDict has no forward"):
        SILVALayer(3, 8, local=nn.ModuleDict())


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (lambda self, z: (z, z), TypeError, "returned tuple"),
        (lambda self, z: z[:, :1], ValueError, r"\(5, 1\).*\(5, 8\)"),
        (lambda self, z: z[:2], ValueError, r"\(2, 8\).*\(5, 8\)"),
        (lambda self, z: z.double(), TypeError, "float64.*float32"),
        (lambda self, z, edge_attr: z, ValueError, "requires edge_attr"),
    ],
)
def test_a_wrong_call_names_the_module(forward, error, message):
    with pytest.raises(error, match=f"Mine.*{message}"):
        SILVALayer(3, 8, local=module(forward))(X, EDGES, batch=BATCH)


def maximum_of_all_rows(self, z):
    return 0.5 * z.amax(0)


def test_a_module_that_may_mix_graphs_couples_the_batch():
    layer = SILVALayer(3, 8, global_term=module(maximum_of_all_rows), config=IMPLICIT).double()
    result = layer(X.double(), EDGES, batch=BATCH, return_result=True)
    assert len(result.system_status) == 1
    assert_close(layer.f(result.z, X.double(), EDGES, batch=BATCH), result.z, rtol=0, atol=1e-6)
    layer.config = IMPLICIT.replace(tol=1e-12, backward_tol=1e-12)
    solve = lambda x: layer(x, EDGES, batch=BATCH)  # noqa: E731
    assert torch.autograd.gradcheck(solve, X.double().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    ("options", "systems"),
    [
        ({"local": module(lambda self, z: z)}, 1),
        ({"local": module(lambda self, z: z, keeps_graphs_apart=True)}, 2),
        ({"local": module(lambda self, z: z, keeps_graphs_apart=False)}, 1),
        ({"self_term": nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))}, 2),
        ({"self_term": nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))}, 1),
        ({"activation": nn.SiLU()}, 2),
        ({"output_activation": nn.Softmax(dim=0)}, 1),
    ],
)
def test_graphs_are_separate_systems_only_if_every_part_keeps_them_apart(options, systems):
    result = SILVALayer(3, 8, **options)(X, EDGES, batch=BATCH, return_result=True)
    assert len(result.system_status) == systems


def test_a_declaration_must_be_a_bool():
    term = module(lambda self, z: z, keeps_graphs_apart=lambda self: False)
    with pytest.raises(TypeError, match=r"Mine\.keeps_graphs_apart is a method"):
        SILVALayer(3, 8, term)(X)


class Scaled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(50 * torch.randn(width, width))

    def forward(self, z):
        return z @ self.weight.T

    def lipschitz_bound(self, norm):
        return spectral_bound(self.weight)


def test_a_stated_bound_is_kept():
    options = {"activation": None, "output_activation": None, "contraction": 0.9}
    layer = SILVALayer(3, 8, None, None, Scaled, contraction_norm="l2", **options)
    jacobian = torch.autograd.functional.jacobian(lambda z: layer.f(z, X[:1]), torch.zeros(1, 8))
    assert 0.89 < torch.linalg.matrix_norm(jacobian[0, :, 0], 2) <= layer.lipschitz_bound() + 1e-6


def test_a_module_without_a_usable_bound_is_refused_by_name():
    def contractive(**attributes):
        return SILVALayer(3, 8, module(lambda self, z: z, **attributes), contraction=0.9)

    with pytest.raises(ValueError, match=r"Mine cannot be part.*lipschitz_bound\(norm\)"):
        contractive()
    for wrong in (1.0, lambda self: 1.0):
        with pytest.raises(TypeError, match=r"Mine.lipschitz_bound must be a method"):
            contractive(lipschitz_bound=wrong)
    with pytest.raises(ValueError, match=r"Mine cannot be part.*norm='max'"):
        contractive(lipschitz_bound=lambda self, norm: None)(X)

    class Unbounded(LocalTerm):
        def bind(self, context):
            return Bound(torch.sin)

    with pytest.raises(ValueError, match=r"Unbounded cannot be part.*Bound\(step, gain\)"):
        SILVALayer(3, 8, Unbounded, contraction=0.9)(X)


def test_the_bound_is_not_reported_once_it_is_lost():
    layer = SILVALayer(3, 8, contraction=0.9)
    layer.local = module(lambda self, z: 100 * z)
    for use in (layer.lipschitz_bound, lambda: layer(X)):
        with pytest.raises(ValueError, match="Mine cannot be part"):
            use()
