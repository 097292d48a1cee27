import pytest
import torch

from silva_presets_graph import cluster_graphs


def test_graphs_follow_the_benchmark():
    graphs = cluster_graphs(60)
    links, pairs = torch.zeros(2), torch.zeros(2)
    for graph in graphs:
        shown = graph.x.argmax(dim=1)
        assert torch.equal(graph.x, torch.eye(7)[shown])
        assert sorted(shown[shown > 0].tolist()) == [1, 2, 3, 4, 5, 6]
        assert torch.equal(graph.y[shown > 0], shown[shown > 0] - 1)
        assert graph.is_undirected()
        assert not graph.has_self_loops()
        assert not torch.equal(graph.y, graph.y.sort().values)
        same = graph.y[:, None] == graph.y
        links += same[tuple(graph.edge_index)].long().bincount()
        pairs += torch.tensor([(~same).sum(), same.sum() - len(same)])
    assert (links / pairs).tolist() == pytest.approx([0.25, 0.55], abs=0.01)
    sizes = torch.cat([graph.y.bincount() for graph in graphs])
    assert (sizes.min(), sizes.max()) == (5, 34)


def test_the_seed_alone_decides():
    state = torch.get_rng_state()
    short, long, other = cluster_graphs(1, 3), cluster_graphs(2, 3), cluster_graphs(1, 4)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(short[0].edge_index, long[0].edge_index)
    assert not torch.equal(short[0].edge_index, other[0].edge_index)
