import copy
import pickle
import re
from itertools import combinations
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from silva_operators import SimplicialComplex, collate_complexes
from silva_operators.simplicial import boundaries, cliques


def incidences(complex):
    return [complex.incidence(rank).to_dense() for rank in range(1, len(complex.shape))]


def parity(vertices):
    return (-1) ** sum(a > b for a, b in combinations(vertices, 2))


def boundary_by_definition(faces, simplices):
    places = {tuple(sorted(face)): (row, parity(face)) for row, face in enumerate(faces)}
    matrix = torch.zeros(len(faces), len(simplices), dtype=torch.float64)
    for column, simplex in enumerate(simplices):
        for j in range(len(simplex)):
            face = simplex[:j] + simplex[j + 1 :]
            row, sign = places[tuple(sorted(face))]
            matrix[row, column] = (-1) ** j * parity(face) * sign
    return matrix


def random_complex(seed):
    generator = torch.Generator().manual_seed(seed)
    drawn = [torch.randperm(9, generator=generator)[:size].tolist() for size in [2, 3, 4, 5] * 3]
    distinct = {frozenset(simplex): simplex for simplex in drawn}.values()
    return SimplicialComplex.from_simplices(distinct).to(dtype=torch.float64)


@pytest.mark.parametrize("seed", range(4))
def test_boundaries_follow_the_definition_and_have_no_boundary(seed):
    complex = random_complex(seed)
    for rank in range(1, 5):
        matrix = complex.incidence(rank).to_dense()
        rows = [complex.simplices(r).tolist() for r in (rank - 1, rank)]
        assert_close(matrix, boundary_by_definition(*rows))
        assert not (matrix @ complex.incidence(rank + 1).to_dense()).any()


@pytest.mark.parametrize("rank", range(6))
def test_laplacians_are_products_of_incidences(rank):
    complex = random_complex(0)
    above = complex.incidence(rank + 1).to_dense()
    below = complex.incidence(rank).to_dense() if rank else above.new_zeros(0, len(above))
    assert_close(complex.laplacian_up(rank).to_dense(), above @ above.T)
    assert_close(complex.laplacian_down(rank).to_dense(), below.T @ below)
    assert_close(complex.laplacian(rank).to_dense(), above @ above.T + below.T @ below)
    assert complex.laplacian(rank).values().all()


def test_a_rank_listed_in_full_keeps_its_order_and_orientation():
    complex = SimplicialComplex.from_simplices([[30, 20], [10, 30], [10, 20], [20, 10, 30]])
    assert complex.simplices(0).tolist() == [[10], [20], [30]]
    assert complex.simplices(1).tolist() == [[30, 20], [10, 30], [10, 20]]
    assert parity(complex.simplices(2)[0].tolist()) == -1


def test_a_rank_listed_in_part_is_lexicographic():
    complex = SimplicialComplex.from_simplices([[3, 2], {2, 0, 1}, (0, 1, 2), [7]])
    assert complex.shape == (5, 4, 1)
    assert complex.simplices(1).tolist() == [[0, 1], [0, 2], [1, 2], [3, 2]]


def test_arrays_read_as_lists_do(mixed):
    tables = [mixed.simplices(rank) for rank in range(4)]
    assert_close(
        incidences(SimplicialComplex.from_simplices(tables).to(dtype=mixed.dtype)),
        incidences(mixed),
    )
    assert SimplicialComplex.from_simplices(tables[3]).shape == (4, 6, 4, 1)
    assert SimplicialComplex.from_simplices([]).shape == (0,)


def test_max_rank_keeps_the_faces_of_a_large_simplex():
    assert SimplicialComplex.from_simplices([range(40)], max_rank=2).shape == (40, 780, 9880)
    assert SimplicialComplex.from_simplices([range(4)], max_rank=0).shape == (4,)


@pytest.mark.parametrize(
    ("simplices", "error", "message"),
    [
        ([[0, 1], [4, 2, 4]], ValueError, "[4, 2, 4] repeats vertex 4"),
        ([[0, 1], [1, 2], [1, 0]], ValueError, "[0, 1] and [1, 0] are one simplex"),
        ([[0, 1], [0.5, 2]], TypeError, "Simplex 1 is [0.5, 2]"),
        ([0, 1, 2], TypeError, "Simplex 0 is 0"),
        ([[0], []], TypeError, "Simplex 1 is []"),
        (torch.ones(2, 3), TypeError, "torch.float32"),
        ([range(5000)], ValueError, "5000 vertices would make more than max_simplices"),
    ],
)
def test_bad_simplices_are_named(simplices, error, message):
    with pytest.raises(error, match=re.escape(message)):
        SimplicialComplex.from_simplices(simplices)


@pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")
@pytest.mark.parametrize("store", ["clone", "char", "to_sparse", "to_sparse_csr", "to_sparse_csc"])
def test_incidences_come_back_unchanged(store):
    matrices = incidences(random_complex(1))
    stored = [getattr(matrix, store)() for matrix in matrices]
    for complex in (
        SimplicialComplex.from_incidences(*stored),
        SimplicialComplex.from_incidences(stored),
    ):
        assert_close(incidences(complex.to(dtype=torch.float64)), matrices)
    rows = [complex.simplices(rank).tolist() for rank in (2, 3)]
    assert_close(boundary_by_definition(*rows), matrices[2])


