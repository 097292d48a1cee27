"""Train SILVA networks, from the ``silva`` command or from Python."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from silva_train.config import TrainingConfig as TrainingConfig
    from silva_train.data.splits import Split as Split
    from silva_train.data.splits import group_split as group_split
    from silva_train.data.splits import random_split as random_split
    from silva_train.data.splits import stratified_split as stratified_split
    from silva_train.data.splits import supplied_split as supplied_split
    from silva_train.data.table import Table as Table
    from silva_train.data.table import read_table as read_table
    from silva_train.data.table import stream_table as stream_table
    from silva_train.data.targets import Labels as Labels
    from silva_train.data.targets import TargetKind as TargetKind
    from silva_train.data.targets import parse_targets as parse_targets
    from silva_train.data.writer import write_table as write_table
    from silva_train.errors import BadRow as BadRow
    from silva_train.errors import UserError as UserError
    from silva_train.errors import candidates as candidates
    from silva_train.experiments.running import reproduce as reproduce
    from silva_train.objective import Objective as Objective
    from silva_train.objective import Target as Target
    from silva_train.options import option as option
    from silva_train.report.page import write_report as write_report
    from silva_train.report.plots import plot_branch_shares as plot_branch_shares
    from silva_train.report.plots import plot_learning_curves as plot_learning_curves
    from silva_train.report.plots import plot_predictions as plot_predictions
    from silva_train.report.plots import plot_residuals as plot_residuals
    from silva_train.report.plots import plot_spectral_radii as plot_spectral_radii
    from silva_train.report.plots import plot_trajectories as plot_trajectories
    from silva_train.saved.folder import Run as Run
    from silva_train.saved.loading import load as load
    from silva_train.saved.predict import predict as predict
    from silva_train.task import Architecture as Architecture
    from silva_train.task import Chunk as Chunk
    from silva_train.task import Recipe as Recipe
    from silva_train.task import Task as Task
    from silva_train.task import TrainingData as TrainingData
    from silva_train.training import fit as fit
    from silva_train.training import train as train

# Imported on first use, so that `silva --help` loads no torch, and predicting no Lightning.
_EXPORTS = {
    "config": ["TrainingConfig"],
    "data.splits": ["Split", "group_split", "random_split", "stratified_split", "supplied_split"],
    "data.table": ["Table", "read_table", "stream_table"],
    "data.targets": ["Labels", "TargetKind", "parse_targets"],
    "data.writer": ["write_table"],
    "errors": ["BadRow", "UserError", "candidates"],
    "experiments.running": ["reproduce"],
    "objective": ["Objective", "Target"],
    "options": ["option"],
    "report.page": ["write_report"],
    "report.plots": [
        "plot_branch_shares",
        "plot_learning_curves",
        "plot_predictions",
        "plot_residuals",
        "plot_spectral_radii",
        "plot_trajectories",
    ],
    "saved.folder": ["Run"],
    "saved.loading": ["load"],
    "saved.predict": ["predict"],
    "task": ["Architecture", "Chunk", "Recipe", "Task", "TrainingData"],
    "training": ["fit", "train"],
}

if not TYPE_CHECKING:
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
