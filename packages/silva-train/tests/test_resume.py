import shutil
from pathlib import Path

import pytest
import torch

from silva_train import Run

FLAGS = "--target y --epochs 30 --patience 4 --dropout 0.3 --lr 0.2 --average-decay 0.5"
FLAGS += " --schedule plateau --decay-epochs 2"

KILLED_AT_STEP = """
import os, signal, sys
import toy_task
from silva_train.command.main import main

steps = 0

def forward(self, model, inputs):
    global steps
    steps += model.training
    if steps == int(sys.argv[1]):
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return model(inputs)

toy_task.ToyTask.forward = forward
main(sys.argv[2:])
"""


def timeless(run):
    return [repr({**record, "seconds": 0, "cpu_seconds": 0}) for record in Run(run).history]


def test_a_run_killed_mid_epoch_resumes_to_the_same_result(silva, python, data, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    command = ["train", "toy", data, *FLAGS.split(), "--out"]
    assert silva(*command, whole).status == 0
    metrics = Run(whole).metrics
    assert metrics["epochs"] < 30
    # Three steps make an epoch. The kill comes after the best one, with patience running out.
    finished = metrics["best_epoch"] + 1
    assert python("-c", KILLED_AT_STEP, 3 * finished + 2, *command, broken).returncode != 0
    assert len(Run(broken).history) == finished
    assert not (broken / "metrics.json").exists()

    resumed = silva(*command, broken, "--resume")
    assert f"Resuming after epoch {finished}" in resumed.err
    assert "--patience 4 ran out" in resumed.err
    assert timeless(broken) == timeless(whole)
    for name in ("model.safetensors", "metrics.json", "test_predictions.csv"):
        assert (broken / name).read_bytes() == (whole / name).read_bytes()


def test_a_finished_run_can_be_made_longer_from_its_saved_settings(silva, data, tmp_path):
    command = ["train", "toy", data, "--target", "y", "--dropout", 0.3, "--seed", 3, "--resume"]
    silva(*command, "--out", tmp_path / "whole", "--epochs", 4)
    silva(*command, "--out", tmp_path / "parts", "--epochs", 2)
    for _ in range(2):
        assert (
            silva("train", "toy", "--out", tmp_path / "parts", "--resume", "--epochs", 4).status
            == 0
        )
        assert timeless(tmp_path / "parts") == timeless(tmp_path / "whole")


@pytest.fixture
def resume(trained, tmp_path):
    return ["train", "toy", "--out", shutil.copytree(trained, tmp_path / "run"), "--resume"]


def test_a_resumed_run_cannot_become_another(refused, resume, data, tmp_path):
    assert "--lr was 0.05, not 0.1" in refused(*resume, "--lr", 0.1)
    assert "--hidden-dim was left to its default, not 4" in refused(*resume, "--hidden-dim", 4)
    (tmp_path / "fewer.csv").write_text("\n".join(data.read_text().splitlines()[:-1]))
    assert "would change" in refused(*resume, tmp_path / "fewer.csv")
    (tmp_path / "edited.csv").write_text(data.read_text().replace("x1,x2", "x1, x2"))
    assert "the input 'data' has changed" in refused(*resume, tmp_path / "edited.csv")


def test_the_data_may_move(silva, resume, data, tmp_path):
    assert silva(*resume, shutil.copy(data, tmp_path / "moved.csv")).status == 0


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_resume_state_cannot_run_code(refused, resume, tmp_path):
    torch.save({"progress": Touch(tmp_path / "ran")}, tmp_path / "run/resume.pt")
    assert "holds more than tensors" in refused(*resume)
    assert not (tmp_path / "ran").exists()
