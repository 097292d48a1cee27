"""Molecule files of any format, as tables with a column of SMILES."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from silva_presets_molecular.train.sdf import stream_sdf
from silva_presets_molecular.train.smi import stream_smi
from silva_train import Table, UserError, stream_table

_USUAL_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "smile", "smi", "structure", "mol")
_SD_SUFFIXES = (".sdf", ".sd", ".mol")
_SMILES_SUFFIXES = (".smi", ".smiles", ".ism", ".cxsmiles")


def stream_molecules(
    path: Path,
    size: int | None,
    *,
    smiles: str | None,
    likely: Sequence[str] = (),
    needed: Sequence[str] = (),
) -> Iterator[tuple[Table, str]]:
    """Yield ``size`` rows at a time, or all at once, with the name of the SMILES column.

    Args:
        path: A table, an SD file or a SMILES file, told apart by the suffix.
        size: The rows in a table.
        smiles: The column that the user named, if any.
        likely: Otherwise, names to try before the usual ones.
        needed: The other columns that will be read.
    """
    suffix = path.suffix.casefold()
    if suffix in (".gz", ".zip", ".bz2", ".xz"):
        raise UserError(f"{path} is compressed; unpack it and pass the file inside")
    names = [smiles] if smiles else [*likely, *_USUAL_NAMES]
    is_sdf = suffix in _SD_SUFFIXES
    try:
        if is_sdf:
            tables = stream_sdf(path, size, read_structures=not smiles)
        elif suffix in _SMILES_SUFFIXES:
            tables = stream_smi(path, size, names, smiles_only=not needed)
        else:
            tables = stream_table(path, size, expect=[*names, *needed])
        for table in tables:
            if is_sdf and not smiles:
                yield table, table.columns[1]
            else:
                yield table, table.column(*names, flag="--smiles")
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise UserError(
            f"{path} is not UTF-8 text (it has the byte 0x{byte:02x}); save it as UTF-8"
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
