"""What a domain package provides so that ``silva train NAME`` and ``silva predict`` work.

A task reads files and names models. The engine does the rest: flags and config files, batching
and DDP, the loss and metrics, early stopping, resuming, the run folder and the report.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from silva_train.config import TrainingConfig
from silva_train.errors import BadRow

if TYPE_CHECKING:
    from torch import Tensor, nn

    from silva_train.objective import Objective


class Samples(Protocol):
    """A list or a map-style ``Dataset``."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Consecutive rows of a prediction's input, with the model's input for those that are usable.

    Attributes:
        columns: The input's column names, the same in every chunk.
        rows: Every row's cells, bad rows included; they are copied to the output.
        inputs: For `Task.forward`. Not looked at when every row has an error.
        errors: The reason why a row cannot be predicted, by its position in ``rows``.
        outputs: For each row without an error, in order, its row in the model's output. By default
            they correspond one to one; a chunk of only the test nodes of a graph lists them here.
        systems: For each row of the model's output, the system that it was solved in, such as a
            node's graph. Needed only when there are several systems with several rows each.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    inputs: Any
    errors: Mapping[int, str] = field(default_factory=dict)
    outputs: Sequence[int] | None = None
    systems: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """What `Task.read` makes of the user's files.

    A *batch* is a pair ``(inputs, targets)``. ``inputs`` goes to `Task.forward`. ``targets`` has a
    row for each row of the model's output, as described in `Objective`: numbers in the user's
    units, classes as indices, and NaN (or a negative class) where there is no label. So the three
    splits of one graph share their inputs and differ in which targets are masked.

    Attributes:
        description: JSON-ready facts that `Task.read_inputs` needs to encode new data in the same
            way: column names, vocabularies, feature scaling. Saved in the run folder.
        objective: The targets, already fitted to the training split with `Objective.fitted`.
        train: The training samples. Randomness must come from the global generators of torch,
            NumPy or ``random``, which the engine seeds for each epoch.
        val: The validation samples.
        test: The test samples; may be empty.
        collate: Makes a batch of a list of samples. ``None`` says that each sample is a ready
            batch, as in full-batch training, where each split is a list of one.
        augment: Applied to the ``inputs`` of each training batch.
        test_chunks: The test rows as `Task.read_inputs` would give them, best as a generator.
            They are read once, after training, to write ``test_predictions.csv``.
        bad_rows: Everything left out. The engine lists them and saves the list.
    """

    description: Mapping[str, Any]
    objective: Objective
    train: Samples
    val: Samples
    test: Samples
    collate: Callable[[list[Any]], Any] | None
    augment: Callable[[Any], Any] | None = None
    test_chunks: Iterable[Chunk] = ()
    bad_rows: Sequence[BadRow] = ()


@dataclass(frozen=True)
class Architecture:
    """A model that ``--model NAME`` can choose.

    Every named argument of ``build`` is a flag and a key of ``[model]``, converted according to
    its annotation. If it takes ``**options``, so is every field of ``SolverConfig``.

    Attributes:
        build: A preset class, or a function that returns a module. It gets keywords only.
        passes_to: The preset to which ``build`` hands its ``**options``, if it wraps one; that
            preset's named arguments are then options too.
        supplies: Arguments of ``passes_to`` that ``build`` fills in itself, so users cannot.
    """

    build: Callable[..., nn.Module]
    passes_to: Callable[..., nn.Module] | None = None
    supplies: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A task's defaults for one data set. The model is ``build(**sizes, **options)``.

    Both mappings are JSON-ready. They are saved with the user's changes, and loading a run builds
    its model from what was saved, so changing a recipe never changes a trained model.

    Attributes:
        model: A key of `Task.models`.
        sizes: Arguments that the data decide, such as ``in_dim`` and ``objective.out_dim``.
        options: Arguments that users may override. When a user moves ``backward_mode`` away from
            unrolled, a ``max_iter`` given here is dropped, so that the solver can converge.
        training: Settings that users may override.
    """

    model: str
    sizes: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    training: TrainingConfig = field(default_factory=TrainingConfig)


class Task(Protocol):
    """One kind of data for ``silva train``. The first line of its docstring is its help.

    Register a class that takes no arguments, without inheriting from this Protocol::

        [project.entry-points."silva.tasks"]
        molecules = "silva_presets_molecular.train:MoleculeTask"

    Problems with the user's files are raised as `UserError`.
    """

    @property
    def train_options(self) -> type[Any]:
        """A dataclass of `option` fields: the flags of ``silva train NAME`` that locate data."""

    @property
    def predict_options(self) -> type[Any]:
        """The same for ``silva predict RUN``."""

    @property
    def models(self) -> Mapping[str, Architecture]:
        """The models on offer, by name."""

    def read(self, options: Any, seed: int, /) -> TrainingData:
        """Read and split the data, given an instance of `train_options`.

        The same options and seed must give the same result: each DDP process calls this, and so
        does a resumed run.
        """

    def recipe(self, data: TrainingData, model: str | None, /) -> Recipe:
        """Return the defaults for the named model or, given ``None``, for the best on ``data``."""

    def forward(self, model: Any, inputs: Any, /) -> Tensor:
        """Return the model's raw output, of shape ``(rows, objective.out_dim)`` or ``(rows,)``.

        The engine has moved ``inputs`` to the model's device and floating-point type. They may be
        tensors, tuples, lists, dicts, PyG data, or objects with ``to(device=, dtype=)``.
        """

    def read_inputs(
        self, options: Any, description: Mapping[str, Any], batch_size: int, /
    ) -> Iterable[Chunk]:
        """Yield every row to predict, in order, holding about one batch in memory at a time.

        Args:
            options: An instance of `predict_options`.
            description: `TrainingData.description`, as JSON gives it back.
            batch_size: The number of samples that a chunk should hold.
        """
