import math
import tracemalloc
from pathlib import Path

import pytest
import torch

from silva_solvers import SolverConfig, solve_equilibrium
from silva_train import Chunk, Objective, Run, load, predict
from silva_train.saved.predict import Predictor

FIXTURE = Path(__file__).parent / "run_v1"

WITHOUT_LIGHTNING = """
import sys
from silva_train.command.main import main
sys.exit(main() or "lightning" in sys.modules)
"""


def assert_same_predictions(rows, wanted):
    for row, other in zip(rows, wanted, strict=True):
        assert row["prediction_kind"] == other["prediction_kind"]
        for name in ("prediction_y", "probability_kind_up"):
            assert float(row[name]) == pytest.approx(float(other[name]), rel=1e-5, abs=1e-5)


def test_a_new_process_reproduces_the_test_predictions(python, trained, data, tmp_path, read_csv):
    result = python("-c", WITHOUT_LIGHTNING, "predict", trained, data, "--out", tmp_path / "p.csv")
    assert result.returncode == 0, result.stderr
    assert "120 rows" in result.stderr  # the progress bar
    by_id = {row["id"]: row for row in read_csv(tmp_path / "p.csv")}
    saved = read_csv(trained / "test_predictions.csv")
    assert len(saved) == 12
    assert_same_predictions([by_id[row["id"]] for row in saved], saved)
    errors = [float(row["prediction_y"]) - float(row["y"]) for row in saved]
    rmse = math.sqrt(sum(error**2 for error in errors) / len(errors))
    assert rmse == pytest.approx(Run(trained).metrics["test"]["rmse"], rel=1e-5)


def test_a_run_of_format_version_1_predicts_as_it_always_did(silva, tmp_path, read_csv):
    """Never regenerate this folder to make the test pass: users have folders like it."""
    assert Run(FIXTURE).manifest["format_version"] == 1
    assert load(FIXTURE).layer.config.solver == "anderson"
    saved = FIXTURE / "test_predictions.csv"
    assert silva("predict", FIXTURE, saved, "--out", tmp_path / "p.csv").status == 0
    assert_same_predictions(read_csv(tmp_path / "p.csv"), read_csv(saved))


def test_every_row_and_column_is_kept_in_order(silva, trained, tmp_path, read_csv):
    lines = [
        "id,error,X2,x1",
        "007,=1+1,0.5,-1.5",
        "NA,,oops,1",
        "c,,,1",
        "d,,1e39,-1e39",
        "e,ok,1,2",
    ]
    (tmp_path / "new.csv").write_text("\n".join(lines))
    out = tmp_path / "p.csv"
    result = silva("predict", trained, tmp_path / "new.csv", "--out", out, "--batch-size", 2)
    assert "Wrote 5 rows" in result.out
    assert "3 left blank" in result.out
    rows = read_csv(out)
    assert " ".join(rows[0]) == (
        "id input_error X2 x1 prediction_y prediction_kind probability_kind_down "
        "probability_kind_up residual error"
    )
    assert [row["id"] for row in rows] == ["007", "NA", "c", "d", "e"]
    assert (rows[0]["input_error"], rows[0]["x1"]) == ("'=1+1", "-1.5")
    assert [row["error"] for row in rows[:3]] == ["", "X2 is 'oops', not a number", "x2 is blank"]
    assert "not finite" in rows[3]["error"]
    assert [row["prediction_kind"] for row in rows] == ["down", "", "", "", "up"]
    raw = load(trained)(torch.tensor([[2.0, 1]]))[0].tolist()
    scale = Run(trained).objective.targets[0]
    assert float(rows[4]["prediction_y"]) == pytest.approx(scale.mean + scale.std * raw[0])
    assert float(rows[4]["probability_kind_up"]) == pytest.approx(
        1 / (1 + math.exp(raw[1] - raw[2]))
    )


def test_only_the_row_whose_solve_failed_is_blank(silva, data, tmp_path, read_csv):
    flags = "--target kind --epochs 1 --backward-mode implicit --max-iter 7 --tol 0"
    assert silva("train", "toy", data, *flags.split(), "--out", tmp_path / "run").status == 0
    (tmp_path / "new.csv").write_text("x1,x2\n1,0\n1000,0\n0,1\n")
    assert predict(tmp_path / "run", tmp_path / "p.csv", {"data": tmp_path / "new.csv"}) == (3, 1)
    rows = read_csv(tmp_path / "p.csv")
    assert " ".join(rows[0]) == "x1 x2 prediction probability_down probability_up residual error"
    assert [bool(row["prediction"]) for row in rows] == [True, False, True]
    assert [float(row["residual"]) < 1e-3 for row in rows] == [True, False, True]
    assert "did not converge" in rows[1]["error"]


def test_rows_take_the_outcome_of_the_system_they_are_in():
    systems = torch.tensor([1, 0, 0, 1])

    def forward(model, gains):
        config = SolverConfig(backward_mode="implicit", max_iter=40)
        return solve_equilibrium(lambda z: gains * z + 1, 0 * gains, config, batch=systems).z

    gains = torch.tensor([[0.5], [0.5], [1.0], [0.0]])
    chunk = Chunk(
        columns=["id"], rows=["d", "b", "a"], inputs=gains, outputs=[3, 1, 0], systems=systems
    )
    _, *rows = Predictor(torch.nn.Linear(1, 1), forward, Objective.regression()).table([chunk])
    assert [row[1] and round(float(row[1]), 3) for row in rows] == [1, "", 2]


def test_a_state_that_is_not_finite_gives_no_prediction_even_if_the_head_hides_it():
    def forward(model, x):
        config = SolverConfig(max_iter=3, anderson_batch_dims=1)
        return solve_equilibrium(lambda z: x + 0 * z, torch.zeros_like(x), config).z.nan_to_num()

    chunk = Chunk(columns=["id"], rows=["a", "b"], inputs=torch.tensor([[2.0], [math.nan]]))
    _, *rows = Predictor(torch.nn.Linear(1, 1), forward, Objective.regression()).table([chunk])
    assert [row[1] for row in rows] == ["2", ""]


def test_nothing_but_earlier_predictions_is_replaced(silva, refused, trained, data, tmp_path):
    command = ["predict", trained, data, "--out"]
    (tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    assert "holds no predictions" in refused(*command, tmp_path / "mine.csv")
    assert "is the input" in refused(*command, data, "--overwrite")
    assert "part of the run" in refused(*command, trained / "test_predictions.csv")
    assert "written as CSV" in refused(*command, tmp_path / "p.xlsx")
    assert silva(*command, tmp_path / "mine.csv", "--overwrite").status == 0
    assert silva(*command, tmp_path / "mine.csv").status == 0


def test_a_missing_column_writes_nothing(refused, trained, tmp_path):
    (tmp_path / "new.csv").write_text("x1,b\n1,2\n")
    assert "no column 'x2'" in refused(
        "predict", trained, tmp_path / "new.csv", "--out", tmp_path / "p"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_memory_does_not_grow_with_the_file(trained, tmp_path):
    peaks = {}
    for rows in (500, 1500, 15000):
        (tmp_path / "new.csv").write_text("id,x1,x2\n" + "a long identifier,0.5,1.5\n" * rows)
        tracemalloc.start()
        counts = predict(
            trained, tmp_path / "p.csv", {"data": tmp_path / "new.csv"}, batch_size=500
        )
        peaks[rows] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert counts == (rows, 0)
    assert peaks[15000] < 1.3 * peaks[1500]
