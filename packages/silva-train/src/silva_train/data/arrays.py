"""Reading npz files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from silva_train.errors import UserError, candidates

MAX_BYTES = 4 * 2**30
_UNREADABLE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Arrays:
    """The arrays of an npz file, by name in any letter case. Nothing in it is unpickled."""

    if_too_large = "split the file"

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
        """The same, or an error that lists the file's arrays."""
        if (name := self.find(*wanted)) is None:
            known = candidates(wanted[0], self._members)
            raise UserError(f"{self.path} has no array {' or '.join(map(repr, wanted))}; {known}")
        return name

    def read(self, name: str) -> NDArray[Any]:
        """The array with exactly this name."""
        member = self._members[name]
        if member.file_size > MAX_BYTES:
            raise UserError(
                f"{self.path}: {name} takes {member.file_size / 2**30:.1f} GiB, above the limit of "
                f"{MAX_BYTES / 2**30:g} GiB for an array; {self.if_too_large}"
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

    def texts(self, name: str) -> NDArray[np.str_]:
        """An array's entries as text, in which NaN is blank."""
        array = self.read(name)
        if array.dtype.kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        cells = array.astype(str)
        if array.dtype.kind == "f":
            cells[np.isnan(array)] = ""
        return cells

    def labels(self, name: str, signals: str, samples: int) -> list[list[str]]:
        """Each sample's labels, as the text of a table's cells."""
        array = self.texts(name)
        if array.ndim not in (1, 2) or len(array) != samples or not array.size:
            raise UserError(
                f"{self.path}: {name} has shape {array.shape}, but {signals} has {samples} "
                f"samples; it must be ({samples},) or ({samples}, targets)"
            )
        rows: list[list[str]] = array.reshape(samples, -1).tolist()
        return rows
