"""Environments hold what was declared, and are never stale."""

import dataclasses
import subprocess

from workspace import bootstrap, environments
from workspace.packages import Package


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
        bootstrap.install_packages("demo")
        return steps

    assert install() == ["libraries", "demo"]
    (folder / "src" / "module.py").write_text("x = 1")
    assert install() == []
    kernel.write_text("// two")
    assert install() == ["demo"]
    monkeypatch.setenv("CXXFLAGS", "-DOTHER")
    assert install() == ["demo"]
    library = package.source / "libkernel.so"
    package.source.mkdir()
    library.touch()
    install()
    library.unlink()
    assert install() == ["demo"]
    package = dataclasses.replace(package, dependencies=["numpy"])
    assert install() == ["libraries"]
