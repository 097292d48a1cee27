"""Molecules as graphs with continuous features."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors

from silva_presets_molecular.geometric import Data
from silva_presets_molecular.parsing import parse_smiles, sanitised

Array = NDArray[np.float32]
_Hybrid, _Type, _Stereo = Chem.HybridizationType, Chem.BondType, Chem.BondStereo
_RING_SIZES = range(3, 10)  # the last stands for all larger rings too


class _Indicators:
    """One-hot columns for several properties. A value that is not listed sets none."""

    def __init__(self, *properties: tuple[Callable[[Any], Hashable], Sequence[Hashable]]) -> None:
        self._readers, self.width = [], 0
        for read, values in properties:
            self._readers.append((read, {v: self.width + i for i, v in enumerate(values)}))
            self.width += len(values)

    def __call__(self, items: Sequence[Any]) -> Array:
        table = np.zeros((len(items), self.width + 1), np.float32)
        for read, columns in self._readers:
            table[np.arange(len(items)), [columns.get(read(item), -1) for item in items]] = 1
        return table[:, :-1]


def _handedness(atom: Chem.Atom) -> str:
    # Unlike the chiral tag, R and S do not depend on the order in which atoms were written.
    return atom.GetProp("_CIPCode") if atom.HasProp("_CIPCode") else ""


_ELEMENTS = (Chem.Atom.GetAtomicNum, (1, 3, 5, 6, 7, 8, 9, 11, 14, 15, 16, 17, 19, 34, 35, 53))
_ATOM_TYPES = _Indicators(
    _ELEMENTS, (Chem.Atom.GetFormalCharge, (-1, 1)), (Chem.Atom.GetNumExplicitHs, (1, 2, 3))
)
_BOND_TYPES = _Indicators((Chem.Bond.GetBondType, (_Type.SINGLE, _Type.DOUBLE, _Type.TRIPLE)))
_ATOMS = _Indicators(
    _ELEMENTS,
    (Chem.Atom.GetDegree, range(6)),
    (Chem.Atom.GetTotalNumHs, range(5)),
    (Chem.Atom.GetHybridization, (_Hybrid.SP, _Hybrid.SP2, _Hybrid.SP3, _Hybrid.SP3D)),
    (Chem.Atom.GetIsAromatic, (True,)),
    (Chem.Atom.GetNumRadicalElectrons, (1, 2)),
    (_handedness, ("R", "S")),
)
_BONDS = _Indicators(
    (Chem.Bond.GetBondType, (_Type.SINGLE, _Type.DOUBLE, _Type.TRIPLE, _Type.AROMATIC)),
    (Chem.Bond.GetIsConjugated, (True,)),
    (Chem.Bond.GetStereo, (_Stereo.STEREOE, _Stereo.STEREOZ)),
)


@dataclass(frozen=True, kw_only=True)
class MoleculeFeaturizer:
    """Turns a SMILES or an RDKit molecule into a PyG ``Data`` with float32 features.

    Atoms have their element (any: common ones by indicator, all by their place in the periodic
    table), mass, charge, degree, hydrogens, hybridisation, aromaticity and R or S. Bonds have their
    type, conjugation and E or Z. Hydrogens are implicit, and a salt keeps all its fragments. There
    is no vocabulary to fit, and the order in which atoms were written does not matter.

    Args:
        chemistry: False leaves, of the above, what the ZINC benchmark gives: common elements,
            charges, the hydrogens that a canonical SMILES writes out, and Kekule bond orders.
        rings: Add, to atoms and bonds, the number of rings of each size that they lie in.
        walk_steps: Add each atom's probability that a random walk is back after 2, 3, ...,
            ``walk_steps + 1`` steps.
        contributions: Add each atom's share of Wildman and Crippen's logP and molar refractivity
            and of Ertl's polar surface area. Switch it off when a target is computed from these.
    """

    chemistry: bool = True
    rings: bool = True
    walk_steps: int = 8
    contributions: bool = True

    def __post_init__(self) -> None:
        if not (isinstance(self.walk_steps, int) and 0 <= self.walk_steps <= 64):
            raise ValueError(f"walk_steps={self.walk_steps!r} is invalid; use 0 to 64 steps.")

    @property
    def atom_dim(self) -> int:
        """The columns of ``x``."""
        return int(self("C").x.shape[1])

    @property
    def bond_dim(self) -> int:
        """The columns of ``edge_attr``."""
        return int(self("C").edge_attr.shape[1])

    def __call__(self, molecule: str | Chem.Mol) -> Data:
        """Return ``x``, ``edge_index`` and ``edge_attr``, with two edges for each bond.

        Raises:
            ValueError: With the reason, if a SMILES is invalid or the molecule has no atoms or more
                than 1,000 heavy ones.
        """
        if isinstance(molecule, str):
            molecule = parse_smiles(molecule)
        elif isinstance(molecule, Chem.Mol):
            molecule = sanitised(molecule, "the molecule")
        else:
            raise TypeError(f"Expected a SMILES or an RDKit molecule, not {molecule!r}.")
        if not self.chemistry:
            # Which bonds of an aromatic ring become double depends on the order of the atoms.
            molecule = parse_smiles(Chem.MolToSmiles(molecule))
            Chem.Kekulize(molecule, clearAromaticFlags=True)
        atoms = [molecule.GetAtomWithIdx(index) for index in range(molecule.GetNumAtoms())]
        bonds = [molecule.GetBondWithIdx(index) for index in range(molecule.GetNumBonds())]
        ends = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.int64)
        ends = ends.reshape(-1, 2).T
        edges = np.concatenate([ends, ends[::-1]], axis=1)

        if self.chemistry:
            measured = np.array([_measurements(atom) for atom in atoms], np.float32)
            per_atom, per_bond = [_ATOMS(atoms), measured], [_BONDS(bonds)]
        else:
            per_atom, per_bond = [_ATOM_TYPES(atoms)], [_BOND_TYPES(bonds)]
        if self.rings:
            rings = molecule.GetRingInfo()
            per_atom.append(_ring_counts(rings.AtomRings(), len(atoms)))
            per_bond.append(_ring_counts(rings.BondRings(), len(bonds)))
        if self.walk_steps:
            per_atom.append(_return_probabilities(edges, len(atoms), self.walk_steps))
        if self.contributions:
            per_atom.append(_contributions(molecule))
        return Data(
            x=torch.from_numpy(np.hstack(per_atom)),
            edge_index=torch.from_numpy(edges),
            edge_attr=torch.from_numpy(np.tile(np.hstack(per_bond), (2, 1))),
        )


def _measurements(atom: Chem.Atom) -> tuple[float, ...]:
    return atom.GetFormalCharge(), atom.GetMass() ** 0.5 / 5, *_element(atom.GetAtomicNum())


@cache
def _element(number: int) -> tuple[float, ...]:
    table = Chem.GetPeriodicTable()
    period = sum(number > last for last in (0, 2, 10, 18, 36, 54, 86))
    group = (table.GetNOuterElecs(number) - 4) / 4
    return number / 50, (period - 2) / 2, group, table.GetRcovalent(number)


def _ring_counts(rings: Sequence[Sequence[int]], members: int) -> Array:
    """A column per size, and one that says whether there is any ring."""
    counts = np.zeros((members, len(_RING_SIZES) + 1), np.float32)
    for ring in rings:
        counts[list(ring), _RING_SIZES.index(min(len(ring), _RING_SIZES[-1]))] += 1
    counts[:, -1] = counts.any(axis=1)
    return np.minimum(counts, 4)


def _return_probabilities(edges: NDArray[np.int64], atoms: int, steps: int) -> Array:
    step = np.zeros((atoms, atoms), np.float32)
    step[edges[0], edges[1]] = 1
    step /= np.maximum(step.sum(axis=1, keepdims=True), 1)
    walk, returns = step, np.empty((atoms, steps), np.float32)
    for column in range(steps):
        walk = walk @ step
        returns[:, column] = walk.diagonal()
    return returns


def _contributions(molecule: Chem.Mol) -> Array:
    # Crippen's scheme has terms for hydrogens, which are credited to the atom that holds them.
    atoms, whole = molecule.GetNumAtoms(), Chem.AddHs(molecule)
    crippen = np.array(rdMolDescriptors._CalcCrippenContribs(whole))
    hydrogens = range(atoms, whole.GetNumAtoms())
    holders = [whole.GetAtomWithIdx(index).GetNeighbors()[0].GetIdx() for index in hydrogens]
    np.add.at(crippen, holders, crippen[atoms:].copy())
    polar = rdMolDescriptors._CalcTPSAContribs(molecule)
    # Scaled to a spread of about 1.
    return np.asarray(np.column_stack([crippen[:atoms], polar]) / (0.4, 4, 10), np.float32)
