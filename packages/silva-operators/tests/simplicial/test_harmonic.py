from itertools import combinations

import pytest
import torch
from torch.testing import assert_close

from silva_operators import SimplicialComplex
from silva_operators.simplicial.harmonic import IterativeProjector
from silva_operators.simplicial.spectrum import connected_parts, largest_eigenvalue

KINDS = pytest.mark.parametrize("exact", [False, True])


def dense(projector):
    return projector(torch.eye(projector.shape[0], dtype=torch.float64))


def complete_graph(nodes):
    return SimplicialComplex.from_simplices(combinations(range(nodes), 2)).to(dtype=torch.float64)


def torus(side=4):
    def at(row, column):
        return row % side * side + column % side

    return SimplicialComplex.from_simplices(
        [at(r, c), at(r + 1, c + 1), corner]
        for r in range(side)
        for c in range(side)
        for corner in (at(r + 1, c), at(r, c + 1))
    )


def test_the_exact_projectors_trace_is_the_betti_number(mixed, holed):
    for complex, betti in [
        (mixed, [2, 1, 1, 0, 0]),
        (holed, [1, 2, 0]),
        (torus(), [1, 2, 1]),
        (complete_graph(8), [1, 21]),
        (complete_graph(14), [1, 78]),
        (SimplicialComplex.union([holed, torus(), mixed]), [4, 5, 2]),
    ]:
        for rank, holes in enumerate(betti):
            matrix = dense(complex.projector(rank, exact=True))
            assert matrix.trace().item() == pytest.approx(holes, abs=1e-10)
            values, vectors = torch.linalg.eigh(complex.laplacian(rank).to_dense().double())
            null = vectors[:, values < 1e-9]
            assert_close(matrix, null @ null.T, rtol=0, atol=1e-11)


def test_many_holes_are_not_stored():
    assert isinstance(complete_graph(14).projector(1, exact=True), IterativeProjector)


def test_a_long_ring_has_one_hole():
    ring = SimplicialComplex.from_simplices([[i, (i + 1) % 600] for i in range(600)])
    x = torch.randn(600, 2, dtype=torch.float64)
    assert_close(ring.projector(1, exact=True) @ x, x.mean(0).expand(600, 2), rtol=0, atol=1e-10)


def test_the_approximation_is_a_matrix_power_that_tends_to_the_projection(holed):
    step = torch.eye(56) - 0.1 * holed.laplacian(1).to_dense()
    assert_close(dense(holed.projector(1, order=3, epsilon=0.1)), step.matrix_power(3))
    assert_close(dense(holed.projector(1, order=1500)), dense(holed.projector(1, exact=True)))


@pytest.mark.parametrize("rank", range(3))
def test_the_default_step_is_safe_and_near_the_largest_safe_one(mixed, holed, rank):
    book = SimplicialComplex.from_simplices([[0, 1, page] for page in range(2, 30)])
    for complex in (mixed, holed, book):
        values = torch.linalg.eigvalsh(dense(complex.projector(rank, order=1)))
        assert -1e-12 <= values[0] < 0.5
        assert values[-1] <= 1 + 1e-12


def test_only_an_unstable_step_is_refused(holed):
    largest = float(torch.linalg.eigvalsh(holed.laplacian(1).to_dense())[-1])
    assert float(largest_eigenvalue(holed._hodge(1))) == pytest.approx(float(largest))
    holed.projector(1, epsilon=1.999 / largest)
    with pytest.raises(ValueError, match=f"largest eigenvalue is {largest:.6g}"):
        holed.projector(1, epsilon=2.001 / largest)
    for options in ({"epsilon": 0.0}, {"epsilon": torch.nan}, {"order": 0}):
        with pytest.raises(ValueError, match="is invalid"):
            holed.projector(1, **options)
    with pytest.warns(UserWarning, match="order=2 has no effect on the exact"):
        holed.projector(1, exact=True, order=2)


@KINDS
@pytest.mark.parametrize("nodes", [5, 14])
def test_batch_mates_have_no_influence(holed, exact, nodes):
    parts = [holed, complete_graph(nodes), holed]
    signals = [torch.randn(2, part.num_simplices(1), 3, dtype=torch.float64) for part in parts]
    signals[2][0, 5, 1] = torch.nan
    together = SimplicialComplex.union(parts).projector(1, exact=exact)(torch.cat(signals, 1))
    alone = [part.projector(1, exact=exact)(x) for part, x in zip(parts, signals, strict=True)]
    assert_close(together, torch.cat(alone, 1), rtol=0, atol=1e-11, equal_nan=True)
    assert together[1].isfinite().all()
    assert together[0, -56:, 1].isnan().any()


@KINDS
def test_projections_follow_order_and_orientation(holed, exact):
    order, flips = torch.randperm(56), torch.rand(56) < 0.5
    flipped, signs = holed.reoriented(1, flips), 1 - 2 * flips.double()
    first, second = (flipped.incidence(rank).to_dense() for rank in (1, 2))
    other = SimplicialComplex.from_incidences(first[:, order], second[order])
    expected = (signs[:, None] * dense(holed.projector(1, exact=exact)) * signs)[order][:, order]
    assert_close(dense(other.projector(1, exact=exact)), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("nodes", "exact"), [(5, False), (5, True), (14, True)])
def test_first_and_second_derivatives(nodes, exact):
    project = complete_graph(nodes).projector(1, exact=exact)
    x = torch.randn(2, project.shape[0], 1, dtype=torch.float64, requires_grad=True)

    def function(x):
        return project(x.sin()).sin()

    assert torch.autograd.gradcheck(function, x, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


def test_the_basis_is_the_same_in_any_order_and_orientation(holed):
    basis, order, flips = holed.harmonic_basis(1), torch.randperm(56), torch.rand(56) < 0.5
    assert_close(basis @ basis.T, dense(holed.projector(1, exact=True)))
    edges = holed.reoriented(1, flips).simplices(1)[order]
    other = SimplicialComplex.from_simplices([edges, holed.simplices(2)]).to(dtype=basis.dtype)
    assert_close(other.harmonic_basis(1), torch.where(flips[:, None], -basis, basis)[order])
    assert holed.harmonic_basis(2).shape == (30, 0)
    with pytest.raises(ValueError, match="more than 60 holes"):
        complete_graph(14).harmonic_basis(1)


def test_connected_parts_of_shuffled_paths():
    order = torch.randperm(200)
    links = torch.stack([order[:-1], order[1:]])[:, torch.arange(199) % 50 != 49]
    labels = connected_parts(links, 200)[order].view(4, 50)
    assert_close(labels, order.view(4, 50).amin(1, keepdim=True).expand(4, 50))
