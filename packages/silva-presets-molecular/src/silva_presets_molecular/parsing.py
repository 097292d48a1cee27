"""Text to RDKit molecules, with a reason for whatever is refused."""

from rdkit import Chem, rdBase

_MAX_ATOMS = 1000
_MAX_CHARACTERS = 20 * _MAX_ATOMS
_SHOWN = 60


def parse_smiles(smiles: str) -> Chem.Mol:
    """The molecule, with implicit hydrogens.

    Raises:
        ValueError: If the text is blank, no SMILES, chemically impossible or too large.
    """
    text = smiles.strip()
    if not text:
        raise ValueError("the SMILES is blank")
    shown = f"the SMILES {text if len(text) <= _SHOWN else text[:_SHOWN] + '...'!r}"
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"{shown} has {len(text)} characters; the limit is {_MAX_CHARACTERS}")
    # RDKit would stop at a space or an odd character, and quietly return the part before it.
    if not (text.isascii() and text.isprintable()):
        odd = next(each for each in text if not (each.isascii() and each.isprintable()))
        raise ValueError(f"{shown} holds the character {odd!a}; remove it")
    options = Chem.SmilesParserParams()
    options.parseName = options.sanitize = options.removeHs = False  # type: ignore[assignment]
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text, options)
    if molecule is None:
        hint = "it holds a space" if " " in text else "check its symbols, brackets and ring numbers"
        raise ValueError(f"{shown} cannot be parsed: {hint}")
    return sanitised(molecule, shown)


def parse_mol_block(block: str) -> Chem.Mol:
    """The same for the structure in one record of an SD file."""
    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
    if molecule is None:
        raise ValueError("the structure is no valid mol block; export it again")
    return sanitised(molecule, "the structure")


def sanitised(molecule: Chem.Mol, shown: str) -> Chem.Mol:
    """A checked copy with implicit hydrogens and perceived stereochemistry."""
    atoms = molecule.GetNumAtoms()
    if not atoms:
        raise ValueError(f"{shown} has no atoms")
    if (heavy := molecule.GetNumHeavyAtoms()) > _MAX_ATOMS or atoms > 4 * _MAX_ATOMS:
        raise ValueError(f"{shown} has {atoms} atoms, {heavy} heavy; the limit is {_MAX_ATOMS}")
    molecule = Chem.Mol(molecule)
    try:
        with rdBase.BlockLogs():
            Chem.SanitizeMol(molecule)
            molecule = Chem.RemoveHs(molecule)
            Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    except (ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{shown} is no possible molecule: {cause}") from None
    return molecule
