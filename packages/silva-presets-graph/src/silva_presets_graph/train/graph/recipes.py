"""The model and the training settings that suit a data set."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from silva_presets_graph.diffusion_network import SILVADiffusionNetwork
from silva_presets_graph.inputs import Task
from silva_presets_graph.message_network import SILVAMessageNetwork
from silva_presets_graph.preset_network import SILVAGraphPresetNetwork
from silva_presets_graph.train.graph.baseline import PlainGAT
from silva_train import Architecture, Recipe, TrainingConfig, UserError

MODELS = {
    "diffusion": Architecture(SILVADiffusionNetwork),
    "message": Architecture(SILVAMessageNetwork),
    "paper": Architecture(SILVAGraphPresetNetwork),
    "gat": Architecture(PlainGAT),
}

_WIDTH = 64
_STEPS = 800
_DENSE_DEGREE = 15


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a recipe depends on.

    Attributes:
        level: What is predicted.
        in_dim: The width of the encoded features.
        out_dim: The width of the output.
        batched: The number of training graphs, or 0 if every step sees all the data.
        words: Whether the features are a bag of words.
        smooth: Whether smoothing the features over the graph explains the labels best.
        far: Whether it must carry them over many more hops than usual.
        clustered: Whether there are many graphs whose classes are communities.
        weighted: Whether edges have weights.
        directed: Whether they have directions.
        balanced: Whether the score is the mean recall of the classes.
        ring_size: The longest ring that it is affordable to count.
        typical_degree: The mean degree.
        typical_nodes: The mean number of nodes in a graph.
    """

    level: Task
    in_dim: int
    out_dim: int
    batched: int
    words: bool
    smooth: bool
    far: bool
    clustered: bool
    weighted: bool
    directed: bool
    balanced: bool
    ring_size: int
    typical_degree: float
    typical_nodes: float


def choose_recipe(facts: Facts, model: str | None) -> Recipe:
    """The defaults of the named model, or of the one that suits the data."""
    model = model or ("diffusion" if facts.smooth else "message")
    is_contractive = model in ("diffusion", "message")
    if facts.weighted and not is_contractive:
        raise UserError(f"the model {model!r} reads no edge weights; --ignore their column")
    options, training = _RECIPES[model](facts)
    if facts.balanced:
        training = replace(training, monitor="balanced_accuracy", balance_classes=True)
    sizes: dict[str, Any] = {"in_dim": facts.in_dim, "out_dim": facts.out_dim, "task": facts.level}
    if is_contractive:
        sizes |= {"edge_weights": facts.weighted, "directed": facts.directed}
        options |= {"normalize_input": facts.words}
        if facts.level == "graph":
            options |= {"typical_nodes": facts.typical_nodes}
    options = {"hidden_dim": _WIDTH} | options
    return Recipe(model=model, sizes=sizes, options=options, training=training)


def _diffusion(facts: Facts) -> tuple[dict[str, Any], TrainingConfig]:
    options: dict[str, Any] = {"contraction": 0.9, "solver": "anderson"}
    if facts.batched:
        return options | {"input_dropout": 0.0, "dropout": 0.1}, _in_batches(facts)
    training = TrainingConfig(
        epochs=250, patience=100, lr=0.01, weight_decay=2.5e-3, average_decay=0.95
    )
    if facts.far:
        # Along a path, each step carries news one hop, whatever the solver.
        options = {"contraction": 0.99, "solver": "picard", "backward_solver": "picard"}
        return options | {"input_dropout": 0.0, "dropout": 0.0}, replace(training, weight_decay=0.0)
    if facts.words:
        return options | {"input_dropout": 0.8, "dropout": 0.8}, training
    return options | {"input_dropout": 0.0, "dropout": 0.2}, replace(training, weight_decay=2e-4)


def _message(facts: Facts) -> tuple[dict[str, Any], TrainingConfig]:
    options: dict[str, Any] = {
        "ring_size": facts.ring_size,
        "typical_degree": facts.typical_degree,
    }
    if not facts.batched:
        options |= {"dropout": 0.3, "input_dropout": 0.5 if facts.words else 0.0}
        return options, TrainingConfig(epochs=300, patience=60, lr=0.005, weight_decay=5e-4)
    if facts.level == "node" and facts.typical_degree > _DENSE_DEGREE:
        # In a dense graph every node is on many rings, and counting them is dear.
        options |= {"num_layers": 4, "contrast": True, "ring_size": 0}
        if facts.clustered:
            options |= {"num_layers": 2, "hidden_dim": 32, "communities": True}
        return options, _in_batches(facts)
    return options, _in_batches(facts)


def _paper(facts: Facts) -> tuple[dict[str, Any], TrainingConfig]:
    """The paper's initialisation and protocol."""
    # The protocol names no weight decay; this one did best on Cora's validation nodes.
    training = TrainingConfig(
        epochs=100, patience=20, lr=0.01, weight_decay=0.01, schedule="step", decay_epochs=50
    )
    if facts.batched:
        training = TrainingConfig(
            epochs=50, patience=10, batch_size=32, schedule="plateau", decay_epochs=5
        )
    return {"init": "paper"}, training


def _gat(facts: Facts) -> tuple[dict[str, Any], TrainingConfig]:
    """On one graph, the settings of Velickovic et al. (arXiv:1710.10903)."""
    if facts.batched:
        return {"num_layers": 4, "dropout": 0.0}, _in_batches(facts)
    training = TrainingConfig(epochs=300, patience=100, lr=0.005, weight_decay=5e-4, clip_norm=None)
    return {"normalize_input": facts.words}, training


def _in_batches(facts: Facts) -> TrainingConfig:
    """About the same number of steps for any small set, and several epochs for a large one."""
    size = 16 if facts.batched < 2000 else 32
    epochs = min(max(round(_STEPS / math.ceil(facts.batched / size)), 10), 80)
    return TrainingConfig(
        epochs=epochs,
        patience=max(epochs // 2, 10),
        batch_size=size,
        lr=3e-3,
        optimizer="adamw",
        weight_decay=0.01,
        schedule="cosine",
        warmup_epochs=0.5,
    )


_RECIPES: dict[str, Callable[[Facts], tuple[dict[str, Any], TrainingConfig]]] = {
    "diffusion": _diffusion,
    "message": _message,
    "paper": _paper,
    "gat": _gat,
}
