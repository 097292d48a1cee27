import copy
import pickle
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from silva_operators import Structure, record_fields
from silva_presets_graph import SILVADiffusionNetwork, SILVAMessageNetwork

RICH = partial(SILVAMessageNetwork, ring_size=5, contrast=True, directed=True)
NETWORKS = pytest.mark.parametrize("network", [SILVADiffusionNetwork, RICH], ids=["diff", "msg"])
TIGHT = {"tol": 1e-12, "backward_tol": 1e-12}


def build(network, **options):
    torch.manual_seed(0)
    return network(3, 4, 2, **options).double().eval()


def graph(nodes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(nodes, 3, dtype=torch.float64, generator=generator)
    edges = torch.randint(nodes, (2, 3 * nodes), generator=generator)
    return x, edges, torch.rand(3 * nodes, dtype=torch.float64, generator=generator)


def test_diffusion_solves_its_equation():
    model, (x, edges, weights) = build(SILVADiffusionNetwork, edge_weights=True, **TIGHT), graph(7)
    links = torch.eye(7).double().index_put((edges[1], edges[0]), weights, accumulate=True)
    links = links / (links.sum(1, keepdim=True) * links.sum(0)).sqrt()
    z = model(x, edges, weights, return_state=True).state
    torch.testing.assert_close(z, 0.15 * model.encoder.embed(x).relu() + 0.85 * links @ z.tanh())


@NETWORKS
def test_implicit_gradients_match_finite_differences(network):
    model, (x, edges, weights) = build(network, task="graph", edge_weights=True, **TIGHT), graph(5)
    inputs = (x.requires_grad_(), weights.requires_grad_())
    assert torch.autograd.gradcheck(lambda x, w: model(x, edges, w), inputs, fast_mode=True)


@NETWORKS
def test_huge_weights_still_give_an_equilibrium(network):
    model, (x, edges, _) = build(network), graph(12)
    with torch.no_grad(), record_fields(model) as fields:
        for weight in model.parameters():
            weight *= 100
        results = model(x, edges, return_results=True).solver_results
    assert all(result.relative_residual <= 1e-4 for result in results)
    assert [field.lipschitz < 1 for field in fields] == [True] * len(model.layers)


@NETWORKS
@pytest.mark.parametrize("task", ["node", "graph"])
def test_batch_mates_and_node_order_change_nothing(network, task):
    model, (a, a_edges, _), (b, b_edges, _) = build(network, task=task), graph(6), graph(9, 1)
    order, batch = torch.randperm(15), (torch.arange(15) >= 6).long()
    edges = order.argsort()[torch.cat([a_edges, b_edges + 6], dim=1)]
    together = model(torch.cat([a, b])[order], edges, batch=batch[order], num_graphs=3)
    alone = torch.cat([model(a, a_edges), model(b, b_edges)])
    if task == "node":
        torch.testing.assert_close(together, alone[order])
    else:
        torch.testing.assert_close(together[:2], alone)
        assert together[2].isfinite().all()


@NETWORKS
def test_every_form_of_input_agrees(network):
    model, (x, edges, weights) = build(network, edge_weights=True), graph(6)
    expected = model(x, edges, weights)
    assert not torch.allclose(expected, model(x, edges, weights.flip(0)))
    for arguments in (
        (x.to_sparse(), edges, weights),
        (x, Structure(x, edges, weights)),
        (SimpleNamespace(x=x, edge_index=edges, edge_weight=weights),),
        (SimpleNamespace(x=x, edge_index=edges, edge_attr=weights[:, None]),),
    ):
        torch.testing.assert_close(model(*arguments), expected)


@NETWORKS
def test_lives_in_pytorch(network):
    model, (x, edges, _) = build(network).float().train(), graph(6)
    for features in (x.float(), x.float().to_sparse()):
        with torch.autocast("cpu", torch.bfloat16):
            output = model(features, edges)
        output.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    expected = model.eval()(x.float(), edges)
    with torch.inference_mode():
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            torch.testing.assert_close(twin(x.float(), edges), expected)
        halved = copy.deepcopy(model).bfloat16()(x.bfloat16(), edges)
    torch.testing.assert_close(halved.float(), expected, atol=0.05, rtol=0.05)


def test_a_directed_network_hears_both_ways():
    x, edge = graph(2)[0], torch.tensor([[0], [1]])
    for directed in (False, True):
        model = build(SILVAMessageNetwork, directed=directed, num_layers=1, **TIGHT)
        model.layers[0].global_term = None
        changed = model(x + torch.tensor([[0.0], [1.0]]), edge)
        assert torch.allclose(changed[0], model(x, edge)[0]) != directed


@NETWORKS
def test_nothing_is_silently_ignored(network):
    x, edges, weights = graph(4)
    with pytest.raises(ValueError, match="edge_weights=True"):
        build(network)(x, edges, weights)
    with pytest.raises(ValueError, match="contraction"):
        build(network, contraction=None)
    with pytest.warns(UserWarning, match="typical_nodes"):
        build(network, typical_nodes=5)
