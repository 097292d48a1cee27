"""The machinery under the sessions cannot turn a failure into a pass."""

import dataclasses
import subprocess
import sys

from workspace import bootstrap, environments
from workspace.packages import Package
from workspace.schedule import run_jobs


def test_a_linked_environment_holds_the_closure_and_nothing_else(tmp_path):
    python = environments.create(tmp_path / "env", ["jinja2"])
    script = (
        "from importlib.util import find_spec\n"
        "print([n for n in ('jinja2', 'markupsafe', 'torch', 'silva_solvers') if find_spec(n)])"
    )
    seen = subprocess.check_output([python, "-I", "-c", script], text=True)
    assert seen.strip() == "['jinja2', 'markupsafe']"


def test_a_closure_follows_only_the_extras_asked_for():
    assert "aiohttp" in environments.installed_closure(["fsspec[http]"])
    assert "aiohttp" not in environments.installed_closure(["fsspec"])


def test_one_failed_job_fails_the_run_and_the_others_still_run(capsys):
    jobs = {
        "broken": [sys.executable, "-c", "raise SystemExit('the cause')"],
        "sound": [sys.executable, "-c", "print('3 passed, 1 skipped in 0.10s')"],
    }
    assert not run_jobs(jobs, workers=1)
    output, summary = capsys.readouterr().out.split("--- Summary")
    assert "the cause" in output
    assert summary.splitlines()[1].split()[:2] == ["broken", "FAILED"]
    assert summary.endswith("3 passed, 1 skipped\nsessions: 1 passed, 1 failed\n")


def test_an_editable_install_is_repeated_only_when_it_is_stale(tmp_path, monkeypatch):
    folder = tmp_path / "demo"
    (folder / "src" / "csrc").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(
        'build-system.requires = []\nproject = {name = "demo", version = "1"}'
    )
    kernel = folder / "src" / "csrc" / "kernel.cpp"
    kernel.write_text("// one")
    package = Package.read(folder)
    steps = []
    monkeypatch.setattr(bootstrap, "STAMPS", tmp_path / "stamps.json")
    monkeypatch.setattr(bootstrap, "_pip", lambda step, *arguments: steps.append(step))

    def install():
        steps.clear()
        monkeypatch.setattr(bootstrap, "discover", lambda: {"demo": package})
        bootstrap.install_packages(["demo"])
        return steps

    assert install() == ["libraries", "demo"]
    (folder / "src" / "module.py").write_text("x = 1")
    assert install() == []
    kernel.write_text("// two")
    assert install() == ["demo"]
    monkeypatch.setenv("CXXFLAGS", "-DOTHER")
    assert install() == ["demo"]
    package = dataclasses.replace(package, dependencies=["numpy"])
    assert install() == ["libraries"]
