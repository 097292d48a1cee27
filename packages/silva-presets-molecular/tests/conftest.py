import csv
import os
from pathlib import Path

import pytest
import torch
from rdkit import Chem

from silva_presets_molecular.geometric import Batch, Data

SMILES = [
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "C",
    "[Na+].[Cl-]",
    "CCCCCCCCCCCCCCCC",
    "c1ccccc1",
    "C1CCCCC1",
    "N#CC(F)(F)F",
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def graph_of_ids(smiles):
    molecule = Chem.MolFromSmiles(smiles)
    kinds = {1.0: 0, 2.0: 1, 3.0: 2, 1.5: 3}
    bonds = [
        (b.GetBeginAtomIdx(), b.GetEndAtomIdx(), kinds[b.GetBondTypeAsDouble()])
        for b in molecule.GetBonds()
    ]
    edges = torch.tensor(bonds + [(j, i, kind) for i, j, kind in bonds]).long().reshape(-1, 3)
    atoms = torch.tensor([min(atom.GetAtomicNum(), 20) for atom in molecule.GetAtoms()])
    return Data(x=atoms, edge_index=edges[:, :2].T, edge_attr=edges[:, 2])


@pytest.fixture
def as_ids():
    """Makes a batch of element and bond ids."""
    return lambda *smiles: Batch.from_data_list([graph_of_ids(each) for each in smiles])


@pytest.fixture
def molecules(as_ids):
    return as_ids(*SMILES)


@pytest.fixture
def esol():
    path = Path(os.environ.get("SILVA_DATA", "")) / "MoleculeNet/esol/raw/delaney-processed.csv"
    if not path.exists():
        pytest.skip("needs ESOL under SILVA_DATA")
    with path.open(newline="") as file:
        return [row["smiles"] for row in csv.DictReader(file)]
