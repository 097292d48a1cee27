"""A complete task in miniature: numeric columns of a table go through one equilibrium layer."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import default_collate

from silva_operators import SILVALayer
from silva_solvers import DEQLayer, SolverConfig
from silva_train import (
    Architecture,
    Chunk,
    Recipe,
    TargetKind,
    TrainingConfig,
    TrainingData,
    UserError,
    option,
    parse_targets,
    random_split,
    read_table,
    stream_table,
    supplied_split,
)


class SilvaNetwork(nn.Module):
    def __init__(
        self, in_dim: int, out_dim: int, hidden_dim: int = 8, dropout: float = 0.0, **solver
    ):
        super().__init__()
        self.layer = SILVALayer(in_dim, hidden_dim, config=SolverConfig(**solver), contraction=0.5)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_dim, out_dim))

    def forward(self, x):
        return self.head(self.layer(x, batch=torch.arange(len(x))))


class Transition(nn.Module):
    """A contraction, but for rows whose first feature is above 100: those have no fixed point."""

    def __init__(self, in_dim, width):
        super().__init__()
        self.stimulus, self.mix = nn.Linear(in_dim, width), nn.Linear(width, width, bias=False)

    def forward(self, z, x):
        settles = torch.tanh(self.stimulus(x) + 0.5 * self.mix(z) / self.mix.weight.norm())
        return torch.where(x[:, :1] > 100, z + 1, settles)


class PlainNetwork(nn.Module):
    def __init__(self, in_dim: int, out_dim: int, width: int = 8, dropout: float = 0.0, **solver):
        super().__init__()
        config = SolverConfig(**{"anderson_batch_dims": 1, **solver})
        self.layer, self.width = DEQLayer(Transition(in_dim, width), config), width
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, out_dim))

    def forward(self, x):
        return self.head(self.layer(x.new_zeros(len(x), self.width), x))


@dataclass(frozen=True)
class PredictOptions:
    data: Path | None = option(None, "a table with the columns x1, x2, ...", positional=True)

    def __post_init__(self):
        if self.data is None:
            raise UserError("name the table to read")


@dataclass(frozen=True)
class TrainOptions(PredictOptions):
    target: tuple[str, ...] = option((), "columns to predict")
    objective: TargetKind = option("auto", "how to read the targets")
    split_column: str | None = option(None, "column of train, val and test")


def encode(table, features):
    columns, errors = [], {}
    for name in features:
        values, problems = table.numbers(name)
        blanks = {row: f"{name} is blank" for row, value in enumerate(values) if math.isnan(value)}
        errors |= blanks | problems
        columns.append(values)
    return torch.tensor(columns).T, errors | table.errors


def chunk_of(table, features):
    x, errors = encode(table, features)
    usable = [row for row in range(len(table)) if row not in errors]
    return Chunk(columns=table.columns, rows=table.rows, inputs=x[usable], errors=errors)


class ToyTask:
    """Rows of numbers."""

    train_options = TrainOptions
    predict_options = PredictOptions

    def __init__(self):
        self.models = {"plain": Architecture(PlainNetwork), "silva": Architecture(SilvaNetwork)}

    def read(self, options, seed):
        table = read_table(options.data, expect=options.target)
        features = [name.lower() for name in table.columns if name.lower().startswith("x")]
        labels = parse_targets(table, options.target, options.objective)
        x, errors = encode(table, features)
        errors |= labels.errors
        rows = [row for row in labels.labelled if row not in errors]
        if options.split_column:
            split, unknown = supplied_split(table, options.split_column, rows, seed)
            errors |= unknown
        else:
            split = random_split(rows, seed)
        train, val, test = ([(x[row], labels.values[row]) for row in part] for part in split)
        return TrainingData(
            description={"features": features},
            objective=labels.objective.fitted(labels.values[split.train]),
            train=train,
            val=val,
            test=test,
            collate=default_collate,
            test_chunks=[chunk_of(table.select(split.test), features)] if test else [],
            bad_rows=table.bad_rows(errors),
        )

    def recipe(self, data, model):
        return Recipe(
            model=model or "plain",
            sizes={"in_dim": len(data.description["features"]), "out_dim": data.objective.out_dim},
            options={"max_iter": 6},
            training=TrainingConfig(epochs=3, lr=0.05, batch_size=32),
        )

    def forward(self, model, inputs):
        return model(inputs)

    def read_inputs(self, options, description, batch_size):
        for table in stream_table(options.data, batch_size, expect=description["features"]):
            yield chunk_of(table, description["features"])
