"""Reading a complex, signals and labels from an npz file."""

import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from silva_operators import SimplicialComplex
from silva_train import UserError
from silva_train.data.arrays import Arrays

_LISTS = ("edges", "triangles")


class Archive(Arrays):
    """An npz file laid out like the flow sets."""

    if_too_large = "split the file, or list edges and triangles in place of dense incidences"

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

    def _numbers(self, name: str) -> NDArray[Any]:
        array = self.read(name)
        if array.dtype.kind not in "biuf":
            raise UserError(f"{self.path}: {name} holds {array.dtype}, but must hold real numbers")
        # torch takes neither foreign byte orders nor every unsigned type.
        return array if array.dtype in (np.int8, np.float32) else array.astype(np.float64)


def _simplices(name: str, array: NDArray[Any]) -> NDArray[np.int64]:
    width = _LISTS.index(name.casefold()) + 2
    if array.size and (array.shape[1:] != (width,) or not (np.floor(array) == array).all()):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be ({name}, {width}) whole vertex numbers"
        )
    return array.astype(np.int64).reshape(-1, width)
