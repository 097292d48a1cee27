import pytest
import torch
from rdkit import Chem
from rdkit.Chem import Crippen, rdMolDescriptors

from silva_presets_molecular import MoleculeFeaturizer

BARE = {"rings": False, "walk_steps": 0, "contributions": False}
featurize = MoleculeFeaturizer()


def fingerprint(data):
    """A number that depends on the labelled graph, but not on the order of atoms or bonds."""
    source, target = data.x.double()[data.edge_index]
    edges = torch.cat([source, target, data.edge_attr.double()], dim=1)
    mixed = [rows @ torch.arange(rows.shape[1]).double().cos() for rows in (data.x.double(), edges)]
    return torch.cat(mixed).sin().sum().item()


@pytest.mark.parametrize(
    "smiles", ["N[C@@H](C)C(=O)O", "C/C=C\\c1ccc2[nH]ccc2c1", "C12C3C4C1C5C2C3C45", "CC[O-].[Na+]"]
)
def test_the_order_of_writing_does_not_matter(smiles):
    spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1)
    spellings.append(Chem.MolToSmiles(Chem.AddHs(Chem.MolFromSmiles(smiles))))
    expected = pytest.approx(fingerprint(featurize(smiles)), abs=1e-4)
    for spelling in spellings:
        assert fingerprint(featurize(spelling)) == expected
    molecule = Chem.MolFromSmiles(smiles)
    for form in (Chem.AddHs(molecule), Chem.MolFromMolBlock(Chem.MolToMolBlock(molecule))):
        assert fingerprint(featurize(form)) == expected


@pytest.mark.parametrize(
    "pair",
    [
        ("N[C@@H](C)C(=O)O", "N[C@H](C)C(=O)O"),
        ("C/C=C/C", "C/C=C\\C"),
        ("C1CCCCC1", "C1CC1.C1CC1"),
        ("CC(=O)[O-].[Na+]", "CC(=O)[O-].[K+]"),
        ("C", "[13CH4]"),
    ],
)
def test_different_molecules_differ(pair):
    first, second = (fingerprint(featurize(smiles)) for smiles in pair)
    assert abs(first - second) > 1e-3


def test_every_element_has_finite_features_of_its_own():
    symbols = [Chem.GetPeriodicTable().GetElementSymbol(number) for number in range(119)]
    graphs = [featurize(f"[{symbol}]") for symbol in symbols]
    rows = torch.cat([graph.x for graph in graphs])
    assert rows.isfinite().all()
    assert rows.unique(dim=0).shape == (119, featurize.atom_dim)
    assert graphs[6].edge_index.shape == (2, 0)
    assert graphs[6].edge_attr.shape == (0, featurize.bond_dim)


def test_walks_return_as_on_a_cycle():
    walks = MoleculeFeaturizer(**BARE | {"walk_steps": 3})("C1CC1").x[:, -3:]
    assert walks.tolist() == [[1 / 2, 1 / 4, 3 / 8]] * 3


def test_rings_are_counted_by_size():
    data = MoleculeFeaturizer(**BARE | {"rings": True})("CC1CC2CCCCC2C1")
    assert data.x[:, -8:].sum(0).tolist() == [0, 0, 5, 6, 0, 0, 0, 9]
    assert data.edge_attr[:, -8:].sum(0).tolist() == [0, 0, 10, 12, 0, 0, 0, 20]


def test_contributions_add_up_to_the_molecule():
    molecule = Chem.MolFromSmiles("CC(=O)Nc1ccc(O)cc1")
    totals = featurize(molecule).x[:, -3:].sum(0) * torch.tensor([0.4, 4, 10])
    expected = [Crippen.MolLogP, Crippen.MolMR, rdMolDescriptors.CalcTPSA]
    assert totals.tolist() == pytest.approx([each(molecule) for each in expected], rel=1e-5)


@pytest.mark.parametrize(
    ("smiles", "reason"),
    [
        (" ", "blank"),
        ("C1CC", "cannot be parsed"),
        ("CC O", "holds a space"),
        ("CC\u2013O", r"character '\\u2013'"),
        ("CC\nO", r"character '\\n'"),
        ("C(C)(C)(C)(C)C", "valence"),
        ("c1cccc1", "kekulize"),
        pytest.param("C" * 1001, "limit is 1000", id="many atoms"),
        pytest.param("C" * 10**6, "1000000 characters", id="long text"),
    ],
)
def test_bad_smiles_are_refused_with_the_reason_and_in_silence(smiles, reason, capfd):
    with pytest.raises(ValueError, match=reason):
        featurize(smiles)
    assert not capfd.readouterr().err


def test_types_alone_are_those_of_the_zinc_benchmark():
    types = MoleculeFeaturizer(**BARE, chemistry=False)
    assert types("c1ccccc1").edge_attr.sum(0).tolist() == [6, 6, 0]
    assert len(types("CC(C)C=C").x.unique(dim=0)) == 1
    assert len(types("NCC[NH3+]").x.unique(dim=0)) == 3
    spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles("Oc1ccc2ncccc2c1"), 8, randomSeed=1)
    assert len({round(fingerprint(types(spelling)), 6) for spelling in spellings}) == 1
