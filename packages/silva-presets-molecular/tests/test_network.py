import pytest
import torch

from silva_operators import SILVALayer, record_fields
from silva_presets_molecular import GatedBondLocal, MoleculeFeaturizer, SILVAMolecularNetwork
from silva_presets_molecular.geometric import Batch

featurize = MoleculeFeaturizer()
SMILES = ["CC(=O)Oc1ccccc1C(=O)O", "C", "[Na+].[Cl-]", "FS(F)(F)(F)(F)F", "CCCCCCCCCCCCO"]


def batch_of(smiles):
    return Batch.from_data_list([featurize(each) for each in smiles])


def build(**options):
    sizes = featurize.atom_dim, featurize.bond_dim
    return SILVAMolecularNetwork(*sizes, hidden_dim=8, **options).double().eval()


@pytest.fixture
def directed():
    """Repeated edges, loops, a hub and a lone node."""
    edge_index = torch.cat([torch.randint(6, (2, 14)), torch.tensor([[1, 2, 3, 4], [0] * 4])], 1)
    return torch.randn(7, 8).double(), edge_index, torch.randn(18, 3).double()


def test_the_operator_follows_its_equation(directed):
    y, edge_index, bonds = directed
    local = GatedBondLocal(8, 3, groups=2).double()
    expected, (sent, received) = torch.zeros_like(y), local.ends.weight.chunk(2)
    for (j, i), bond in zip(edge_index.T.tolist(), bonds, strict=True):
        edge = local.bond(bond) + sent @ y[j] + received @ y[i]
        degrees = (edge_index[0] == j).sum().item() * (edge_index[1] == i).sum().item()
        expected[i] += local.proj(edge[:2].tanh().repeat_interleave(4) * y[j]) / degrees**0.5
        expected[i] += local.message(edge[2:] * edge[2:].sigmoid())
    torch.testing.assert_close(local(y, edge_index, bonds), expected)


@pytest.mark.parametrize("norm", ["l2", "max"])
@pytest.mark.parametrize("scale", [1, 100])
def test_the_field_keeps_its_bound_for_any_weights(directed, norm, scale):
    x, edge_index, bonds = directed
    options = {"activation": None, "output_activation": None, "contraction_norm": norm}
    layer = SILVALayer(8, 8, GatedBondLocal(8, 3), None, contraction=0.9, **options).double()
    for parameter in layer.parameters():
        parameter.data *= scale
    jacobian = torch.autograd.functional.jacobian(lambda z: layer.f(z, x, edge_index, bonds), x)
    if norm == "l2":
        gain = torch.linalg.matrix_norm(jacobian.reshape(56, 56), 2)
    else:
        gain = torch.linalg.matrix_norm(jacobian.transpose(1, 2), 2).sum(1).max()
    assert 0.3 < gain <= 0.9


@pytest.mark.parametrize("mean_field", [False, True])
def test_huge_weights_still_give_equilibria(mean_field):
    model = build(mean_field=mean_field).float()
    for parameter in model.parameters():
        parameter.data *= 30
    with record_fields(model) as fields:
        out = model(batch_of(SMILES), return_results=True)
    out.output.sum().backward()
    for field, result in zip(fields, out.solver_results, strict=True):
        assert result.converged
        assert (field.step(result.z) - result.z).norm() <= 1e-3 * result.z.norm()


@pytest.mark.parametrize("mean_field", [False, True])
def test_a_molecule_is_the_same_alone_and_in_a_batch(mean_field):
    model = build(mean_field=mean_field, out_dim=2)
    alone = torch.cat([model(featurize(smiles)) for smiles in SMILES])
    torch.testing.assert_close(model(batch_of(SMILES)), alone, rtol=0, atol=1e-12)


def test_gradients_match_finite_differences():
    model, data = build(tol=1e-12, backward_tol=1e-12), batch_of(SMILES)
    weights = dict(model.named_parameters())
    model(data).sin().sum().backward()
    step = {name: 1e-7 * torch.randn_like(weight) for name, weight in weights.items()}

    def loss(sign):
        moved = {name: weights[name] + sign * step[name] for name in step}
        return torch.func.functional_call(model, moved, data).sin().sum().item()

    expected = sum(float((weights[name].grad * step[name]).sum()) for name in step)
    assert (loss(1) - loss(-1)) / 2 == pytest.approx(expected, rel=1e-5)


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="such as 12"):
        GatedBondLocal(10, 3)
    with pytest.raises(ValueError, match=r"edge_attr must have shape \(2, 3\)"):
        SILVAMolecularNetwork(featurize.atom_dim, 3)(featurize("CO"))
