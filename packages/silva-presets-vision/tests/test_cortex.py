import pytest
import torch
from torch import nn

from silva_operators import GraphLocal, MeanFieldGlobal, StaticChannelGlobal
from silva_presets_vision import (
    SILVAConvVisionClassifier,
    SILVACortexLayer,
    SILVACortexNetwork,
    SILVAImageCortexClassifier,
)
from silva_solvers import SolverConfig


def test_terms_are_summed_and_the_state_network_is_chained():
    first, second, own, a, b, shared = (nn.Linear(4, 4) for _ in range(6))
    layer = SILVACortexLayer(
        3, 4, state_network=[first, second], self_terms=own, local_terms=[a, b], global_terms=shared
    )
    z, x = torch.randn(2, 4), torch.randn(2, 3)
    y = z.tanh()
    total = layer.input_encoder(x) + second(first(y)) + own(y) + a(y) + b(y) + shared(y)
    torch.testing.assert_close(layer.f(z, x), layer.norm(total.tanh()))


@pytest.mark.parametrize(
    ("term", "systems"),
    [(StaticChannelGlobal(4), 5), (nn.Linear(4, 4), 5), (MeanFieldGlobal(4), 1)],
)
def test_rows_are_solved_apart_only_when_no_term_links_them(term, systems):
    layer = SILVACortexLayer(3, 4, global_terms=term, config=SolverConfig(solver="anderson"))
    x = torch.randn(5, 3)
    assert len(layer(x, return_result=True).system_residuals) == systems
    assert torch.allclose(layer(x)[:1], layer(x[:1]), atol=1e-5) == (systems == 5)


def test_links_are_applied_trained_and_saved():
    layers = [SILVACortexLayer(3, 4, local_terms=GraphLocal(4)), SILVACortexLayer(6, 5)]
    model = SILVACortexNetwork(layers, links=nn.Linear(4, 6), head=nn.Linear(5, 2))
    x, edge_index = torch.randn(3, 3), torch.tensor([[0, 1], [1, 2]])
    found = model(x, edge_index, return_results=True)
    first = layers[0](x, edge_index)
    second = layers[1](model.links[0](first))
    torch.testing.assert_close((found.states, found.output), ([first, second], model.head(second)))
    assert len(found.solver_results) == 2
    assert "links.0.weight" in dict(model.named_parameters())


def test_image_cortex_projects_only_between_different_widths():
    model = SILVAImageCortexClassifier(1, [8, 6], 3, image_size=4, internal_depth=0).eval()
    assert [type(layer.input_encoder) for layer in model.layers] == [nn.Identity, nn.Linear]
    assert model.layers[0].state_network is None
    found = model(torch.randn(2, 1, 4, 4), return_state=True)
    torch.testing.assert_close(found.output, model.head(found.state))


@pytest.mark.parametrize("kind", [SILVAConvVisionClassifier, SILVAImageCortexClassifier])
def test_assigning_a_part_by_its_common_name_takes_effect(kind):
    model, x = kind(1, 8, 3, image_size=4).eval(), torch.randn(2, 1, 4, 4)
    before = model(x, return_state=True).state
    model.head, model.layers[0].local = nn.Linear(8, 7), nn.Linear(8, 8)
    after = model(x, return_state=True)
    assert after.output.shape == (2, 7)
    assert not torch.allclose(after.state, before)
    after.output.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_contraction_covers_the_state_network():
    network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    layer = SILVACortexLayer(3, 4, state_network=network, output_activation=None, contraction=0.5)
    for linear in (network[0], network[2]):
        nn.init.zeros_(linear.bias)
        linear.weight.data = 30 * torch.eye(4)
    x = torch.randn(1, 3)
    jacobian = torch.autograd.functional.jacobian(lambda z: layer.f(z, x), torch.zeros(1, 4))
    assert 0.45 < torch.linalg.matrix_norm(jacobian.view(4, 4), 2) <= 0.5
    with pytest.raises(ValueError, match="GELU cannot be part of a contractive field"):
        SILVACortexLayer(3, 4, state_network=nn.GELU(), contraction=0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SILVACortexLayer(3), "state_dim=None.*input_encoder"),
        (lambda: SILVACortexLayer(3, 0), "state_dim=0"),
        (lambda: SILVACortexLayer(input_encoder=nn.Identity()), "state_dim or normalize=False"),
        (
            lambda: SILVACortexLayer(input_encoder=nn.Tanh(), normalize=False, local_terms="gat"),
            "'gat' needs the state's width",
        ),
        (lambda: SILVACortexLayer(3, 4, state_network=torch.tanh), "must hold nn.Modules"),
        (
            lambda: SILVACortexLayer(3, 4, state_network=[GraphLocal(4), nn.Tanh()]),
            "GraphLocal takes edge_index",
        ),
        (lambda: SILVACortexNetwork([]), "layers is empty"),
        (lambda: SILVACortexNetwork([nn.Linear(2, 2)]), "not Linear"),
        (lambda: SILVACortexNetwork([SILVACortexLayer(2, 2)] * 2, links="gelu"), "links='gelu'"),
        (lambda: SILVACortexNetwork([SILVACortexLayer(2, 2)] * 3, links=["tanh"]), "give 2"),
        (lambda: SILVAImageCortexClassifier(internal_depth=-1), "internal_depth=-1"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
