import json

import pytest

from silva_train import Run, train


@pytest.fixture
def line(data, tmp_path):
    return "reproduce", "line", "--root", data.parent, "--out", tmp_path


def summary(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_summary_holds_the_means_and_every_seed(silva, line, data, tmp_path):
    result = silva(*line)
    found = summary(tmp_path)
    first, second = (seed["test"]["rmse"] for seed in found["seeds"])
    assert first != second
    assert found["test"]["rmse"] == pytest.approx((first + second) / 2)
    assert found["std"]["test"]["rmse"] == pytest.approx(abs(first - second) / 2)
    assert (found["recipe"], found["changes"]) == ("tuned", {})
    assert f"rmse {found['test']['rmse']:.4g}" in result.out

    options = {"data": data, "target": "y", "model": "silva", "hidden_dim": 6, "epochs": 2}
    alone = train("toy", tmp_path / "alone", options | {"seed": 1})
    assert alone.metrics["test"]["rmse"] == second


def test_a_recipe_extends_another_and_flags_are_recorded(silva, line, tmp_path):
    assert silva(*line, "--recipe", "narrow", "--seeds", 1, "--lr", 0.5).status == 0
    saved = Run(tmp_path / "seed-0").manifest
    assert saved["model"]["options"]["hidden_dim"] == 3
    assert (saved["training"]["epochs"], saved["training"]["lr"]) == (2, 0.5)
    assert list(summary(tmp_path)["changes"]) == ["lr"]
    assert not (tmp_path / "seed-1").exists()


def test_earlier_seeds_are_kept_unless_given_up(silva, refused, line, tmp_path):
    silva(*line, "--seeds", 1)
    before = summary(tmp_path)
    assert "--resume" in refused(*line)
    assert "--hidden-dim was 6" in refused(*line, "--resume", "--recipe", "narrow")
    assert summary(tmp_path) == before

    assert silva(*line, "--resume").status == 0
    assert summary(tmp_path)["seeds"][0] == before["seeds"][0]
    assert len(summary(tmp_path)["seeds"]) == 2
    assert silva(*line, "--overwrite", "--recipe", "narrow").status == 0
    assert summary(tmp_path)["recipe"] == "narrow"


@pytest.mark.parametrize("name", ["metrics.json", "run.json"])
def test_other_files_are_not_replaced(refused, line, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "another --out" in refused(*line, "--resume")
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--recipe", "tund"], "'tuned'"),
        (["--seeds", 0], "at least 1"),
        (["--seed", 3], "--seeds N"),
        (["--devices", 2], "one process"),
        (["--root", "nowhere"], "holds data.csv as --root"),
    ],
)
def test_mistakes_are_named(refused, line, tmp_path, flags, message):
    assert message in refused(*line, *flags)
    assert not list(tmp_path.iterdir())


def test_experiments_are_listed(silva, refused):
    assert "line" in silva("--help").out.partition("installed experiments")[2]
    assert "tuned, narrow" in " ".join(silva("reproduce", "LINE", "--help").out.split())
    assert "'line'" in refused("reproduce", "lime")
