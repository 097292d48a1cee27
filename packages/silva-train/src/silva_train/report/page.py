"""``report.html``: one file with no scripts and no links to anything outside it."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from silva_train.files import atomic
from silva_train.report import plots
from silva_train.saved.folder import REPORT, Run

_PLOTS: dict[str, Callable[[Run], Figure]] = {
    "learning": plots.plot_learning_curves,
    "predictions": plots.plot_predictions,
    "residuals": plots.plot_residuals,
    "radii": plots.plot_spectral_radii,
    "shares": plots.plot_branch_shares,
    "trajectories": plots.plot_trajectories,
}


def write_report(run: plots.RunPath) -> Path:
    """Write ``report.html`` in a run folder, from that folder alone, and return its path."""
    folder = Run(Path(run))
    figures = {}
    # Text stays text in the SVG, so the browser draws scripts that Matplotlib's font lacks.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for name, plot in _PLOTS.items():
            try:
                figures[name] = _embed(plot(folder))
            except plots.NothingToPlot:
                continue
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        name=folder.path.resolve().name,
        manifest=folder.manifest,
        metrics=folder.metrics,
        diagnostics=folder.diagnostics,
        figures=figures,
    )
    with atomic(folder.path / REPORT) as partial:
        partial.write_text(page, "utf-8")
    return folder.path / REPORT


def _embed(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
