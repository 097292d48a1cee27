"""With the same weights, simplicial attention equals TopoModelX's in float64."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from silva_operators import SANConv, SANLayer, SimplicialComplex
from silva_presets_graph import SAN

layers = pytest.importorskip("topomodelx.nn.simplicial.san_layer")
networks = pytest.importorskip("topomodelx.nn.simplicial.san")
sparse = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse (invariant checks|CSR tensor support)")


@pytest.fixture(autouse=True)
def float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def complex():
    return SimplicialComplex.from_graph(torch.randint(12, (2, 50)), max_rank=3)


def assert_same(ours, theirs, *matrices):
    ours.load_state_dict(theirs.state_dict())
    x, found = torch.randn(matrices[0].shape[0], 3), []
    for model in (ours, theirs):
        leaf = x.clone().requires_grad_()
        out = model(leaf, *matrices)
        out.sin().sum().backward()
        found.append(
            {"out": out, "x": leaf.grad, **{k: v.grad for k, v in model.named_parameters()}}
        )
    assert_close(*found, rtol=0, atol=1e-9)


@pytest.mark.parametrize("n_filters", [1, 2, 4])
def test_conv_on_an_asymmetric_neighbourhood_with_empty_rows(n_filters):
    matrix = (torch.randn(15, 15) * (torch.rand(15, 15) < 0.3)).triu(1).to_sparse()
    assert_same(SANConv(3, 5, n_filters), layers.SANConv(3, 5, n_filters), matrix)


@pytest.mark.parametrize("rank", range(3))
@pytest.mark.parametrize("n_filters", [2, 3])
def test_layer(complex, rank, n_filters):
    projection = complex.projector(rank)(torch.eye(complex.num_simplices(rank)))
    matrices = complex.laplacian_up(rank), complex.laplacian_down(rank), projection
    assert_same(SANLayer(3, 5, n_filters), layers.SANLayer(3, 5, n_filters), *matrices)


@pytest.mark.parametrize("arguments", [(None, 2, 5, 0.1, 2), (2, 3, 2, 0.05, 3), (2, 2, 5, 0.1, 1)])
def test_network(complex, arguments):
    matrices = complex.laplacian_up(1), complex.laplacian_down(1)
    assert_same(SAN(3, 4, *arguments), networks.SAN(3, 4, *arguments), *matrices)


@pytest.mark.parametrize(
    "store", [np.asarray, sparse.csr_matrix, sparse.csc_array, sparse.dok_matrix]
)
def test_numpy_and_scipy_matrices(complex, store):
    def stored(matrix):
        return store(matrix.to_dense().numpy().astype(np.float32))

    other = SimplicialComplex.from_incidences([stored(complex.incidence(r)) for r in (1, 2, 3)])
    assert_close(other.laplacian(2), complex.laplacian(2))
    model, x = SAN(3, 4, weighting="values"), torch.randn(complex.num_simplices(1), 3)
    matrices = complex.laplacian_up(1), complex.laplacian_down(1)
    assert_close(model(x, *map(stored, matrices)), model(x, *matrices))


def test_pyg_graphs():
    from torch_geometric.data import Batch, Data

    graphs = [Data(edge_index=torch.randint(n - 1, (2, 3 * n)), num_nodes=n) for n in (6, 9, 4)]
    together = SimplicialComplex.from_graph(Batch.from_data_list(graphs))
    union = SimplicialComplex.union(map(SimplicialComplex.from_graph, graphs))
    for rank in range(3):
        assert_close(together.laplacian(rank), union.laplacian(rank))
        assert_close(together.batch(rank), union.batch(rank))


def test_layer_on_the_citation_complexs_vertices():
    path = Path(os.environ.get("SILVA_DATA", "."), "Simplicial", "citation_complex.npz")
    if not path.exists():
        pytest.skip("SILVA_DATA does not hold Simplicial/citation_complex.npz")
    with np.load(path) as data:
        complex = SimplicialComplex.from_simplices([data[f"simplices_{r}"] for r in range(2)])
    projection = complex.projector(0)(torch.eye(352))
    matrices = complex.laplacian_up(0), complex.laplacian_down(0), projection
    assert_same(SANLayer(3, 5), layers.SANLayer(3, 5), *matrices)
