"""Build each package's sdist and wheel once, and share them between sessions."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from workspace.packages import ROOT, Package

CACHE = ROOT / ".nox" / "distributions"


def build(package: Package, flags: str = "") -> Path:
    """The folder that holds the package's current sdist and wheel.

    The wheel is built from the sdist, so a file missing from either shows up in the tests.

    Args:
        package: What to build.
        flags: Compiler flags to add to ``CXXFLAGS``.
    """
    flags = flags if package.native_sources else ""
    variant = CACHE / (f"{package.name}-instrumented" if flags else package.name)
    folder = variant / package.fingerprint(package.files(), flags)
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(variant.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(variant, ignore_errors=True)
            unfinished = variant / "unfinished"
            process = subprocess.run(
                [sys.executable, "-m", "build", "--no-isolation", "-o", unfinished, package.path],
                env=os.environ | {"CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} {flags}".strip()},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            if process.returncode:
                raise RuntimeError(f"{package.name} failed to build:\n{process.stdout}")
            unfinished.rename(folder)
    return folder


def wheel(package: Package, flags: str = "") -> Path:
    (path,) = build(package, flags).glob("*.whl")
    return path


def sdist(package: Package) -> Path:
    (path,) = build(package).glob("*.tar.gz")
    return path