def test_inconsistent_incidences_are_named(holed):
    first, second = incidences(holed)
    flipped, scaled, short = first.clone(), second.clone(), second.clone()
    edge = int(second[:, 7].nonzero()[0])
    flipped[:, 0] *= -1
    scaled[edge, 7], short[edge, 7] = 2, 0
    for matrices, message in [
        ((first.abs(), second), "Column 0 of B1 has the same sign"),
        ((flipped, second), "B1 @ B2 is not zero: the boundary of 2-simplex 1"),
        ((first, scaled), f"B2[{edge}, 7] is 2"),
        ((first, short), "Column 7 of B2 has 2 non-zeros"),
        ((first, second[1:]), "B2 has 55 rows, but B1 has 56 columns"),
        ((first.T,), "with faces as rows"),
        ((), "at least B1"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            SimplicialComplex.from_incidences(*matrices)


def test_cliques_match_a_search_of_all_subsets(monkeypatch):
    monkeypatch.setattr(cliques, "_CHUNK", 7)
    edge_index = torch.randint(12, (2, 70), generator=torch.Generator().manual_seed(0))
    linked = {frozenset(pair) for pair in edge_index.T.tolist()}
    complex = SimplicialComplex.from_graph(edge_index, max_rank=3, num_nodes=14)
    assert len(complex.shape) == 4
    for rank in range(4):
        assert complex.simplices(rank).tolist() == [
            list(nodes)
            for nodes in combinations(range(14), rank + 1)
            if all(frozenset(pair) in linked for pair in combinations(nodes, 2))
        ]


def test_a_batch_of_graphs_gives_a_batch_of_complexes():
    edge_index, batch = torch.tensor([[0, 1, 2, 3], [1, 2, 0, 4]]), torch.tensor([0, 0, 0, 2, 2])
    graphs = SimpleNamespace(edge_index=edge_index, num_nodes=5, batch=batch, num_graphs=4)
    complex = SimplicialComplex.from_graph(graphs)
    assert (complex.num_complexes, complex.batch(1).tolist()) == (4, [0, 0, 0, 2])
    assert SimplicialComplex.from_graph(edge_index[:, :0], num_nodes=3).shape == (3,)
    with pytest.raises(ValueError, match=r"Edge 3 \(3 -> 4\) is out of range"):
        SimplicialComplex.from_graph(edge_index, num_nodes=4)


def test_explosions_are_refused(monkeypatch):
    complete = torch.triu_indices(60, 60, 1)
    with pytest.raises(ValueError, match="up to 3 nodes would make more than max_simplices=5,000"):
        SimplicialComplex.from_graph(complete, max_rank=30, max_simplices=5000)
    with pytest.raises(ValueError, match="candidates"):
        SimplicialComplex.from_graph(torch.triu_indices(400, 400, 1), max_simplices=100_000)
    monkeypatch.setattr(boundaries, "MAX_LAPLACIAN_ENTRIES", 1000)
    with pytest.raises(ValueError, match="40 simplices meet in one face"):
        SimplicialComplex.from_simplices([[0, leaf] for leaf in range(1, 41)]).laplacian_down(1)


def test_a_hub_does_not_multiply_the_candidates():
    leaves = torch.arange(5001)
    star = torch.stack([torch.full_like(leaves, 2500), leaves])
    assert SimplicialComplex.from_graph(star, max_simplices=10_001).shape == (5001, 5000)


@pytest.mark.parametrize("rank", [1, 2])
def test_reorienting_conjugates_the_laplacians(mixed, rank):
    flips = torch.rand(mixed.num_simplices(rank)) < 0.5
    signs, before = 1 - 2 * flips.double(), mixed.laplacian(rank).to_dense()
    other = mixed.reoriented(rank, flips)
    assert_close(other.laplacian(rank).to_dense(), signs[:, None] * before * signs)
    assert_close(other.laplacian(rank + 1).to_dense(), mixed.laplacian(rank + 1).to_dense())
    assert [parity(simplex) for simplex in other.simplices(rank).tolist()] == [
        parity(simplex) * sign
        for simplex, sign in zip(mixed.simplices(rank).tolist(), signs, strict=True)
    ]
    with pytest.raises(ValueError, match="signs < 0"):
        mixed.reoriented(rank, signs)


def test_a_union_is_block_diagonal(mixed, holed):
    parts = [holed, SimplicialComplex.from_simplices([]), mixed]
    union = SimplicialComplex.union([SimplicialComplex.union(parts[:2]), mixed])
    assert union.num_complexes == 3
    for rank in range(4):
        blocks = [part.laplacian(rank).to_dense().double() for part in parts]
        assert_close(union.laplacian(rank).to_dense(), torch.block_diag(*blocks))
        assert union.batch(rank).bincount(minlength=3).tolist() == [*map(len, blocks)]


def test_a_data_loader_batches_different_complexes(mixed, holed):
    samples = [
        (torch.randn(part.num_simplices(1), 3), part, {"class": index, "value": torch.ones(1, 2)})
        for index, part in enumerate([mixed, holed, mixed])
    ]
    (x, union, targets), _ = DataLoader(samples, batch_size=2, collate_fn=collate_complexes)
    assert_close(x[union.batch(1) == 1], samples[1][0])
    assert targets["class"].tolist() == [0, 1]
    assert targets["value"].shape == (2, 2)


def test_copies_keep_what_was_computed(holed):
    x = torch.randn(56, 2, dtype=torch.float64)
    expected = holed.projector(1, exact=True)(x)
    for other in (copy.deepcopy(holed), pickle.loads(pickle.dumps(holed))):
        assert_close(other.projector(1, exact=True)(x), expected)
    assert holed.to("meta").neighbourhoods(1)[0].values.is_meta
    assert not holed.neighbourhoods(1)[0].values.is_meta
    with pytest.raises(ValueError, match="rank=-1"):
        holed.laplacian(-1)
