import pytest
import torch
from torch.testing import assert_close

from silva_operators import (
    Context,
    HarmonicGlobal,
    SANConv,
    SANLocal,
    SILVALayer,
    SimplicialComplex,
)
from silva_operators.simplicial.cells import CellStructure

WEIGHTINGS = ["mask", "values", "signed"]


def conv_like(term):
    conv = SANConv(term.dim, term.dim, len(term.weight), weighting=term.weighting).double()
    conv.load_state_dict(term.state_dict())
    return conv


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_attention_is_a_local_term_of_any_layer(holed, weighting):
    matrix = holed.laplacian_down(1).to_dense().triu()
    positions = matrix.nonzero()[torch.randperm(int(matrix.count_nonzero()))].T
    layer = SILVALayer(3, 4, local=SANLocal(4, weighting=weighting), global_term=None).double()
    x, z = torch.randn(56, 3).double(), torch.randn(56, 4).double()
    local = layer.branches(z, x, positions.flip(0), matrix[*positions])["local"]
    assert_close(local, conv_like(layer.local)(z.tanh(), matrix))


def test_terms_say_what_they_lack():
    x, edge_index = torch.randn(3, 2), torch.tensor([[0, 1], [1, 2]])
    with pytest.raises(ValueError, match="one number per edge as edge_attr"):
        SILVALayer(2, 4, local=SANLocal(4, weighting="signed"))(x, edge_index)
    with pytest.raises(TypeError, match="needs a complex"):
        SILVALayer(2, 4, global_term=HarmonicGlobal)(x, edge_index)


@pytest.mark.parametrize("norm", ["l2", "max"])
@pytest.mark.parametrize(
    "build",
    [
        *(lambda w=w: SANLocal(2, "lower", 3, w) for w in WEIGHTINGS),
        lambda: SANLocal(2, "upper"),
        lambda: HarmonicGlobal(2),
        lambda: HarmonicGlobal(2, exact=True),
    ],
)
def test_gains_bound_each_systems_jacobian(mixed, norm, build):
    star = SimplicialComplex.from_simplices([[0, leaf] for leaf in range(1, 9)] + [[0, 1, 2]])
    union, term = SimplicialComplex.union([mixed, star]), build().double()
    cells = CellStructure(torch.empty(2, union.num_simplices(1), 2), union, 1)
    anchor = 4 * torch.randn(cells.num_nodes, 2, dtype=torch.float64)
    bound = term.bind(Context(cells, anchor, anchor=anchor, norm=norm))
    jacobian = torch.func.jacrev(bound.step)(anchor)
    for system, gain in enumerate(bound.gain.expand(4)):
        rows = cells.batch == system
        assert not jacobian[rows][:, :, ~rows].any()
        block = jacobian[rows][:, :, rows]
        if norm == "l2":
            actual = torch.linalg.matrix_norm(block.flatten(2).flatten(0, 1), 2)
        else:
            actual = torch.linalg.matrix_norm(block.transpose(1, 2), 2).sum(1).max()
        assert actual <= gain * (1 + 1e-9)
