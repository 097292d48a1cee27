"""The import check rejects what it is there to reject."""

import json

import pytest

from workspace import imports
from workspace.packages import discover

GRAPH = "silva-presets-graph"
SOLVERS = "silva-solvers==0.1.0+src"
TRAIN = "silva-train==0.1.0+src"


def write_package(root, name, dependencies=(), train=(), modules=None):
    folder = root / "packages" / name
    source = folder / "src" / name.replace("-", "_")
    for file, text in (modules or {"__init__.py": ""}).items():
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).write_text(text)
    (folder / "pyproject.toml").write_text(
        f'build-system.requires = []\n[project]\nname = "{name}"\nversion = "0.1.0+src"\n'
        f"dependencies = {json.dumps(dependencies)}\n"
        f"optional-dependencies.train = {json.dumps(train)}\n"
    )


@pytest.fixture
def check(tmp_path):
    """Write one package beside sound siblings, and return what the check says of it."""
    write_package(tmp_path, "silva-solvers")
    write_package(tmp_path, "silva-train", ["pytest"])
    write_package(tmp_path, "silva-presets-vision")

    def check(name=GRAPH, **description):
        write_package(tmp_path, name, **description)
        packages = discover(tmp_path)
        return [
            *imports.declaration_problems(packages[name], packages),
            *imports.closure_problems(packages[name], packages),
            *imports.source_problems(packages[name], {"yaml": ["PyYAML"]}),
        ]

    return check


def test_a_sound_package_passes(check):
    modules = {
        "__init__.py": "import json, yaml, silva_solvers.config\nfrom . import model",
        "train/task.py": "import pytest, silva_train\nfrom ..model import Net",
    }
    assert (
        check(dependencies=[SOLVERS, "pyyaml>=5"], train=[TRAIN, "pytest"], modules=modules) == []
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f():\n    import numpy", "model.py:2: numpy is not a declared dependency"),
        ("import silva_presets_vision", "silva_presets_vision is not a declared dependency"),
        ("import pytest", "pytest is not a declared dependency"),
        ("from silva_train import Task", "only silva_presets_graph.train may import silva_train"),
        ("import lightning.pytorch", "only silva_presets_graph.train may import lightning"),
        ("from . import train", "may import silva_presets_graph.train"),
        ("from .train.task import Task", "may import silva_presets_graph.train.task"),
    ],
)
def test_a_bad_import_is_named(check, code, message):
    (problem,) = check(train=[TRAIN, "pytest"], modules={"model.py": code})
    assert message in problem


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"dependencies": ["silva-presets-vision==0.1.0+src"]}, "against the package order"),
        ({"name": "silva-solvers", "dependencies": [TRAIN]}, "against the package order"),
        ({"dependencies": ["silva-solvers>=0.1"]}, f"pin it at its local version, {SOLVERS}"),
        ({"dependencies": ["torchvision"]}, "brings in torchvision"),
        ({"dependencies": ["lightning"]}, "brings in lightning"),
        ({"train": [TRAIN, "numpy"]}, "needs ['numpy']"),
    ],
)
def test_a_bad_declaration_is_named(check, description, message):
    (problem,) = check(**description)
    assert message in problem


def test_lightning_imported_through_a_library_is_found(tmp_path, monkeypatch):
    write_package(tmp_path, GRAPH, modules={"model.py": "import helper"})
    source = tmp_path / "packages" / GRAPH / "src"
    (source / "silva_presets_graph" / "__init__.py").touch()
    (source / "helper.py").write_text("import lightning")
    (source / "lightning.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(source))
    assert list(imports.runtime_problems(discover(tmp_path))) == [
        "importing silva_presets_graph.model imports ['lightning']"
    ]
