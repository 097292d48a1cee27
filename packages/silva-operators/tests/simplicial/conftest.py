import pytest
import torch

from silva_operators import SimplicialComplex


def triangulated_grid(side, holes=()):
    """Every square is cut in two; those in ``holes`` lose their upper triangle."""
    triangles = []
    for row in range(side - 1):
        for column in range(side - 1):
            corner = row * side + column
            triangles.append([corner, corner + side, corner + side + 1])
            if (row, column) not in holes:
                triangles.append([corner, corner + 1, corner + side + 1])
    return SimplicialComplex.from_simplices(triangles).to(dtype=torch.float64)


@pytest.fixture
def grid():
    return triangulated_grid


@pytest.fixture
def holed():
    """25 vertices, 56 edges, 30 triangles and two holes."""
    return triangulated_grid(5, holes=[(1, 1), (2, 2)])


@pytest.fixture
def mixed():
    """A solid tetrahedron, a hollow one, a loop, a dangling edge and a lone vertex."""
    hollow = [[3, 4, 5], [3, 4, 6], [3, 5, 6], [4, 5, 6]]
    simplices = [[0, 1, 2, 3], *hollow, [6, 7], [7, 0], [7, 8], [9]]
    return SimplicialComplex.from_simplices(simplices).to(dtype=torch.float64)
