import pytest
import torch

from silva_operators import SimplicialComplex


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def ring():
    """A band of 8 triangles and 16 edges round one hole."""
    return SimplicialComplex.from_simplices(
        triangle
        for i, j in enumerate([1, 2, 3, 0])
        for triangle in ([i, j, 4 + j], [i, 4 + j, 4 + i])
    )


@pytest.fixture
def book():
    """24 triangles on one edge, which gives the 49 edges a largest eigenvalue of 26."""
    return SimplicialComplex.from_simplices([[0, 1, page] for page in range(2, 26)])
