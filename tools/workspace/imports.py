"""Check that imports follow the package order and the declared dependencies."""

import ast
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

from workspace.environments import installed_closure
from workspace.packages import DOMAIN_PREFIX, Package, discover, name_of, resolve

# A package may depend only on those before it. The domains come last, side by side.
ORDER = ["silva-solvers", "silva-operators", "silva-train"]
TRAINER = "silva-train"
TRAINING_MODULES = {"silva_train", "lightning", "pytorch_lightning"}
# Heavy libraries, and the only package that may bring each in without an extra.
RESERVED = {"torchvision": f"{DOMAIN_PREFIX}vision", "lightning": TRAINER}


def declaration_problems(package: Package, packages: dict[str, Package]) -> Iterator[str]:
    """What is wrong with the siblings that a package declares."""
    for requirement in package.requirements(package.extras):
        sibling = packages.get(name_of(requirement))
        if sibling is None:
            continue
        if _rank(sibling) >= _rank(package):
            yield f"{package.name} depends on {sibling.name}, against the package order"
        pin = f"{sibling.name}=={sibling.version}"
        if requirement.replace(" ", "") != pin or "+" not in pin:
            yield f"{package.name} requires {requirement}; pin it at its local version, {pin}"


def closure_problems(package: Package, packages: dict[str, Package]) -> Iterator[str]:
    """What installing a package brings in, or leaves out, that it should not."""

    def brought_by(*requirements: str) -> set[str]:
        siblings, third_party = resolve(requirements, packages)
        return {sibling.name for sibling in siblings} | set(installed_closure(third_party))

    brought = brought_by(package.name)
    for library, owner in RESERVED.items():
        if library in brought and package.name != owner:
            yield f"{package.name} brings in {library}, which only {owner} may"
    if "train" in package.extras:
        # The root project's `train` extra cannot switch on another package's.
        missing = brought_by(*package.extras["train"]) - brought_by(package.name, TRAINER)
        if missing:
            yield f"{package.name}[train] needs {sorted(missing)}, which {TRAINER} does not bring"


def source_problems(package: Package, providers: Mapping[str, list[str]]) -> Iterator[str]:
    """Imports that a package's modules may not make.

    Args:
        package: Whose source to read.
        providers: The distributions that provide each top-level module.
    """
    training = f"{package.module}.train"
    for file, module in _modules(package):
        trains = package.name == TRAINER or _is_within(module, training)
        extras = [extra for extra in package.extras if trains or extra != "train"]
        declared = {name_of(requirement) for requirement in package.requirements(extras)}
        for line, imported in _imports(file, module):
            top = imported.partition(".")[0]
            where = f"{file.relative_to(package.path.parent).as_posix()}:{line}"
            if not trains and (top in TRAINING_MODULES or _is_within(imported, training)):
                yield f"{where}: only {training} may import {imported}"
            elif top == package.module or top in sys.stdlib_module_names:
                continue
            elif not declared & {name_of(name) for name in providers.get(top, [top])}:
                yield f"{where}: {top} is not a declared dependency of {package.name}"


def runtime_problems(packages: dict[str, Package]) -> Iterator[str]:
    """Import every model's module for real, in case a library imports Lightning for it."""
    modules = [
        module
        for package in packages.values()
        for _, module in _modules(package)
        if package.name != TRAINER and not _is_within(module, f"{package.module}.train")
    ]
    script = (
        "import importlib, sys\n"
        "for module in sys.argv[1:]:\n"
        "    importlib.import_module(module)\n"
        f"    if loaded := {TRAINING_MODULES} & set(sys.modules):\n"
        "        sys.exit(f'importing {module} imports {sorted(loaded)}')\n"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *modules], capture_output=True, text=True, check=False
    )
    if process.returncode:
        yield process.stderr.strip()


def problems() -> list[str]:
    """Everything that the checks above find in this repository."""
    packages = discover()
    providers = metadata.packages_distributions()
    found: list[str] = []
    for package in packages.values():
        found += declaration_problems(package, packages)
        found += closure_problems(package, packages)
        found += source_problems(package, providers)
    return list(dict.fromkeys([*found, *runtime_problems(packages)]))


def _rank(package: Package) -> int:
    return len(ORDER) if package.is_domain else ORDER.index(package.name)


def _is_within(module: str, parent: str) -> bool:
    return f"{module}.".startswith(f"{parent}.")


def _modules(package: Package) -> Iterator[tuple[Path, str]]:
    for file in sorted(package.source.rglob("*.py")):
        parts = file.relative_to(package.source.parent).with_suffix("").parts
        yield file, ".".join(parts).removesuffix(".__init__")


def _imports(file: Path, module: str) -> Iterator[tuple[int, str]]:
    anchor = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), anchor)
            yield from ((node.lineno, f"{parent}.{alias.name}") for alias in node.names)
