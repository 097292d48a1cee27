import pytest
import torch

from silva_presets_graph import FeatureEncoder, structural_encoding


def closed_walks(neighbours, path, length):
    if len(path) > length:
        return path[-1] == path[0]
    onward = neighbours[path[-1]] - set(path[-2:-1])
    return sum(closed_walks(neighbours, [*path, node], length) for node in onward)


def test_rings_match_an_enumeration_of_walks():
    torch.manual_seed(0)
    edges = torch.randint(9, (2, 16))  # one way, with loops and duplicates; node 9 is alone
    neighbours = [set() for _ in range(10)]
    for a, b in edges.T.tolist():
        if a != b:
            neighbours[a].add(b)
            neighbours[b].add(a)
    counts = [
        [len(neighbours[node]), *(closed_walks(neighbours, [node], k) / 2 for k in range(3, 8))]
        for node in range(10)
    ]
    assert min(map(max, zip(*counts, strict=True))) > 0
    found = structural_encoding(edges, 10, ring_size=7)
    torch.testing.assert_close(found, torch.tensor(counts).log1p())


def test_rings_do_not_depend_on_batch_or_numbering():
    torch.manual_seed(0)
    edges = torch.cat([torch.randint(300, (2, 900)), 300 + torch.randint(8, (2, 16))], dim=1)
    batch, order = (torch.arange(308) >= 300).long(), torch.randperm(308)
    shuffled = structural_encoding(order.argsort()[edges], 308, batch[order], 5)
    assert torch.equal(shuffled, structural_encoding(edges, 308, ring_size=5)[order])


@pytest.mark.parametrize("nodes", [0, 3])
def test_rings_without_edges(nodes):
    found = structural_encoding(torch.empty(2, 0, dtype=torch.long), nodes)
    assert torch.equal(found, torch.zeros(nodes, 7))


@pytest.mark.parametrize("normalize", [False, True])
def test_sparse_features_give_the_dense_values_and_gradients(normalize):
    torch.manual_seed(0)
    x = torch.rand(6, 9, dtype=torch.float64) * (torch.rand(6, 9) < 0.4)
    x[[2, 5]] = 0
    encoder = FeatureEncoder(9, 4, normalize_input=normalize).double()
    results = []
    for form in (x, x.to_sparse()):
        output = encoder(form)
        results.append([output, *torch.autograd.grad(output.sin().sum(), encoder.parameters())])
    torch.testing.assert_close(*results)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="ring_size=2"):
        structural_encoding(torch.tensor([[0], [1]]), 2, ring_size=2)
    with pytest.raises(ValueError, match="in_dim=9"):
        FeatureEncoder(9, 4)(torch.ones(2, 3).to_sparse())
