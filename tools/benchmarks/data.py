"""One batch of each benchmark's real data, from the folder that SILVA_DATA names."""

import csv
import gzip
import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rdkit import Chem
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import Planetoid


class MissingData(Exception):
    pass


def locate(name: str) -> Path:
    folder = os.environ.get("SILVA_DATA")
    if not folder or not Path(folder, name).exists():
        raise MissingData(f"set SILVA_DATA to a folder that holds {name}")
    return Path(folder, name)


def cora() -> Any:
    with tempfile.TemporaryDirectory() as root:
        raw = Path(root, "Cora/raw")
        raw.mkdir(parents=True)
        for file in locate("Planetoid/Cora/raw").iterdir():
            shutil.copyfile(file, raw / file.name)
        return Planetoid(root, "Cora")[0]


def zinc(count: int) -> Any:
    """The first molecules, as element and bond-order ids."""
    elements: dict[int, int] = {}
    graphs = []
    with locate("ZINC/zinc12k.csv").open() as file:
        for row in itertools.islice(csv.DictReader(file), count):
            molecule: Any = Chem.MolFromSmiles(row["smiles"])
            Chem.Kekulize(molecule, clearAromaticFlags=True)
            atoms = [
                elements.setdefault(a.GetAtomicNum(), len(elements)) for a in molecule.GetAtoms()
            ]
            orders = torch.from_numpy(Chem.GetAdjacencyMatrix(molecule, useBO=True)).long()
            edges, target = orders.nonzero().T, torch.tensor([float(row["target"])])
            graphs.append(Data(torch.tensor(atoms), edges, orders[orders > 0], target))
    return Batch.from_data_list(graphs)


def mnist(count: int) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int, size: int) -> Tensor:
        with gzip.open(locate(f"MNIST/raw/t10k-{name}-ubyte.gz")) as file:
            return torch.tensor(list(file.read(header + size)[header:]))

    images = read("images-idx3", 16, count * 784).view(count, 1, 28, 28) / 255
    return images, read("labels-idx1", 8, count)


def citation_simplices(ranks: int) -> list[list[int]]:
    with np.load(locate("Simplicial/citation_complex.npz")) as arrays:
        return [cell for rank in range(ranks) for cell in arrays[f"simplices_{rank}"].tolist()]
