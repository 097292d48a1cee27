"""From the ids or measurements of atoms and bonds to vectors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from silva_operators.toolkit import affine_parts, can_read, check_positive, is_plain, opaque

Kind = Literal["atom", "bond"]
Factors = tuple[Tensor, Tensor | None]
"""Vectors as ``features @ basis``, or as ``features`` alone."""
_ARGUMENTS = {"atom": "x", "bond": "edge_attr"}
_TABLE_SEED = 0x7AB1E5ED  # one that no user picks, or an added table would repeat the first


class ColumnEmbedding(nn.Module):
    """Embeds each column of ids in a table of its own, and sums. ``weight`` stacks the tables.

    Given a single size, it takes its number of columns from the first input or loaded weight.
    Floating-point rows that already have its width pass through.
    """

    def __init__(self, kind: Kind, sizes: int | Sequence[int], width: int) -> None:
        super().__init__()
        self.kind, self.width = kind, width
        self.sizes = list(sizes) if isinstance(sizes, Sequence) else [sizes]
        self._may_add_columns = not isinstance(sizes, Sequence)
        for size in self.sizes or [0]:
            check_positive(**{f"num_{kind}_types": size})
        self.weight = nn.Parameter(torch.randn(sum(self.sizes), width))

    def forward(self, features: Tensor) -> Tensor:
        if features.is_floating_point():
            return self._passed(features)
        return functional.embedding(self._table_rows(features), self.weight).sum(1)

    def factors(self, features: Tensor | None) -> Factors:
        """The output as indicators times the tables. None stands for no rows."""
        if features is None:
            return self.weight.new_zeros(0, len(self.weight)), self.weight
        if features.is_floating_point() or len(self.weight) > self.width:
            return self(features), None
        rows = self._table_rows(features)
        return self.weight.new_zeros(len(rows), len(self.weight)).scatter(1, rows, 1), self.weight

    def extra_repr(self) -> str:
        return f"{self.sizes}, {self.width}"

    def _passed(self, features: Tensor) -> Tensor:
        features, kind = _as_columns(features, self.kind), self.kind
        if features.shape[1] != self.width:
            raise ValueError(
                f"{_ARGUMENTS[kind]} is {features.dtype} with {features.shape[1]} columns, but the "
                f"first layer's width is {self.width}. Set {kind}_feature_dim={features.shape[1]} "
                "to project continuous features, or pass ids as integers."
            )
        # The empty sum keeps the tables in the graph, as DistributedDataParallel requires.
        return features.to(self.weight.dtype) + self.weight[:0].sum()

    def _table_rows(self, ids: Tensor) -> Tensor:
        ids = _as_columns(ids, self.kind)
        columns = ids.shape[1]
        if columns != len(self.sizes):
            # Compiled graphs and replicas rely on the shapes that they were built with.
            is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
            is_fixed = torch.compiler.is_compiling() or is_shared or not columns
            if is_fixed or not (self._may_add_columns and isinstance(self.weight, nn.Parameter)):
                raise ValueError(
                    f"{_ARGUMENTS[self.kind]} has {columns} columns of ids, but the model has "
                    f"{len(self.sizes)} table(s) for them. Give num_{self.kind}_types one size per "
                    f"column, or set {self.kind}_feature_dim={columns} if they are not ids."
                )
            self._add_tables(columns)
        if not torch.compiler.is_compiling():
            self._may_add_columns = False
        return _checked_table_rows(ids, self.sizes, self.kind)

    def _add_tables(self, columns: int) -> None:
        # In place, so that an optimiser keeps hold of the weight; from a fixed seed, so that
        # copies of a model stay equal.
        with torch.inference_mode(False), torch.no_grad():
            seeded = torch.Generator().manual_seed(_TABLE_SEED)
            rows = (columns - 1) * len(self.weight)
            added = torch.randn(rows, self.width, generator=seeded, device="cpu")
            self.weight.data = torch.cat([self.weight, added.to(self.weight)])
        self.sizes, self._may_add_columns = self.sizes * columns, False

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        columns = int(state_dict.pop(prefix + "columns", 1))
        if self._may_add_columns and columns > 1:
            self._add_tables(columns)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if len(self.sizes) > 1:
            destination[prefix + "columns"] = torch.tensor(len(self.sizes), device="cpu")


class FeatureProjection(nn.Linear):
    """An affine map of continuous features, whatever their dtype."""

    def __init__(self, kind: Kind, features: int, width: int) -> None:
        check_positive(**{f"{kind}_feature_dim": features})
        super().__init__(features, width)
        self.kind = kind

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(self._checked(input))

    def factors(self, features: Tensor | None) -> Factors:
        """The output as the features times the weights. None stands for no rows."""
        if features is None:
            features = self.weight.new_zeros(0, self.in_features)
        return _with_bias(self._checked(features), self.weight.T, self.bias)

    def _checked(self, features: Tensor) -> Tensor:
        features = _as_columns(features, self.kind)
        if features.shape[1] != self.in_features:
            raise ValueError(
                f"{_ARGUMENTS[self.kind]} has {features.shape[1]} columns, but "
                f"{self.kind}_feature_dim={self.in_features}; make them agree."
            )
        return features.to(self.weight.dtype)


def encode_bonds(encoder: nn.Module, edge_attr: Tensor | None) -> Factors:
    """The bonds' vectors, factored unless the encoder is a user's own or has hooks."""
    for kind in (ColumnEmbedding, FeatureProjection):
        if isinstance(encoder, kind) and is_plain(encoder, kind):
            return encoder.factors(None if edge_attr is None or not len(edge_attr) else edge_attr)
    return encoder(edge_attr), None


def project(factors: Factors, projection: nn.Module) -> Factors:
    """Apply a module to factored vectors, which stay factored if it is a plain Linear."""
    features, basis = factors
    if is_plain(projection, nn.Identity):
        return factors
    if basis is None or not is_plain(projection, nn.Linear):
        return projection(features if basis is None else features @ basis), None
    weight, bias = affine_parts(projection, basis.shape[1], basis)
    return _with_bias(features, basis @ weight.T, bias)


def _with_bias(features: Tensor, basis: Tensor, bias: Tensor | None) -> Factors:
    if bias is None:
        return features, basis
    return functional.pad(features, (0, 1), value=1.0), torch.cat([basis, bias[None]])


def _as_columns(features: Tensor, kind: Kind) -> Tensor:
    if features.dim() not in (1, 2):
        raise ValueError(
            f"{_ARGUMENTS[kind]} has shape {tuple(features.shape)}, but must be ({kind}s,) or "
            f"({kind}s, columns); flatten it."
        )
    return features[:, None] if features.dim() == 1 else features


@opaque(lambda ids, *_: ids.new_empty(ids.shape, dtype=torch.long))
def _checked_table_rows(ids: Tensor, sizes: list[int], kind: str) -> Tensor:
    ids = ids.long().contiguous()
    if can_read(ids) and (outside := (ids < 0) | (ids >= ids.new_tensor(sizes))).any():
        row, column = outside.nonzero()[0].tolist()
        where = f" in column {column}" if len(sizes) > 1 else ""
        found, needed = int(ids[row, column]), int(ids[:, column].max()) + 1
        remedy = "number the types from 0" if found < 0 else f"raise it to at least {needed}"
        raise ValueError(
            f"Row {row} of {_ARGUMENTS[kind]} has the {kind} id {found}{where}, but "
            f"num_{kind}_types={sizes[column]} allows 0 to {sizes[column] - 1}; {remedy}."
        )
    return ids + ids.new_tensor([0, *accumulate(sizes[:-1])])
