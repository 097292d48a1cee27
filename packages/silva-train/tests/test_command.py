import dataclasses
import json
import shutil

import pytest
import torch

from silva_solvers import SolverConfig
from silva_train import Run, TrainingConfig, load, registry


@pytest.fixture
def train(data, tmp_path):
    """The arguments of a short run in ``tmp_path / "run"``."""
    return ["train", "toy", data, "--target", "y", "--out", tmp_path / "run", "--epochs", 1]


def test_help_imports_no_torch(python):
    result = python("-X", "importtime", "-m", "silva_train", "--help")
    assert result.returncode == 0
    assert "silva train TASK" in result.stdout
    assert "toy" in result.stdout
    assert "torch" not in result.stderr


def test_a_tasks_help_lists_every_option(silva, trained):
    shown = silva("train", "toy", "--help")
    names = [
        field.name for cls in (SolverConfig, TrainingConfig) for field in dataclasses.fields(cls)
    ]
    assert shown.status == 0
    for name in [*names, "hidden_dim", "split_column"]:
        assert "--" + name.replace("_", "-") in shown.out
    assert "Damping, in (0, 1]" in shown.out
    assert "a table with the columns" in silva("predict", trained, "--help").out


def test_a_run_learns_and_describes_itself(trained):
    run = Run(trained)
    assert run.metrics["test"]["rmse"] < 3  # the target's standard deviation is 11
    assert run.metrics["test"]["accuracy"] > 0.8
    assert {"mae", "roc_auc"} < run.metrics["val"].keys()
    assert run.manifest["format_version"] == 1
    assert run.manifest["description"] == {"features": ["x1", "x2"]}
    assert run.objective.targets[1].classes == ("down", "up")
    assert len(run.history) == 15
    assert not list(trained.glob(".*"))


def test_scaling_comes_from_training_rows_alone(silva, tmp_path):
    rows = ["1,1.5,train", "2,3.5,train", "3,1000,val", "4,5000,test"]
    (tmp_path / "d.csv").write_text("x,y,set\n" + "\n".join(rows))
    silva(
        "train",
        "toy",
        tmp_path / "d.csv",
        "--target",
        "y",
        "--split-column",
        "set",
        "--out",
        tmp_path,
    )
    (target,) = Run(tmp_path).objective.targets
    assert (target.mean, target.std) == (2.5, 1)


def test_the_seed_decides_the_run(silva, train, tmp_path):
    weights = []
    for seed in (1, 1, 2):
        assert silva(*train, "--seed", seed, "--dropout", 0.2, "--overwrite").status == 0
        weights.append((tmp_path / "run/model.safetensors").read_bytes())
    assert weights[0] == weights[1] != weights[2]


def test_flags_reach_the_model_and_the_solver(silva, train, tmp_path):
    flags = "--width 5 --solver anderson --backward_mode implicit --tol=1e-4 --return-best true"
    more = "--no-track-residuals --indexing 1 2 --patience none --precision 64"
    assert silva(*train, *flags.split(), *more.split()).status == 0
    model = load(tmp_path / "run")
    assert (model.head[1].weight.shape, model.head[1].weight.dtype) == ((1, 5), torch.float64)
    # The recipe's budget of 6 unrolled steps would be too small for an equilibrium, so it is gone.
    assert model.layer.config == SolverConfig(
        solver="anderson",
        backward_mode="implicit",
        tol=1e-4,
        return_best=True,
        track_residuals=False,
        indexing=(1, 2),
        anderson_batch_dims=1,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "c.toml",
            "[data]\ntarget = ['y']\n[model]\nwidth = 3\nmax_iter = 2\n[training]\nlr = 1e-2",
        ),
        ("c.yaml", "target: y\nmodel: plain\nwidth: 3\nmax-iter: 2\nlr: 1e-2"),
        ("c.json", '{"target": "y", "model": {"name": "plain", "width": 3}, "lr": 0.01}'),
    ],
)
def test_flags_override_a_config_file_which_overrides_the_recipe(silva, data, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    silva("train", "toy", data, "--out", tmp_path, "--config", tmp_path / name, "--max-iter", 4)
    manifest = Run(tmp_path).manifest
    assert manifest["model"]["options"] == {"width": 3, "max_iter": 4}
    assert (manifest["training"]["lr"], manifest["training"]["epochs"]) == (0.01, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nmax_itr = 3", "unknown option 'max_itr'; did you mean 'max_iter'?"),
        ("[model]\nlr = 3", "'lr' belongs under [training]"),
        ("[trainig]\nlr = 3", "unknown option 'trainig'"),
        ("epochs = 2.5", "--epochs is 2.5, but must be a whole number"),
        ("epochs = ", "cannot read"),
    ],
)
def test_mistakes_in_a_config_file(refused, train, tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    assert message in refused(*train, "--config", tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-itr 3", "no option --max-itr; did you mean '--max-iter'?"),
        ("--epoch 3", "did you mean '--epochs'?"),
        ("--epochs 0", "--epochs is 0, but must be at least 1"),
        ("--lr nan", "--lr is nan"),
        ("--lr fast", "--lr is 'fast', but must be a number"),
        ("--schedule linear", "one of constant, cosine, step, plateau"),
        ("--alpha 5", "alpha"),
        ("--solver newton", "newton"),
        ("--model large", "no model 'large'"),
        ("--hidden-dim 4", "the model 'plain' has no option 'hidden_dim'"),
        ("--in-dim 4", "the data make it 2"),
        ("--monitor accuracy", "does not apply"),
        ("--balance-classes", "no target is a class"),
        ("--target z", "no column 'z' (choose one with --target); candidates: 'id', 'x1'"),
        ("--resume --overwrite", "contradict"),
        ("--seed 1 stray.csv", "stray.csv"),
    ],
)
def test_mistakes_are_one_line_and_leave_nothing_behind(refused, train, tmp_path, flags, message):
    assert message in refused(*train, *flags.split())
    assert not (tmp_path / "run").exists()


