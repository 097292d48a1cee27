import base64
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import silva_train
from silva_operators import SILVALayer
from silva_solvers import SolverConfig
from silva_train import Objective, Run, TrainingConfig, UserError, fit, write_report
from silva_train.report.diagnostics import describe_layers


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            if name in ("src", "href"):
                encoded = re.fullmatch(r"data:image/svg\+xml;base64,(.*)", value)[1]
                self.images.append(ElementTree.fromstring(base64.b64decode(encoded)))

    def handle_data(self, data):
        self.text += data


def test_diagnostics_match_dense_algebra():
    torch.manual_seed(0)
    config = SolverConfig(max_iter=6, tol=0)
    layer = SILVALayer(
        3, 4, local=None, self_term="linear", config=config, normalize=False
    ).double()
    x = torch.randn(5, 3).double()
    (found,) = describe_layers(layer, lambda: layer(x))

    states = [torch.zeros(5, 4).double()]
    for _ in range(7):
        states.append(layer.f(states[-1], x).detach())
    path = torch.stack(states)
    assert found["residuals"] == pytest.approx(path.diff(dim=0).norm(dim=(1, 2)).tolist())
    jacobian = torch.autograd.functional.jacobian(lambda z: layer.f(z, x), states[6])
    radius = torch.linalg.eigvals(jacobian.reshape(20, 20)).abs().max().item()
    assert found["spectral_radius"] == pytest.approx(radius, rel=0.02)
    y = states[6].tanh()
    terms = [layer.stimulus(x), layer.self_term(y), layer.global_term(y).expand(5, 4)]
    norms = torch.stack([term.norm() for term in terms])
    shares = dict(zip(["stimulus", "self", "global"], (norms / norms.sum()).tolist(), strict=True))
    assert found["branch_shares"] == pytest.approx(shares)
    variances = torch.linalg.eigvalsh(path[:7].reshape(-1, 4).T.cov()).flip(0)
    drawn = torch.tensor(found["trajectories"]).reshape(-1, 2).var(dim=0)
    assert drawn.tolist() == pytest.approx(variances[:2].tolist(), rel=1e-4)
    explained = (variances[:2] / variances.sum()).tolist()
    assert found["explained_variance"] == pytest.approx(explained, rel=1e-4)


def test_the_plots_show_the_runs_numbers(trained, read_csv):
    run, rows = Run(trained), read_csv(trained / "test_predictions.csv")
    parity, confusion = silva_train.plot_predictions(trained).axes
    points = [[float(row["y"]), float(row["prediction_y"])] for row in rows]
    assert parity.collections[0].get_offsets().data == pytest.approx(
        torch.tensor(points).numpy(), rel=1e-4
    )
    right = sum(
        int(text.get_text()) for text in confusion.texts if len(set(text.get_position())) == 1
    )
    assert right == sum(row["kind"] == row["prediction_kind"] for row in rows)
    curve = silva_train.plot_learning_curves(trained).axes[0].lines[1].get_ydata()
    assert list(curve) == [record["val_loss"] for record in run.history]
    (bar,) = silva_train.plot_spectral_radii(trained).axes[0].patches
    assert 0 < bar.get_width() <= 0.5  # the layer's contraction
    shares = silva_train.plot_branch_shares(trained).axes[0].patches
    assert sum(share.get_width() for share in shares) == pytest.approx(100)


def test_the_report_needs_only_the_folder_and_keeps_users_text_as_text(silva, trained, tmp_path):
    out = shutil.copytree(trained, tmp_path / "run")
    names = {"kind": "<script>alert(1)</script>", "up": "$\\oops$ & <b>猫", "toy": "uninstalled"}
    for file in ("run.json", "metrics.json", "diagnostics.json"):
        text = (out / file).read_text()
        for old, new in names.items():
            text = text.replace(f'{old}"', json.dumps(new)[1:])
        (out / file).write_text(text)
    assert silva("report", out).status == 0
    page = Page(out / "report.html")
    assert len(page.images) == 6
    assert not page.tags & {"script", "link", "b"}
    assert names["kind"] in page.text
    assert {names["kind"], names["up"]} < set(page.images[1].itertext())


def test_a_model_without_solves_gets_the_plots_that_apply(tmp_path):
    batches = [(torch.randn(8, 2), torch.randn(8))]
    config, objective = TrainingConfig(epochs=1), Objective.regression()
    run = fit(nn.Linear(2, 1), batches, batches, objective=objective, out=tmp_path, config=config)
    assert len(Page(write_report(run)).images) == 2
    with pytest.raises(UserError, match="no SILVA layer"):
        silva_train.plot_spectral_radii(run)
