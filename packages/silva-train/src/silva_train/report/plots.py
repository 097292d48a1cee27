"""The report's plots. Each takes a run folder and returns a Matplotlib figure."""

from __future__ import annotations

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from silva_train.errors import UserError
from silva_train.saved.folder import Run

RunPath = str | PathLike[str]

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_NAMED_CLASSES = 30
_TARGETS = 12
_SPLITS = {"train": "training", "val": "validation"}


class NothingToPlot(UserError):
    """The run holds no data for this plot."""


def plot_learning_curves(run: RunPath) -> Figure:
    """Plot the loss, the monitored metric and the solver's residual and steps, by epoch."""
    folder = Run(Path(run))
    history, metrics = folder.history, folder.metrics
    wanted = {
        "loss": "loss",
        metrics["monitor"]: metrics["monitor"].replace("_", " "),
        "residual": "mean relative residual",
        "solver_steps": "mean solver steps",
    }
    panels = {
        name: label for name, label in wanted.items() if not math.isnan(history[-1][f"val_{name}"])
    }
    figure, all_axes = _figure(len(panels), columns=2, height=2.8)
    epochs = [record["epoch"] for record in history]
    for axes, (name, label) in zip(all_axes, panels.items(), strict=True):
        for (split, word), colour in zip(_SPLITS.items(), _COLOURS, strict=False):
            if f"{split}_{name}" in history[0]:
                values = [record[f"{split}_{name}"] for record in history]
                style = "." * (len(epochs) < 20) + ("--" if split == "val" else "-")
                axes.plot(epochs, values, style, color=colour, label=word)
                if name == "residual" and max(values) > 0:
                    axes.set_yscale("log")
        axes.axvline(metrics["best_epoch"], color="grey", linestyle=":", label="best epoch")
        axes.set(xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    all_axes[0].legend(frameon=False)
    return figure


def plot_predictions(run: RunPath) -> Figure:
    """Draw a parity plot or a confusion matrix for each target, up to the twelfth."""
    targets = Run(Path(run)).diagnostics["targets"][:_TARGETS]
    figure, all_axes = _figure(len(targets), columns=2, height=4.4, width=5.0)
    for axes, target in zip(all_axes, targets, strict=True):
        (_confusion if "classes" in target else _parity)(axes, target)
        axes.set_title(_text(target["name"], 45))
    return figure


def plot_residuals(run: RunPath) -> Figure:
    """Plot each layer's largest residual against the solver's step."""
    figure, (axes,) = _figure(1, width=6.5)
    layers = _layers(run, "residuals")
    for index, layer in enumerate(layers):
        label = f"{_text(layer['name'])} ({_text(layer['solver'])})"
        axes.plot(_array(layer["residuals"]), color=_colour(index), marker=".", label=label)
    if any(residual for layer in layers for residual in layer["residuals"]):
        axes.set_yscale("log", nonpositive="mask")
    axes.set(xlabel="solver step", ylabel="\u2016f(z) \u2212 z\u2016")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure


def plot_spectral_radii(run: RunPath) -> Figure:
    """Plot the spectral radius of each layer's Jacobian at its final state."""
    layers = _layers(run, "spectral_radius")
    figure, (axes,) = _figure(1, width=6.5, height=1.0 + 0.45 * len(layers))
    radii = _array([layer["spectral_radius"] for layer in layers])
    bars = axes.barh(range(len(layers)), radii, 0.6, color=[_colour(int(r >= 1)) for r in radii])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="grey", linestyle=":")
    axes.set(xlabel="spectral radius", xlim=(0, 1.12 * np.nanmax([1, *radii])))
    _name_rows(axes, layers)
    return figure


