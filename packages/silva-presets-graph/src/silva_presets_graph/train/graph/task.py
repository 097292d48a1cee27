"""The task that ties the readers to the models."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from silva_presets_graph.contractive_network import ContractiveNetwork
from silva_presets_graph.train.graph.baseline import PlainGAT
from silva_presets_graph.train.graph.columns import warn_of_unseen
from silva_presets_graph.train.graph.datasets import CLUSTER, read_labelled_set, read_named_set
from silva_presets_graph.train.graph.graphs import (
    GraphSet,
    Inputs,
    LabelledGraphs,
    Rows,
    is_one_batch,
    training_nodes,
)
from silva_presets_graph.train.graph.known_labels import recall_labels, remember_labels, with_labels
from silva_presets_graph.train.graph.labels import read_labelled_tables
from silva_presets_graph.train.graph.options import PredictOptions, TrainOptions
from silva_presets_graph.train.graph.probes import classes_are_communities, weigh_evidence
from silva_presets_graph.train.graph.recipes import MODELS, Facts, choose_recipe
from silva_presets_graph.train.graph.samples import Collate, HiddenLabels, chunks, only
from silva_presets_graph.train.graph.scaling import Scaling
from silva_presets_graph.train.graph.tables import Tables
from silva_train import Chunk, Objective, Recipe, TrainingData, UserError
from silva_train.data.layout import fold
from silva_train.options import to_plain
from silva_train.task import Samples

_TEST_CHUNK = 64
_PROBED = 32
_RING_SIZE = 8
_FEW_LABELS = 50  # for each class
# Edges times nodes, for a graph that is encoded once and for one that is encoded in every batch.
_RING_BUDGETS = {True: 5e8, False: 2e6}

_log = logging.getLogger("silva_train")


class GraphTask:
    """Predict nodes or whole graphs, from tables of nodes and edges or a named data set."""

    train_options = TrainOptions
    predict_options = PredictOptions
    models = MODELS

    def read(self, options: TrainOptions, seed: int, /) -> TrainingData:
        """Read, split and encode the graphs."""
        data = (read_labelled_set if options.dataset else read_labelled_tables)(options, seed)
        level, split = data.rows.level, data.split
        if not (split.train and split.val):
            raise UserError("no usable labelled row is left to train or validate; check the split")
        objective = data.objective.fitted(data.labels[split.train])
        scaling = Scaling.fit(
            data.graphs.x[training_nodes(data.graphs, level, split)], data.indicators
        )
        graphs = dataclasses.replace(data.graphs, x=scaling(data.graphs.x))
        labels = torch.stack([only(data.labels, part) for part in split])
        facts = _measure(graphs, data, scaling)
        description = {**data.source, "scaling": scaling}
        if options.known_labels and data.ids is None:
            raise UserError("--known-labels needs the nodes of one graph; drop it")

        collate, known = None, None
        samples: list[Samples]
        if is_one_batch(graphs, level):
            inputs = _join(graphs, facts.words, None, range(len(graphs)))
            seen = only(data.labels, split.train + split.val)
            facts, wanted = _probe(inputs, objective, seen, facts, scaling.varies, len(split.train))
            train: Samples = [(inputs, labels[0])]
            if data.ids and (wanted if options.known_labels is None else options.known_labels):
                _log.info("Predicting from the training labels of other nodes; see --known-labels")
                description["known_labels"] = remember_labels(data.ids, inputs, labels[0])
                description["objective"], known = objective, (objective, labels[0])
                train, inputs = HiddenLabels(inputs, *known), with_labels(inputs, *known)
                facts = dataclasses.replace(
                    facts, in_dim=inputs.x.shape[1], smooth=False, far=False
                )
            samples = [train, [(inputs, labels[1])], [(inputs, labels[2])] if split.test else []]
            _log.info("Nodes: %d train, %d validation, %d test", *map(len, split))
        else:
            collate = Collate(graphs, level, labels)
            samples = [collate.samples(part) for part in range(len(split))]
            first = [samples[0][index] for index in range(min(len(samples[0]), _PROBED))]
            clustered = level == "node" and classes_are_communities(*collate(first), objective)
            facts = dataclasses.replace(facts, batched=len(samples[0]), clustered=clustered)
        tested = torch.isin(data.rows.units, torch.tensor(split.test)).nonzero()[:, 0].tolist()
        join = partial(_join, graphs, facts.words, known)
        return TrainingData(
            description=to_plain(description | {"facts": facts}),
            objective=objective,
            train=samples[0],
            val=samples[1],
            test=samples[2],
            collate=collate,
            test_chunks=chunks(graphs, data.rows, tested, _TEST_CHUNK, join),
            bad_rows=data.bad_rows,
        )

    def recipe(self, data: TrainingData, model: str | None, /) -> Recipe:
        """The defaults of the named model, or of the one that suits the data."""
        return choose_recipe(Facts(**data.description["facts"]), model)

    def forward(self, model: nn.Module, inputs: Inputs, /) -> Tensor:
        """Run any of the task's models."""
        if isinstance(model, ContractiveNetwork):
            return model(inputs.x, inputs.structure)
        x = inputs.x if isinstance(model, PlainGAT) else inputs.x.to_dense()
        output: Tensor = model(x, inputs.edge_index, inputs.batch, num_graphs=inputs.num_graphs)
        return output

    def read_inputs(
        self, options: PredictOptions, description: Mapping[str, Any], batch_size: int, /
    ) -> Iterator[Chunk]:
        """Encode new graphs as the run's were. All are read first, as edges come in any order."""
        facts, scaling = Facts(**description["facts"]), Scaling(**description["scaling"])
        ids: Sequence[str] = ()
        if "dataset" in description:
            graphs, rows = _read_named(options, description)
        elif options.dataset:
            raise UserError("the run was trained on tables; pass --nodes and --edges")
        else:
            tables = Tables.for_predicting(options, description)
            features = description["node_features"], description["graph_features"]
            graphs, rows = tables.encode(*features, facts.level)
            ids = [name for _, name in tables.nodes.keys]
            for table, own in zip((tables.nodes.table, tables.graph_table), features, strict=True):
                if table is not None:
                    warn_of_unseen(table, own)
            for bad in tables.bad_edges:
                _log.warning("Left out the edge of %s: %s", bad.where, bad.reason)
        graphs, known = dataclasses.replace(graphs, x=scaling(graphs.x)), None
        if saved := description.get("known_labels"):
            objective = Objective.from_plain(description["objective"])
            known = objective, recall_labels(saved, ids, graphs.join([0]))
        join = partial(_join, graphs, facts.words, known)
        return chunks(graphs, rows, range(len(rows.units)), batch_size, join)


