import shutil
import subprocess
import sys
import zipfile

import pytest

from workspace import distributions
from workspace.packages import ROOT, discover, read_project

PACKAGES = discover()


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A git repository outside the checkout that holds the working tree's packages."""
    folder = tmp_path_factory.mktemp("clone")
    files = [ROOT / name for name in ("pyproject.toml", "LICENSE", ".gitignore")]
    for file in files + [file for package in PACKAGES.values() for file in package.files()]:
        copy = folder / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    return gather(tmp_path_factory.mktemp("wheels"), distributions.wheel)


@pytest.fixture(scope="session")
def sdists(tmp_path_factory):
    return gather(tmp_path_factory.mktemp("sdists"), distributions.sdist)


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """Stands in for a public index: real build tools, and a stranger's copy of every name."""
    folder = tmp_path_factory.mktemp("index")
    tools = set(read_project(ROOT)["build-system"]["requires"])
    tools.update(*(package.build_requirements for package in PACKAGES.values()))
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    subprocess.run([*download, *tools], check=True)
    for name in [*PACKAGES, "silva-workspace"]:
        for version in ("0.1.0", "99.0"):
            write_empty_wheel(folder, name, version)
    return folder


def gather(folder, build):
    for package in PACKAGES.values():
        shutil.copy(build(package), folder)
    return folder


def write_empty_wheel(folder, name, version):
    stem = f"{name.replace('-', '_')}-{version}"
    contents = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(f"{stem}.dist-info/{file}", text)
