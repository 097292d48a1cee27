"""Reading a complex, signals and labels from an npz file."""

import itertools
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from silva_operators import SimplicialComplex
from silva_train import UserError, candidates

MAX_BYTES = 4 * 2**30
_LISTS = ("edges", "triangles")
_UNREADABLE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Archive:
    """The arrays of an npz file, by name in any letter case. Nothing in it is unpickled."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as file:
                members = file.infolist()
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from None
        except zipfile.BadZipFile:
            raise UserError(
                f"{path} is not an npz file, or is cut short; save it with numpy.savez"
            ) from None
        self._members = {member.filename.removesuffix(".npy"): member for member in members}

    def find(self, *wanted: str) -> str | None:
        """The file's spelling of the first of these names that it has."""
        folded = {name.casefold(): name for name in self._members}
        found = (name if name in self._members else folded.get(name.casefold()) for name in wanted)
        return next(filter(None, found), None)

    def require(self, *wanted: str) -> str:
        if (name := self.find(*wanted)) is None:
            known = candidates(wanted[0], self._members)
            raise UserError(f"{self.path} has no array {' or '.join(map(repr, wanted))}; {known}")
        return name

    def complex(self) -> SimplicialComplex | None:
        """The complex of B1, B2, ... or else of ``edges`` and ``triangles``, if there is one."""
        matrices = [*itertools.takewhile(bool, (self.find(f"B{r}") for r in itertools.count(1)))]
        missing = f"B{len(matrices) + 1}"
        implied = [f"B{len(matrices) + 2}", *(["triangles"] if len(matrices) == 1 else [])]
        if name := self.find(*implied):
            raise UserError(f"{self.path} has {name} but no {missing}; add that incidence matrix")
        names = [name for name in matrices or map(self.find, _LISTS) if name]
        arrays = [self._numbers(name) for name in names]
        try:
            if matrices:
                return SimplicialComplex.from_incidences(arrays)
            tables = [_simplices(name, array) for name, array in zip(names, arrays, strict=True)]
            complex = SimplicialComplex.from_simplices(tables)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path}: {error}") from None
        for name, table in zip(names, tables, strict=True):
            if (count := complex.num_simplices(table.shape[1] - 1)) != len(table):
                raise UserError(
                    f"{self.path}: {name} has {len(table)} rows, but the complex has {count} "
                    f"{name}; list each exactly once, the sides of all triangles included"
                )
        return complex if names else None

    def signals(self, name: str) -> Tensor:
        """(samples, cells, channels), in float32."""
        array = self._numbers(name)
        if array.ndim not in (2, 3) or 0 in array.shape:
            raise UserError(
                f"{self.path}: {name} has shape {array.shape}, but must be (samples, simplices) or "
                "(samples, simplices, channels), with at least one of each"
            )
        with np.errstate(over="ignore"):
            return torch.from_numpy(np.atleast_3d(array).astype(np.float32))

    def labels(self, name: str, signals: str, samples: int) -> list[list[str]]:
        """Each sample's labels, as the text of a table's cells."""
        array = self._array(name)
        if array.ndim not in (1, 2) or len(array) != samples or not array.size:
            raise UserError(
                f"{self.path}: {name} has shape {array.shape}, but {signals} has {samples} "
                f"samples; it must be ({samples},) or ({samples}, targets)"
            )
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        cells = array.astype(str)
        if array.dtype.kind == "f":
            cells[np.isnan(array)] = ""
        rows: list[list[str]] = cells.reshape(samples, -1).tolist()
        return rows

    def _numbers(self, name: str) -> NDArray[Any]:
        array = self._array(name)
        if array.dtype.kind not in "biuf":
            raise UserError(f"{self.path}: {name} holds {array.dtype}, but must hold real numbers")
        # torch takes neither foreign byte orders nor every unsigned type.
        return array if array.dtype in (np.int8, np.float32) else array.astype(np.float64)

    def _array(self, name: str) -> NDArray[Any]:
        member = self._members[name]
        if member.file_size > MAX_BYTES:
            raise UserError(
                f"{self.path}: {name} takes {member.file_size / 2**30:.1f} GiB, above the limit of "
                f"{MAX_BYTES / 2**30:g} GiB for an array; split the file, or list edges and "
                "triangles in place of dense incidence matrices"
            )
        try:
            with zipfile.ZipFile(self.path) as file, file.open(member) as stream:
                array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
        except _UNREADABLE as error:
            raise UserError(
                f"cannot read {name} from {self.path} ({error}); save plain arrays of numbers or "
                "text, using .toarray() for a sparse matrix"
            ) from None
        return array


def _simplices(name: str, array: NDArray[Any]) -> NDArray[np.int64]:
    width = _LISTS.index(name.casefold()) + 2
    if array.size and (array.shape[1:] != (width,) or not (np.floor(array) == array).all()):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be ({name}, {width}) whole vertex numbers"
        )
    return array.astype(np.int64).reshape(-1, width)
