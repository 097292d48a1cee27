import csv
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from silva_train.command.main import main

TESTS = Path(__file__).parent
EXPERIMENT = """
about = "A line."
seeds = 2
files = { data = "data.csv" }
data = { target = "y" }
recipes.tuned = { model = "silva", hidden_dim = 6, epochs = 2 }
recipes.narrow = { extends = "tuned", hidden_dim = 3 }
"""


@pytest.fixture(scope="session", autouse=True)
def _toy_task(tmp_path_factory):
    """Register the toy task through a real entry point, here and in child processes."""
    site = tmp_path_factory.mktemp("site")
    info = site / "toy_task-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-task\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        "[silva.tasks]\ntoy = toy_task:ToyTask\nbroken = a_module_nobody_has:Task\n"
        "[silva.experiments]\ntoy = toy_experiments\n"
    )
    (site / "toy_experiments" / "experiments").mkdir(parents=True)
    (site / "toy_experiments" / "experiments" / "line.toml").write_text(EXPERIMENT)
    (site / "toy_task.py").write_bytes((TESTS / "toy_task.py").read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        yield


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def silva(capsys):
    """Run the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def refused(silva):
    """Run a command that must fail, and return its one line of error."""

    def run(*arguments):
        result = silva(*arguments)
        assert result.status == 2
        assert "Traceback" not in result.err
        assert result.err.count("silva: error: ") == 1
        last = result.err.splitlines()[-1]
        assert last.startswith("silva: error: ")
        return last

    return run


@pytest.fixture
def python():
    """Run Python in a new process."""

    def run(*arguments, **settings):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """120 rows, in which ``y`` and ``kind`` are exact functions of ``x1`` and ``x2``."""
    generator = random.Random(0)
    lines = ["id,x1,x2,y,kind"]
    for row in range(120):
        a, b = round(generator.gauss(0, 1), 4), round(generator.gauss(0, 1), 4)
        lines.append(f"{row:03d},{a},{b},{100 + 10 * a - 5 * b:.4f},{'up' if a > b else 'down'}")
    path = tmp_path_factory.mktemp("data") / "data.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A finished run with a numeric and a class target. Copy it before changing it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    flags = "--target y kind --model silva --epochs 15 --schedule cosine --dropout 0.05"
    assert main(["train", "toy", str(data), "--out", str(out), *flags.split()]) == 0
    return out


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with open(path, encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read
