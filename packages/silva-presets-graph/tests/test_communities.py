import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from silva_operators import Structure
from silva_presets_graph import CommunityEncoder, SILVAMessageNetwork, cluster_graphs


def encoder(steps):
    """One that trusts the six nodes which show their class."""
    module = CommunityEncoder(7, 6, steps).double()
    with torch.no_grad():
        module.prior.weight[:, 1:] = 0.25 * torch.eye(6)
    return module


def run(module, graphs):
    x = graphs.x.double()
    return module(x, Structure(x, graphs.edge_index, batch=graphs.batch))


def test_each_graph_follows_the_dense_equations():
    module, graphs = encoder(steps=3), cluster_graphs(2)
    expected = []
    for graph in graphs:
        links = (
            torch.zeros(len(graph.x), len(graph.x))
            .double()
            .index_put_(tuple(graph.edge_index), torch.tensor(1.0).double())
        )
        root, prior = links.sum(1).mean().sqrt(), 8 * graph.x[:, 1:].double()
        logits, before = prior, torch.zeros_like(prior)
        for _ in range(3):
            p = logits.softmax(1)
            spread = p.mean(0).diag() - p.T @ p / len(p)
            change = 2 * (links - links.mean()) @ p / root - 0.3 * root * p.mean(0)
            logits, before = prior + 0.6 * (logits - prior) + change - 7 * before @ spread, p
        expected.append(logits)
    assert_close(run(module, Batch.from_data_list(graphs)), torch.cat(expected))


def test_it_finds_communities_before_any_training():
    graphs = Batch.from_data_list(cluster_graphs(16))
    assert (run(encoder(steps=24), graphs).argmax(1) == graphs.y).float().mean() > 0.6


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges_gives_finite_logits(nodes):
    model = SILVAMessageNetwork(7, 8, 6, communities=True)
    logits = model(torch.eye(7)[:nodes])
    assert logits.shape == (nodes, 6)
    assert logits.isfinite().all()


def test_every_weight_of_the_network_gets_a_gradient():
    model, (graph,) = SILVAMessageNetwork(7, 8, 6, communities=True), cluster_graphs(1)
    model.communities = encoder(steps=4).float()
    torch.nn.functional.cross_entropy(model(graph), graph.y).backward()
    assert all(weight.grad.any() for weight in model.parameters())
    with pytest.raises(ValueError, match="task='node'"):
        SILVAMessageNetwork(7, 8, 6, communities=True, task="graph")