def plot_branch_shares(run: RunPath) -> Figure:
    """Plot each branch's norm as a share of the sum of their norms, layer by layer."""
    layers = _layers(run, "branch_shares")
    figure, (axes,) = _figure(1, width=6.5, height=1.3 + 0.45 * len(layers))
    left = np.zeros(len(layers))
    branches = dict.fromkeys(name for layer in layers for name in layer["branch_shares"])
    for index, name in enumerate(branches):
        shares = np.array([100.0 * (layer["branch_shares"].get(name) or 0) for layer in layers])
        bars = axes.barh(
            range(len(layers)), shares, 0.6, left=left, color=_colour(index), label=_text(name)
        )
        labels = [f"{share:.0f}%" if share >= 6 else "" for share in shares]
        axes.bar_label(bars, labels, label_type="center", color="white")
        left += shares
    axes.set(xlabel="share of the field (%)", xlim=(0, 100))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    _name_rows(axes, layers)
    return figure


def plot_trajectories(run: RunPath) -> Figure:
    """Plot the paths of a few rows of each layer's state, in two principal components."""
    layers = _layers(run, "trajectories")
    figure, all_axes = _figure(len(layers), columns=2, height=3.8)
    for axes, layer in zip(all_axes, layers, strict=True):
        paths = _array(layer["trajectories"])
        for index, path in enumerate(paths):
            axes.plot(*path.T, color=_colour(index), marker=".", markersize=3, linewidth=0.9)
            axes.plot(*path[-1], color=_colour(index), marker="o")
        axes.plot(*paths[:, 0].T, color="black", marker="x", linestyle="")
        first, second = layer["explained_variance"]
        axes.set(xlabel=f"component 1 ({first:.0%})", ylabel=f"component 2 ({second:.0%})")
        axes.set_title(_text(layer["name"], 45))
    return figure


def _parity(axes: Axes, target: dict[str, Any]) -> None:
    true, predicted = _array(target["true"]), _array(target["predicted"])
    axes.scatter(true, predicted, s=14, alpha=0.6, color=_COLOURS[0], linewidths=0)
    limits = (*axes.get_xlim(), *axes.get_ylim())
    span = (min(limits), max(limits))
    axes.plot(span, span, color="grey", linestyle=":")
    axes.set(xlabel="true", ylabel="predicted", xlim=span, ylim=span, aspect="equal")


def _confusion(axes: Axes, target: dict[str, Any]) -> None:
    names = [_text(name, 18) for name in target["classes"]]
    counts = np.zeros((len(names), len(names)))
    for true, predicted, count in target["confusion"]:
        counts[true, predicted] = count
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= _NAMED_CLASSES:
        size = min(10.0, 130 / len(names))
        tilt: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        axes.set_xticks(range(len(names)), names, fontsize=size, **tilt)
        axes.set_yticks(range(len(names)), names, fontsize=size)
        for true, predicted, count in target["confusion"]:
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            axes.text(
                predicted, true, str(count), ha="center", va="center", c=colour, size=0.8 * size
            )


def _layers(run: RunPath, key: str) -> list[dict[str, Any]]:
    layers = [layer for layer in Run(Path(run)).diagnostics["layers"] if key in layer]
    if not layers:
        raise NothingToPlot(f"the model in {Path(run)} has no SILVA layer to take the {key} of")
    return layers


def _figure(
    count: int, *, columns: int = 1, width: float = 4.6, height: float = 3.4
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    all_axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, all_axes


def _name_rows(axes: Axes, layers: list[dict[str, Any]]) -> None:
    axes.set_yticks(range(len(layers)), [_text(layer["name"]) for layer in layers])
    axes.invert_yaxis()


def _text(name: str, most: int = 30) -> str:
    """A user's text on one line, cut to length, and with no ``$`` left to start a formula."""
    line = "".join(character if character.isprintable() else " " for character in name)
    return (line if len(line) <= most else line[: most - 1] + "\u2026").replace("$", r"\$")


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _array(values: Any) -> Any:
    return np.array(values, dtype=float)  # JSON's null, for a number that was not finite, is NaN
