"""Named data sets: those of PyTorch Geometric, read from their raw files, and generated ones."""

import logging
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from silva_presets_graph.chains import draw_chains
from silva_presets_graph.cluster import draw_cluster_graph
from silva_presets_graph.inputs import Task
from silva_presets_graph.train.graph.graphs import (
    GraphSet,
    LabelledGraphs,
    Rows,
    draw_split,
    refuse_fractions,
)
from silva_presets_graph.train.graph.options import PredictOptions, TrainOptions
from silva_presets_graph.train.graph.topology import merge_edges
from silva_train import Objective, Split, UserError, candidates
from silva_train.data.layout import fold
from silva_train.data.splits import Fractions

CLUSTER, CHAINS = "CLUSTER", "Chains"
_CLUSTER_GRAPHS = 12_000
_FEWEST_CLUSTER_GRAPHS = 12
_LOADERS = {
    **dict.fromkeys(("Cora", "CiteSeer", "PubMed"), "Planetoid"),
    **dict.fromkeys(("Computers", "Photo"), "Amazon"),
    **dict.fromkeys(("CS", "Physics"), "Coauthor"),
    **dict.fromkeys(("cornell", "texas", "wisconsin"), "WebKB"),
    **dict.fromkeys(
        ("roman_empire", "amazon_ratings", "minesweeper", "tolokers", "questions"),
        "HeterophilousGraphDataset",
    ),
}
"""By the folder that each gets. Any other name is taken for a set of the TU collection."""

_log = logging.getLogger("silva_train")


@dataclass(frozen=True)
class NamedSet:
    """A data set as published.

    Attributes:
        name: In its own spelling.
        graphs: With their features.
        level: What ``y`` describes.
        y: (units,) classes, or (units, targets) numbers.
        split: The published split, if there is one.
        fractions: The published shares of a random split, if there are any.
        directed: Whether its edges have directions.
    """

    name: str
    graphs: GraphSet
    level: Task
    y: Tensor
    split: Split | None
    fractions: Fractions | None = None
    directed: bool = False

    @property
    def objective(self) -> Objective:
        """Classes named by their numbers, or numeric targets."""
        if not self.y.is_floating_point():
            return Objective.classification(int(self.y.max()) + 1)
        count = self.y.shape[1]
        return Objective.regression(*(f"y{index}" for index in range(count) if count > 1))

    @property
    def rows(self) -> Rows:
        """Each unit's number, and its labels."""
        targets, labels = self.objective.targets, self.y.reshape(len(self.y), -1)

        def cells(unit: int) -> list[str]:
            pairs = zip(targets, labels[unit].tolist(), strict=True)
            return [str(unit), *(target.spell(label) for target, label in pairs)]

        columns = [self.level, *(target.name for target in targets)]
        return Rows(level=self.level, columns=columns, cells=cells, units=torch.arange(len(labels)))


def read_labelled_set(options: TrainOptions, seed: int) -> LabelledGraphs:
    """Read ``--dataset`` for training."""
    named = read_named_set(options, options.graph_count)
    objective, split = named.objective, named.split
    labels = objective.labels(named.y)
    if split is None:
        fractions = options.fractions or named.fractions
        split = draw_split(named.graphs, named.level, objective, labels, seed, fractions)
    else:
        refuse_fractions(options.fractions, named.name)
    return LabelledGraphs(
        graphs=named.graphs,
        rows=named.rows,
        objective=objective,
        labels=labels,
        split=split,
        source={"dataset": named.name, "graph_count": options.graph_count},
        directed=named.directed,
    )


def read_named_set(options: PredictOptions, graph_count: int | None) -> NamedSet:
    """Generate CLUSTER or Chains, or read any other set from ``--root``."""
    assert options.dataset is not None
    generated = {fold(name): name for name in (CLUSTER, CHAINS)}.get(fold(options.dataset))
    if generated and (options.root or options.download):
        _log.warning("%s is generated, so nothing is read or downloaded", generated)
    if generated == CLUSTER:
        return _generate_cluster(_CLUSTER_GRAPHS if graph_count is None else graph_count)
    if graph_count is not None:
        raise UserError(f"--graph-count is for CLUSTER alone; drop it for {options.dataset}")
    if generated == CHAINS:
        chains, shares = draw_chains(), (0.05, 0.1, 0.85)
        return NamedSet(CHAINS, _graph_set([chains]), "node", chains["y"], None, shares, True)
    if options.root is None:
        raise UserError(f"name the folder that holds {options.dataset}/raw with --root")
    known = {fold(name): name for name in _LOADERS}.get(fold(options.dataset))
    folder = _find_folder(options.root, known or options.dataset, options.download)
    name = known or folder.name
    try:
        return _from_graphs(name, _load(name, folder / "raw", options.download))
    except UserError:
        raise
    except Exception as error:  # The loaders fail in many ways on a damaged file.
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise UserError(
            f"cannot read {name} from {folder / 'raw'} ({reason}); replace its files"
        ) from error


