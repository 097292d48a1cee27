"""From a file of molecules to training data and to rows to predict."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from rdkit import Chem
from torch import Tensor, nn

from silva_presets_molecular.featurizer import MoleculeFeaturizer
from silva_presets_molecular.geometric import Batch, Data
from silva_presets_molecular.parsing import parse_smiles
from silva_presets_molecular.train.files import stream_molecules
from silva_presets_molecular.train.recipes import MODELS, recipe_for
from silva_presets_molecular.train.splits import scaffold_of, split_molecules
from silva_train import (
    Chunk,
    Labels,
    Recipe,
    Split,
    Table,
    TargetKind,
    TrainingData,
    UserError,
    group_split,
    option,
    parse_targets,
    supplied_split,
)

_log = logging.getLogger("silva_train")
_FRACTIONS = (0.8, 0.1, 0.1)
_TEST_CHUNK = 256


@dataclass(frozen=True)
class PredictOptions:
    """Where the molecules are."""

    data: Path | None = option(None, "a table (.csv, .tsv), .sdf or .smi file", positional=True)
    smiles: str | None = option(None, "the column of SMILES, if its name is not a usual one")

    @property
    def path(self) -> Path:
        if self.data is None:
            raise UserError("name the file of molecules: a table (.csv, .tsv), .sdf or .smi")
        return self.data


@dataclass(frozen=True)
class TrainOptions(PredictOptions):
    """What to learn from them, and how to split and describe them."""

    target: tuple[str, ...] = option((), "columns to predict; blank cells are masked")
    objective: TargetKind = option("auto", "how to read the targets")
    split: Literal["random", "scaffold"] | None = option(None, "how to split; unset, at random")
    fractions: tuple[float, float, float] = option(_FRACTIONS, "shares of train, val and test")
    split_column: str | None = option(None, "column that says train, val or test")
    chemistry: bool = option(
        MoleculeFeaturizer.chemistry, "describe atoms and bonds by more than their types"
    )
    rings: bool = option(MoleculeFeaturizer.rings, "describe the rings of each atom and bond")
    walk_steps: int = option(MoleculeFeaturizer.walk_steps, "random-walk features of each atom")
    contributions: bool = option(
        MoleculeFeaturizer.contributions, "give atoms their share of computed logP, MR and TPSA"
    )

    def __post_init__(self) -> None:
        if self.split_column and (self.split or self.fractions != _FRACTIONS):
            raise UserError("--split-column decides the split; drop --split and --fractions")

    def featurizer(self) -> MoleculeFeaturizer:
        try:
            return MoleculeFeaturizer(
                chemistry=self.chemistry,
                rings=self.rings,
                walk_steps=self.walk_steps,
                contributions=self.contributions,
            )
        except ValueError as error:
            raise UserError(str(error)) from None


class MoleculeTask:
    """Properties of molecules, from a table of SMILES, an SD file or a SMILES file."""

    train_options = TrainOptions
    predict_options = PredictOptions
    models = MODELS

    def read(self, options: TrainOptions, seed: int) -> TrainingData:
        featurizer = options.featurizer()
        needed = [*options.target, *filter(None, [options.split_column])]
        ((table, column),) = stream_molecules(
            options.path, None, smiles=options.smiles, needed=needed
        )
        if column in map(table.find, options.target):
            raise UserError(f"column {column!r} holds the molecules; choose another --target")
        labels = parse_targets(table, options.target, options.objective)
        errors, graphs, keys = dict(labels.errors), {}, {}
        key_of: Callable[[Chem.Mol], str]
        key_of = scaffold_of if options.split == "scaffold" else Chem.MolToSmiles
        labelled = set(labels.labelled)
        for row, molecule in _molecules(table, column, errors):
            if row in labelled:
                graphs[row], keys[row] = featurizer(molecule), key_of(molecule)
        if unlabelled := len(table) - len(errors) - len(graphs):
            _log.warning("%d row(s) of %s have no label and are left out", unlabelled, table.source)
        if errors and not graphs:
            row = min(errors)
            raise UserError(f"no row is usable; {table.where(row)}: {errors[row]}")

        split = _split(table, keys, labels, options, seed, errors)
        train, val, test = ([(graphs[row], labels.values[row]) for row in part] for part in split)
        starts = range(0, len(split.test), _TEST_CHUNK)
        test_tables = (table.select(split.test[at : at + _TEST_CHUNK]) for at in starts)
        return TrainingData(
            description={"smiles": column, "featurizer": asdict(featurizer)},
            objective=labels.objective.fitted(labels.values[split.train]),
            train=train,
            val=val,
            test=test,
            collate=_collate,
            test_chunks=(_chunk(part, column, featurizer) for part in test_tables),
            bad_rows=table.bad_rows(errors),
        )

    def recipe(self, data: TrainingData, model: str | None) -> Recipe:
        featurizer = MoleculeFeaturizer(**data.description["featurizer"])
        return recipe_for(model, featurizer, data.objective, len(data.train))

    def forward(self, model: nn.Module, inputs: Batch) -> Tensor:
        output: Tensor = model(inputs)
        return output

    def read_inputs(
        self, options: PredictOptions, description: Mapping[str, Any], batch_size: int
    ) -> Iterator[Chunk]:
        featurizer = MoleculeFeaturizer(**description["featurizer"])
        for table, column in stream_molecules(
            options.path, batch_size, smiles=options.smiles, likely=[description["smiles"]]
        ):
            yield _chunk(table, column, featurizer)


def _molecules(table: Table, column: str, errors: dict[int, str]) -> Iterator[tuple[int, Chem.Mol]]:
    """Yield each sound row's molecule, and add the reason for any other to ``errors``."""
    for row, smiles in enumerate(table.texts(column)):
        if row in table.errors:
            continue
        try:
            molecule = parse_smiles(smiles)
        except ValueError as error:
            errors[row] = f"{error}; also {errors[row]}" if row in errors else str(error)
        else:
            yield row, molecule


def _split(
    table: Table,
    keys: Mapping[int, str],
    labels: Labels,
    options: TrainOptions,
    seed: int,
    errors: dict[int, str],
) -> Split:
    if options.split_column:
        split, unknown = supplied_split(table, options.split_column, keys, seed)
        errors |= unknown
        if unassigned := len(keys) - sum(map(len, split)) - len(unknown):
            _log.warning("%d row(s) have no %s and are left out", unassigned, options.split_column)
        trained = {keys[row] for row in split.train}
        if seen := sum(keys[row] in trained for row in split.test):
            _log.warning("%d test row(s) repeat a molecule of the training set", seen)
        return split
    if options.split == "scaffold":
        return group_split(keys, list(keys.values()), seed, options.fractions)
    return split_molecules(keys, labels, seed, options.fractions)


def _chunk(table: Table, column: str, featurizer: MoleculeFeaturizer) -> Chunk:
    errors = dict(table.errors)
    graphs = [featurizer(molecule) for _, molecule in _molecules(table, column, errors)]
    inputs = Batch.from_data_list(graphs) if graphs else None
    return Chunk(columns=table.columns, rows=table.rows, inputs=inputs, errors=errors)


def _collate(samples: Sequence[tuple[Data, Tensor]]) -> tuple[Batch, Tensor]:
    graphs, labels = zip(*samples, strict=True)
    return Batch.from_data_list(list(graphs)), torch.stack(labels)
