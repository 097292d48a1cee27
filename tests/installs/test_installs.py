"""The documented install commands work outside the checkout and end in a trained model."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from workspace import environments
from workspace.bootstrap import executable
from workspace.packages import DOMAIN_PREFIX, compiler, discover, resolve

PACKAGES = discover()
DOMAINS = {p.name.removeprefix(DOMAIN_PREFIX): p.name for p in PACKAGES.values() if p.is_domain}
EXTRAS = {extra: [name] for extra, name in DOMAINS.items()} | {
    "train": ["silva-operators", "silva-train"],
    "graph,train": [DOMAINS["graph"], "silva-train"],
    "all": list(PACKAGES),
}
TASKS = {"graph,train": {"graph"}, "all": {"graph", "images", "molecules"}}
SOURCES = ["clone", "git", "wheels", "sdists"]
QUICK = [
    ("clone", "graph,train", "compiler"),
    ("git", "vision", "no-compiler"),
    ("wheels", "all", "no-compiler"),
    ("sdists", "molecular", "no-compiler"),
]
MATRIX = itertools.product(SOURCES, [*DOMAINS, "train", "all"], ["compiler", "no-compiler"])
CASES = QUICK + [pytest.param(*c, marks=pytest.mark.matrix) for c in MATRIX if c not in QUICK]
# Optimising the kernels takes most of an install's time, and the wheels are built with it anyway.
TOOLCHAINS = {"compiler": {"CXXFLAGS": "-O0"}, "no-compiler": {"CXX": "no-such-compiler"}}


def git_url(clone):
    # pip 23 takes a URL with no host for a path.
    return "git+" + clone.as_uri().replace("file://", "file://localhost", 1)


def pip_arguments(source, extra, request):
    if source == "clone":
        return [f"{request.getfixturevalue('clone')}[{extra}]"]
    if source == "git":
        return [f"silva-workspace[{extra}] @ {git_url(request.getfixturevalue('clone'))}"]
    pinned = [f"{name}=={PACKAGES[name].version}" for name in EXTRAS[extra]]
    return ["--find-links", request.getfixturevalue(source), *pinned]


def run(folder, *command):
    """Run a command away from the checkout, and return the last line that it printed."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip().rpartition("\n")[2]


def use(python, folder):
    script = shutil.copy(Path(__file__).with_name("use_install.py"), folder)
    return json.loads(run(folder, python, script))


@pytest.mark.parametrize(("source", "extra", "toolchain"), CASES)
def test_install_trains_a_model(source, extra, toolchain, index, tmp_path, request):
    if toolchain == "compiler" and not compiler():
        pytest.skip("no C++ compiler here")
    expected, third_party = resolve(EXTRAS[extra], PACKAGES)
    python = environments.create(tmp_path / "env", third_party)

    arguments = pip_arguments(source, extra, request)
    environments.pip_install(python, "--find-links", index, *arguments, **TOOLCHAINS[toolchain])

    report = use(python, tmp_path)
    report["versions"].pop("silva-workspace", None)
    assert report["versions"] == {package.name: package.version for package in expected}
    assert report["has_torchvision"] == (extra in ("vision", "all"))
    compiled = bool(compiler()) if source == "wheels" else toolchain == "compiler"
    assert report["backend"].startswith("native" if compiled else "pytorch")
    assert set(report["losses"]) == {package.name for package in expected} - {
        "silva-solvers",
        "silva-train",
    }
    for first, last in report["losses"].values():
        assert last < 0.5 * first
    assert set(report["metrics"]) == TASKS.get(extra, set())
    assert all(metrics["val"] for metrics in report["metrics"].values())
    if extra == "train":
        silva = executable(tmp_path / "env", "silva")
        assert run(tmp_path, silva, "--help") == "installed experiments: none"


def test_a_missing_sibling_is_an_error_and_not_a_download(clone, index, tmp_path, capfd):
    name = DOMAINS["graph"]
    python = environments.create(tmp_path / "env", resolve([name], PACKAGES)[1])
    with pytest.raises(subprocess.CalledProcessError):
        environments.pip_install(python, "--find-links", index, clone / "packages" / name)
    assert "No matching distribution found for silva-" in capfd.readouterr().err


@pytest.mark.matrix
def test_a_pinned_commit_installs_package_by_package(clone, index, tmp_path):
    expected, third_party = resolve(EXTRAS["graph"], PACKAGES)
    python = environments.create(tmp_path / "env", third_party)
    url = f"{git_url(clone)}@{run(clone, 'git', 'rev-parse', 'HEAD')}"
    pins = [f"{p.name} @ {url}#subdirectory=packages/{p.name}" for p in expected]
    environments.pip_install(python, "--find-links", index, *pins, **TOOLCHAINS["no-compiler"])
    assert use(python, tmp_path)["versions"] == {p.name: p.version for p in expected}
