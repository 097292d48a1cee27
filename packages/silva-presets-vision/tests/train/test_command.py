import csv
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from silva_train import Run, load
from silva_train.command.main import main

SMALL = ["--hidden-dim", 16, "--batch-size", 8]


def silva(*arguments):
    return main([str(argument) for argument in arguments])


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def photos(tmp_path_factory, draw):
    root = tmp_path_factory.mktemp("photos")
    draw(root / "flat", 30)
    draw(root / "upright", 30, upright=True, size=(20, 14), suffix=".JPG", mode="RGB")
    (root / "flat" / "05 broken.png").write_text("text")
    return root


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert silva("train", "images", photos, "--out", out, "--epochs", 8, *SMALL) == 0
    return Run(out)


def test_the_default_model_learns_at_an_equilibrium(run):
    assert run.metrics["test"]["accuracy"] == 1
    assert run.metrics["skipped_steps"] == 0
    assert max(epoch["val_residual"] for epoch in run.history) < 1e-3
    (layer,) = load(run).layers
    assert (layer.config.backward_mode, layer.lipschitz_bound()) == ("implicit", 0.9)
    assert "05 broken.png" in (run.path / "rejected.csv").read_text("utf-8")


def test_a_new_process_reproduces_the_test_predictions(run, photos, tmp_path):
    out = tmp_path / "predictions.csv"
    command = [sys.executable, "-m", "silva_train", "predict", run.path, photos, "--out", out]
    subprocess.run(command, check=True)
    found, tested = rows(out), rows(run.path / "test_predictions.csv")
    assert (len(found), len(tested)) == (61, 6)
    assert [name for name, row in found.items() if row["error"]] == ["flat/05 broken.png"]
    for name, row in tested.items():
        assert found[name]["prediction"] == row["prediction"] == row["label"]
        shares = [float(one["probability_flat"]) for one in (found[name], row)]
        assert shares[0] == pytest.approx(shares[1], abs=1e-4)


def test_one_file_of_another_size_and_a_folder_of_bad_files(run, photos, tmp_path):
    Image.open(photos / "flat/00.png").resize((300, 200)).convert("RGBA").save(tmp_path / "=1.png")
    assert silva("predict", run.path, tmp_path / "=1.png", "--out", tmp_path / "one.csv") == 0
    assert rows(tmp_path / "one.csv")["'=1.png"]["prediction"] == "flat"
    (tmp_path / "=1.png").write_bytes(b"")
    silva("predict", run.path, tmp_path, "--out", tmp_path / "bad.csv")
    assert rows(tmp_path / "bad.csv")["'=1.png"]["error"] == "is an empty file"


def test_the_report_shows_the_branches_of_the_field(run):
    assert silva("report", run.path) == 0
    assert "feature-map" in (run.path / "report.html").read_text("utf-8")
    (layer,) = run.diagnostics["layers"]
    assert layer["branch_shares"].keys() == {"stimulus", "local", "global"}
    assert 0 < layer["spectral_radius"] < 0.9


@pytest.mark.parametrize("model", ["vector", "conv", "cortex"])
def test_the_presets_are_chosen_and_set_by_flags(photos, tmp_path, model):
    flags = ["--model", model, "--attention-mode", "static", "--max-iter", 3, "--epochs", 1]
    assert silva("train", "images", photos, "--out", tmp_path, *flags, *SMALL) == 0
    loaded = load(tmp_path)
    assert model in type(loaded).__name__.lower()
    assert (loaded.hidden_dims[0], loaded.layers[0].config.max_iter) == (16, 3)
    assert len(rows(tmp_path / "test_predictions.csv")) == 6


def test_resuming_refuses_changed_images(photos, tmp_path, capsys):
    copy = shutil.copytree(photos, tmp_path / "photos")
    start = ["train", "images", copy, "--out", tmp_path / "run", *SMALL]
    assert silva(*start, "--epochs", 1) == 0
    assert silva(*start, "--epochs", 2, "--resume") == 0
    Image.open(copy / "flat/00.png").rotate(90).save(copy / "flat/00.png")
    assert silva(*start, "--epochs", 3, "--resume") == 2
    assert "cannot resume" in capsys.readouterr().err
