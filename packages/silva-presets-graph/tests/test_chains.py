import torch

from silva_presets_graph import SILVADiffusionNetwork, chains_graph


def test_only_the_first_node_shows_the_class():
    graph = chains_graph(length=3, per_class=2)
    assert graph.y.tolist() == [0] * 6 + [1] * 6
    assert graph.x.nonzero().tolist() == [[0, 0], [3, 0], [6, 1], [9, 1]]
    assert graph.edge_index.T.tolist() == [[n, n + 1] for n in range(12) if n % 3 < 2]


def test_a_directed_diffusion_carries_the_stimulus_downstream():
    torch.manual_seed(0)
    graph = chains_graph(per_class=1)
    model = SILVADiffusionNetwork(100, 8, 2, contraction=0.99, directed=True, tol=1e-12)
    model, x = model.double().eval(), graph.x.double()
    expected = list(0.01 * model.encoder(x))
    for source, target in graph.edge_index.T.tolist():
        expected[target] = expected[target] + 0.99 * expected[source].tanh()
    state = model(x, graph.edge_index, return_state=True).state
    torch.testing.assert_close(state, torch.stack(expected))
