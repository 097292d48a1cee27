"""A Sphinx extension that writes ``docs/api/`` from each package's ``__all__``."""

import builtins
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.domains import Domain
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import get_node_location

from workspace.packages import discover

PUBLIC_SUBMODULES = {"toolkit", "train"}
# Each section of a page, and the directive that documents its members.
SECTIONS = {
    "Classes": "autoclass",
    "Functions": "autofunction",
    "Protocols": "autoclass",
    "Exceptions": "autoexception",
    "Types and constants": "autodata",
}
SUMMARY = ".. autosummary::\n   :signatures: none\n"


def section_of(member: object) -> str:
    if not inspect.isclass(member):
        return "Functions" if inspect.isroutine(member) else "Types and constants"
    if issubclass(member, BaseException):
        return "Exceptions"
    return "Protocols" if getattr(member, "_is_protocol", False) else "Classes"


@cache
def public_modules() -> dict[str, dict[str, object]]:
    """Each package's exports, and the further ones of its public submodules."""
    found = {}
    for package in discover().values():
        top = found[package.module] = exports_of(package.module)
        for child in pkgutil.iter_modules([str(package.source)]):
            if child.name in PUBLIC_SUBMODULES:
                module = f"{package.module}.{child.name}"
                found[module] = {k: v for k, v in exports_of(module).items() if k not in top}
    return {module: exports for module, exports in found.items() if exports}


def exports_of(name: str) -> dict[str, object]:
    module = importlib.import_module(name)
    return {export: getattr(module, export) for export in sorted(getattr(module, "__all__", []))}


def page(name: str, exports: dict[str, object]) -> str:
    """Tables of a module's exports, then the entry of each, by section."""
    tables, entries = [], []
    for section, directive in SECTIONS.items():
        members = [export for export in exports if section_of(exports[export]) == section]
        if not members:
            continue
        if directive != "autodata":
            rows = "".join(f"   {member}\n" for member in members)
            tables.append(f".. rubric:: {section}\n\n{SUMMARY}\n{rows}")
        entries.append(f"{section}\n{'-' * len(section)}\n")
        for member in members:
            settings = "".join(f"   {option}\n" for option in options(exports[member]))
            entries.append(f".. {directive}:: {member}\n{settings}")
    head = f"{name}\n{'=' * len(name)}\n\n.. automodule:: {name}\n   :no-members:\n"
    return "\n".join([head, *tables, *entries])


def options(member: object) -> Iterator[str]:
    if section_of(member) == "Protocols":
        # A protocol is its signatures, documented or not.
        yield from (":undoc-members:", ":special-members: __call__")
    elif inspect.isclass(member):
        # Repeat what an internal base class provides, since it has no entry of its own.
        described = [base for base in member.__mro__[1:] if not is_internal(base)]
        yield f":inherited-members: {', '.join(base.__name__ for base in described)}"
        if member.__base__ is not object and all(base in described for base in member.__bases__):
            yield ":show-inheritance:"


def is_internal(base: type) -> bool:
    exported = (member for exports in public_modules().values() for member in exports.values())
    return not is_external(base.__module__) and all(member is not base for member in exported)


def keep_colons(
    app: Sphinx, what: str, name: str, member: object, settings: object, lines: list[str]
) -> None:
    """Stop Napoleon from reading an attribute's words before a colon as its type."""
    if what in ("attribute", "data", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir) / "api"
    for stale in folder.glob("silva_*.rst"):
        stale.unlink()
    for module, exports in public_modules().items():
        (folder / f"{module}.rst").write_text(page(module, exports), encoding="utf-8")


def resolve_in_any_package(
    app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, content: nodes.Element
) -> nodes.reference | None:
    """Link a short name, such as ``SolverConfig``, whichever package exports it."""
    if node["refdomain"] != "py" or is_external(node["reftarget"]):
        return None
    python = env.domains.python_domain
    matches = [
        name
        for name, found in python.objects.items()
        if name.endswith(f".{node['reftarget']}") and not found.aliased
    ]
    if len(matches) != 1:
        return None
    return python.resolve_xref(env, node["refdoc"], app.builder, "obj", matches[0], node, content)


def may_stay_unlinked(
    app: Sphinx, domain: Domain | None, node: addnodes.pending_xref
) -> bool | None:
    """Excuse annotations and other libraries' names; any other broken reference is a warning."""
    if domain is None or domain.name != "py":
        return None
    is_annotation = not node.rawsource
    # Summary rows and lists of bases are generated; the docstrings behind them are checked.
    is_generated = re.search("<autosummary>|<unknown>", get_node_location(node) or "")
    return True if is_annotation or is_generated or is_external(node["reftarget"]) else None


def is_external(target: str) -> bool:
    return target.partition(".")[0] in external_names()


@cache
def external_names() -> set[str]:
    ours = {package.module for package in discover().values()}
    return {*dir(builtins), *sys.stdlib_module_names, *metadata.packages_distributions()} - ours


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", keep_colons, priority=100)
    app.connect("missing-reference", resolve_in_any_package)
    app.connect("warn-missing-reference", may_stay_unlinked)
    return {"parallel_read_safe": True}
