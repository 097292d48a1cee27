"""Create ``.venv`` and install into it what a command needs, skipping what is already there."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

from workspace.packages import LIBRARY_SUFFIXES, ROOT, Package, dependency_groups, discover, resolve

VENV = ROOT / ".venv"
STAMPS = VENV / "silva-stamps.json"


def executable(environment: Path, name: str = "python") -> Path:
    """The path of a virtual environment's interpreter or script."""
    if os.name == "nt":
        return environment / "Scripts" / f"{name}.exe"
    return environment / "bin" / name


PYTHON = executable(VENV)


def install_tools() -> None:
    """Enough to run nox, lint and build; no PyTorch."""
    _install("tools", dependency_groups("sessions", "build", "lint"))


def install_libraries() -> None:
    """What the packages need with every extra, and what tests and documents them."""
    install_tools()
    packages = discover()
    requirements = dependency_groups("build", "test", "docs")
    for package in packages.values():
        requirements += package.requirements(package.extras)
        requirements += package.test_requirements + package.build_requirements
    _install("libraries", resolve(requirements, packages)[1])


def install_packages(*names: str) -> None:
    """The named packages, or all of them, in editable mode and with what they depend on."""
    everything = discover()
    packages, third_party = resolve(names or everything, everything)
    build_requirements = [r for package in packages for r in package.build_requirements]
    _install("libraries", [*third_party, *build_requirements, *dependency_groups("build")])
    for package in packages:
        if _stamps().get(package.name) != _editable_state(package):
            _pip(package.name, "--no-deps", "--no-build-isolation", "--editable", str(package.path))
            _stamp(package.name, _editable_state(package))


def install_peers() -> None:
    """The libraries that parity tests and benchmarks compare against."""
    _install("peer imports", dependency_groups("peer-imports"))
    _install("peers", dependency_groups("peers"), "--no-deps")


def _install(step: str, requirements: list[str], *options: str) -> None:
    if not set(requirements) <= set(_stamps().get(step, [])):
        _pip(step, *options, *sorted(set(requirements)))
        _stamp(step, requirements)


def _editable_state(package: Package) -> list[str]:
    # Python sources are live in an editable install; only metadata and compiled code go stale.
    inputs = [package.path / "pyproject.toml", *package.path.glob("*.py"), *package.native_sources]
    # Another build in this tree may have removed the compiled libraries.
    libraries = [file.name for file in package.source.rglob("*") if file.suffix in LIBRARY_SUFFIXES]
    return [str(package.path), package.fingerprint(inputs), *sorted(libraries)]


def _pip(step: str, *arguments: str) -> None:
    if not executable(VENV, "pip").exists():
        _create_environment()
    patience = " (with PyTorch, this takes a few minutes)" if step == "libraries" else ""
    print(f"Installing {step} in {VENV}{patience} ...", flush=True)
    process = subprocess.run(
        [PYTHON, "-m", "pip", "install", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if process.returncode:
        sys.exit(f"{process.stdout}\nerror: pip could not install {step}; see the cause above")


def _create_environment() -> None:
    try:
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    except subprocess.CalledProcessError:
        sys.exit(
            f"error: {sys.executable} cannot put pip in a virtual environment; "
            "on Debian and Ubuntu, install the python3-venv package"
        )


def _stamps() -> dict[str, list[str]]:
    return json.loads(STAMPS.read_text(encoding="utf-8")) if STAMPS.exists() else {}


def _stamp(step: str, state: list[str]) -> None:
    STAMPS.write_text(json.dumps(_stamps() | {step: state}, indent=1), encoding="utf-8")