def _read_named(options: PredictOptions, description: Mapping[str, Any]) -> tuple[GraphSet, Rows]:
    name = description["dataset"]
    if fold(options.dataset or "") != fold(name):
        raise UserError(f"the run knows only the features of {name}; pass --dataset {name}")
    named = read_named_set(options, description["graph_count"])
    return named.graphs, named.rows


def _join(
    graphs: GraphSet, words: bool, known: tuple[Objective, Tensor] | None, members: Sequence[int]
) -> Inputs:
    inputs = graphs.join(members)
    inputs = inputs.with_features(inputs.x.to_sparse()) if words else inputs
    return inputs if known is None else with_labels(inputs, *known)


def _measure(graphs: GraphSet, data: LabelledGraphs, scaling: Scaling) -> Facts:
    nodes, edges = len(graphs.x), sum(part.shape[1] for part in graphs.edges)
    is_whole = is_one_batch(graphs, data.rows.level)
    work = max(graphs.sizes) * (edges + nodes) / (1 if is_whole else len(graphs))
    return Facts(
        level=data.rows.level,
        in_dim=graphs.x.shape[1],
        out_dim=data.objective.out_dim,
        batched=0,
        words=scaling.words,
        smooth=False,
        far=False,
        clustered=False,
        weighted=graphs.weights is not None,
        directed=data.directed,
        balanced=data.source.get("dataset") == CLUSTER,
        ring_size=_RING_SIZE if work <= _RING_BUDGETS[is_whole] and not scaling.words else 0,
        typical_degree=round(max(edges / nodes, 1.0), 1),
        typical_nodes=round(nodes / len(graphs), 1),
    )


def _probe(
    inputs: Inputs,
    objective: Objective,
    labels: Tensor,
    facts: Facts,
    has_features: bool,
    trained: int,
) -> tuple[Facts, bool]:
    """Decide whether to smooth the features, and whether to add the labels of other nodes."""
    found = weigh_evidence(inputs, objective, labels, facts)
    _log.debug("%s", found)
    # The probes also fit the validation labels, which flatters the freer model where few train.
    margin = 0.1 if trained < _FEW_LABELS * facts.out_dim else 0.02
    suffices = found.diffused > max(found.separate - margin, 0.05)
    smooth = has_features and suffices and not facts.directed
    best = max(found.diffused, found.separate)
    if far := has_features and found.carried > max(best, 0) + 0.2:
        smooth, best = True, found.carried
    # Labels tie a model to its graph, so they are used only for a clear gain or for want of else.
    wanted = found.labels > max(best, 0) + 0.1 or (not has_features and best < 0.5)
    return dataclasses.replace(facts, smooth=smooth, far=far), wanted
