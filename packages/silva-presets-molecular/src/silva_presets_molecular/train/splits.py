"""Splits in which no molecule, and if asked no scaffold, is in two sets."""

from collections.abc import Mapping

from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

from silva_train import Labels, Split, random_split, stratified_split


def scaffold_of(molecule: Chem.Mol) -> str:
    """The Bemis-Murcko scaffold without stereochemistry; empty for a molecule with no ring."""
    flat = Chem.Mol(molecule)
    Chem.RemoveStereochemistry(flat)
    with rdBase.BlockLogs():
        scaffold = MurckoScaffold.GetScaffoldForMol(flat)  # type: ignore[no-untyped-call]
    return Chem.MolToSmiles(scaffold)


def split_molecules(
    identities: Mapping[int, str], labels: Labels, seed: int, fractions: tuple[float, float, float]
) -> Split:
    """Divide rows at random, keeping a molecule's repeats together and classes in proportion."""
    repeats: dict[str, list[int]] = {}
    for row, identity in identities.items():
        repeats.setdefault(identity, []).append(row)
    firsts = [rows[0] for rows in repeats.values()]
    first, *others = labels.objective.targets
    if first.classes and not others:
        split = stratified_split(firsts, labels.values[firsts, 0].tolist(), seed, fractions)
    else:
        split = random_split(firsts, seed, fractions)
    return Split(
        *(sorted(row for each in part for row in repeats[identities[each]]) for part in split)
    )