def test_missing_commands_tasks_and_runs(refused, tmp_path, monkeypatch):
    assert "did you mean 'train'?" in refused("trian")
    assert "did you mean 'molecules'?" in refused("train", "molecule")
    assert "needs the module a_module_nobody_has" in refused("train", "broken")
    assert "--out" in refused("train", "toy", "d.csv")
    assert "not a run folder" in refused("predict", tmp_path, "d.csv")
    assert "not a run folder" in refused("report", tmp_path)
    monkeypatch.setattr(registry, "entry_points", lambda **_: [])
    assert 'pip install ".[vision,train]"' in refused("train", "images")


def test_bad_rows_are_listed_and_change_nothing_else(silva, data, tmp_path, read_csv):
    header, *rows = data.read_text().splitlines()
    rows[3:3] = ["bad,1,2,high,up", "", "worse,one,2,3,up", "worst,1,2,3,up,extra"]
    messy = "\ufeffMeasurements\n" + "\n".join([header.upper(), *rows])
    (tmp_path / "messy.csv").write_text(messy.replace(",", ";").replace(".", ","), "utf-8")
    silva("train", "toy", data, "--target", "y", "--out", tmp_path / "a")
    result = silva("train", "toy", tmp_path / "messy.csv", "--target", "y", "--out", tmp_path / "b")
    assert "messy.csv line 6: Y is 'high', not a number" in result.err
    places = [row["where"].rpartition(" ")[2] for row in read_csv(tmp_path / "b/rejected.csv")]
    assert places == ["6", "8", "9"]
    assert Run(tmp_path / "a").metrics == Run(tmp_path / "b").metrics


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_works(
    silva, refused, train, trained, tmp_path
):
    out = shutil.copytree(trained, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    (out / "report.html").write_text("of the old run")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    assert "already holds a run" in refused(*train)
    refused(*train, "--overwrite", "--backward-mode", "implicit", "--max-iter", 1)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    assert silva(*train, "--overwrite").status == 0
    assert len(Run(out).history) == 1
    assert (out / "notes.txt").read_text() == "mine"
    assert not (out / "report.html").exists()


def test_a_users_own_file_is_not_taken_for_part_of_a_run(refused, train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/metrics.json").write_text("mine")
    assert "already holds metrics.json" in refused(*train)
    assert "already holds metrics.json" in refused(*train, "--resume")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda old: old[:50], "run.json is damaged"),
        ("run.json", lambda old: json.dumps({"format_version": 2}).encode(), "format version 2"),
        ("run.json", lambda old: old.replace(b'"toy"', b'"os:system"'), "no task 'os:system'"),
        ("model.safetensors", lambda old: old[:-9], "model.safetensors is damaged"),
    ],
)
def test_damaged_runs(refused, trained, data, tmp_path, name, change, message):
    out = shutil.copytree(trained, tmp_path / "run")
    (out / name).write_bytes(change((out / name).read_bytes()))
    assert message in refused("predict", out, data, "--out", tmp_path / "p.csv")