def _generate_cluster(count: int) -> NamedSet:
    """The same graphs whatever the run's seed; the last two twelfths validate and test."""
    if count < _FEWEST_CLUSTER_GRAPHS:
        raise UserError(f"--graph-count is {count}, but must be at least {_FEWEST_CLUSTER_GRAPHS}")
    generator, drawn = torch.Generator().manual_seed(0), []
    for _ in range(count):
        graph = draw_cluster_graph(generator)
        drawn.append(graph | {"edge_index": graph["edge_index"].int()})
    graphs = _graph_set(drawn)
    first_val, first_test = (sum(graphs.sizes[: count - held * (count // 12)]) for held in (2, 1))
    nodes = list(range(len(graphs.x)))
    split = Split(nodes[:first_val], nodes[first_val:first_test], nodes[first_test:])
    return NamedSet(CLUSTER, graphs, "node", torch.cat([graph["y"] for graph in drawn]), split)


def _find_folder(root: Path, name: str, download: bool) -> Path:
    """The set's folder in any letter case: in ``root``, one level down, or ``root`` itself."""
    present = [raw.parent for place in ("*/raw", "*/*/raw", "raw") for raw in root.glob(place)]
    matches = [folder for folder in present if fold(folder.resolve().name) == fold(name)]
    if matches:
        return matches[0].resolve()
    if download:
        return root / name
    names = dict.fromkeys([*(folder.name for folder in present), *_LOADERS, CLUSTER, CHAINS])
    if name in names:
        hint = f"found {sorted(folder.name for folder in present)[:12] or 'no data set'}"
    else:
        hint = candidates(name, names)
    raise UserError(
        f"there is no {root / name / 'raw'}: pass the folder that holds {name}/raw as --root, or "
        f"add --download; {hint}"
    )


def _load(name: str, raw: Path, download: bool) -> list[dict[str, Any]]:
    """Run the set's own loader, which writes only to a temporary folder unless it downloads."""
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
        # Deprecations inside PyTorch Geometric, and in the old pickles, are not the user's.
        warnings.simplefilter("ignore")
        from torch_geometric import datasets

        loader = getattr(datasets, _LOADERS.get(name, "TUDataset"))

        def fetch(dataset: Any) -> None:
            if not download:
                missing = next(path for path in dataset.raw_paths if not Path(path).exists())
                raise UserError(f"{name} lacks the file {missing}; restore it, or add --download")
            loader.download(dataset)

        changes = {
            "raw_dir": str(raw),
            "processed_dir": scratch,
            "download": fetch,
            "log": property(lambda _: False, lambda *_: None),
        }
        extra = {} if name in _LOADERS else {"use_node_attr": True}
        dataset = type(loader.__name__, (loader,), changes)(scratch, name, **extra)
        return [graph.to_dict() | {"num_nodes": graph.num_nodes} for graph in dataset]


def _from_graphs(name: str, graphs: list[dict[str, Any]]) -> NamedSet:
    first = graphs[0]
    if "y" not in first:
        raise UserError(f"{name} has no labels to learn; choose another --dataset")
    if "edge_attr" in first and first["edge_attr"].numel():
        _log.warning("%s has edge features, which the graph models do not read", name)
    for graph in graphs:
        pairs, count = graph["edge_index"], graph["num_nodes"]
        graph["edge_index"], _ = merge_edges(pairs, torch.ones(pairs.shape[1]), count, False)
        graph.setdefault("x", torch.empty(count, 0))
    y = torch.cat([graph["y"] for graph in graphs])
    split = None
    if "train_mask" in first:
        # Of several published splits, the first.
        masks = (first[f"{part}_mask"].reshape(len(y), -1)[:, 0] for part in Split._fields)
        split = Split(*(mask.nonzero()[:, 0].tolist() for mask in masks))
    level: Task = "node" if name in _LOADERS else "graph"
    y = y.reshape(len(y), -1) if y.is_floating_point() else y
    return NamedSet(name, _graph_set(graphs), level, y, split)


def _graph_set(graphs: Sequence[Mapping[str, Tensor]]) -> GraphSet:
    return GraphSet(
        torch.cat([graph["x"] for graph in graphs]),
        [len(graph["x"]) for graph in graphs],
        [graph["edge_index"] for graph in graphs],
    )
