"""The packages of this repository, as their ``pyproject.toml`` files describe them."""

import hashlib
import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DOMAIN_PREFIX = "silva-presets-"
LIBRARY_SUFFIXES = {".so", ".dylib", ".dll"}


def name_of(requirement: str) -> str:
    """The normalised distribution name that a requirement starts with."""
    name = re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def read_project(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def dependency_groups(*names: str) -> list[str]:
    """The requirements in the root project's named dependency groups."""
    groups = read_project(ROOT)["dependency-groups"]
    return [requirement for name in names for requirement in groups[name]]


@dataclass(frozen=True)
class Package:
    """One folder of ``packages/``."""

    path: Path
    name: str
    version: str
    dependencies: list[str]
    extras: dict[str, list[str]]
    test_requirements: list[str]
    build_requirements: list[str]

    @classmethod
    def read(cls, path: Path) -> "Package":
        settings = read_project(path)
        project = settings["project"]
        return cls(
            path=path,
            name=project["name"],
            version=project["version"],
            dependencies=project.get("dependencies", []),
            extras=project.get("optional-dependencies", {}),
            test_requirements=settings.get("dependency-groups", {}).get("test", []),
            build_requirements=settings["build-system"]["requires"],
        )

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    @property
    def source(self) -> Path:
        return self.path / "src" / self.module

    @property
    def is_domain(self) -> bool:
        return self.name.startswith(DOMAIN_PREFIX)

    @property
    def native_sources(self) -> list[Path]:
        return [file for file in self.files() if "csrc" in file.relative_to(self.path).parts]

    def requirements(self, extras: Collection[str] = ()) -> list[str]:
        """The declared dependencies, with those of each of ``extras`` that the package has."""
        return self.dependencies + [r for extra in extras for r in self.extras.get(extra, [])]

    def files(self) -> list[Path]:
        """Every source file of the package, without caches and compiled libraries."""
        return [
            file
            for file in sorted(self.path.rglob("*"))
            if file.is_file()
            and file.suffix not in LIBRARY_SUFFIXES
            and not any(
                p.startswith((".", "__pycache__")) for p in file.relative_to(self.path).parts
            )
        ]

    def fingerprint(self, files: Iterable[Path], flags: str = "") -> str:
        """A digest that changes when ``files`` do, or what they would be compiled with."""
        digest = hashlib.sha256()
        if self.native_sources:
            digest.update(repr((compiler(), os.environ.get("CXXFLAGS", ""), flags)).encode())
        for file in files:
            digest.update(file.relative_to(self.path).as_posix().encode() + file.read_bytes())
        return digest.hexdigest()[:16]


def discover(root: Path = ROOT) -> dict[str, Package]:
    """The packages under ``root``, by name."""
    found = (Package.read(file.parent) for file in sorted(root.glob("packages/*/pyproject.toml")))
    return {package.name: package for package in found}


def resolve(
    requirements: Iterable[str], packages: dict[str, Package]
) -> tuple[list[Package], list[str]]:
    """Follow ``requirements`` through ``packages``.

    Returns:
        The packages reached, and the third-party requirements met on the way.
    """
    reached: set[str] = set()
    third_party: set[str] = set()
    pending = list(requirements)
    while pending:
        requirement = pending.pop()
        name = name_of(requirement)
        if name not in packages:
            third_party.add(requirement)
        elif name not in reached:
            reached.add(name)
            pending += packages[name].dependencies
    return [packages[name] for name in sorted(reached)], sorted(third_party)


def compiler() -> str | None:
    """The C++ compiler that a build would use here, if there is one."""
    command = os.environ.get("CXX") or "c++"
    return shutil.which(command) or shutil.which(command.split()[0])
