"""Every recipe of silva reproduce is valid, and the quick ones reach their level."""

import dataclasses
import os
from pathlib import Path

import pytest

from silva_train import TrainingConfig, reproduce
from silva_train.experiments.catalogue import experiment_names, find_experiment
from silva_train.options import convert_all
from silva_train.registry import load_task, model_options
from silva_train.settings import Choices

NAMES = ["chains", "cifar10", "citeseer", "cluster", "cora", "esol", "mnist", "pubmed", "zinc"]


def test_every_experiment_is_installed():
    assert experiment_names() == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_recipes_hold_only_options_of_their_model(name):
    experiment = find_experiment(name)
    assert {"tuned", "plain"} | ({"paper"} if name != "esol" else set()) <= set(experiment.recipes)
    task, fileless = load_task(experiment.task), dataclasses.replace(experiment, files={})
    for recipe in experiment.recipes:
        chosen = Choices.sort(task, fileless.options(recipe, None) | experiment.files, recipe)
        task.train_options(**chosen.data)
        TrainingConfig(**chosen.training)
        convert_all(chosen.model, model_options(task.models[chosen.model.pop("name")]), recipe)


def test_a_seed_of_cora_is_an_equilibrium_that_beats_the_paper(tmp_path):
    root = Path(os.environ.get("SILVA_DATA", "."))
    if not (root / "Planetoid").exists():
        pytest.skip("SILVA_DATA does not hold Planetoid")
    (seed,) = reproduce("cora", tmp_path, root=root, seeds=1)["seeds"]
    assert seed["val"]["accuracy"] > 0.78
    assert seed["solver"]["val"]["residual"] <= 1e-3
    assert seed["skipped_steps"] == 0
