"""A Sphinx extension that writes ``docs/api/`` from each package's ``__all__``."""

import builtins
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.domains import Domain
from sphinx.environment import BuildEnvironment

from workspace.packages import Package, discover

# Each section of a page, and the directive that documents its members.
SECTIONS = {
    "Classes": "autoclass",
    "Functions": "autofunction",
    "Protocols": "autoclass",
    "Exceptions": "autoexception",
    "Types and constants": "autodata",
}


def section_of(member: object) -> str:
    if not inspect.isclass(member):
        return "Functions" if inspect.isroutine(member) else "Types and constants"
    if issubclass(member, BaseException):
        return "Exceptions"
    return "Protocols" if getattr(member, "_is_protocol", False) else "Classes"


def public_modules(package: Package) -> Iterator[ModuleType]:
    """The top level, and a domain's ``train`` subpackage, which the top level may not import."""
    yield importlib.import_module(package.module)
    if any(found.name == "train" for found in pkgutil.iter_modules([str(package.source)])):
        yield importlib.import_module(f"{package.module}.train")


def page(module: ModuleType) -> str:
    """A table of the module's exports, then the entry of each, by section."""
    name = module.__name__
    exports: list[str] = getattr(module, "__all__", [])
    tables, entries = [], []
    for section, directive in SECTIONS.items():
        members = sorted(e for e in exports if section_of(getattr(module, e)) == section)
        if members:
            rows = "".join(f"   {member}\n" for member in members)
            tables.append(
                f".. rubric:: {section}\n\n.. autosummary::\n   :signatures: none\n\n{rows}"
            )
            entries.append(f"{section}\n{'-' * len(section)}\n")
            entries += [entry(directive, module, member, section) for member in members]
    head = f"{name}\n{'=' * len(name)}\n\n.. automodule:: {name}\n   :no-members:\n"
    return "\n".join([head, *tables, *entries])


def entry(directive: str, module: ModuleType, member: str, section: str) -> str:
    text = f".. {directive}:: {member}\n"
    if section == "Protocols":
        # A protocol is its signatures, documented or not.
        text += "   :undoc-members:\n   :special-members: __call__\n"
    return text


def write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir) / "api"
    for stale in folder.glob("silva_*.rst"):
        stale.unlink()
    for package in discover().values():
        for module in public_modules(package):
            if getattr(module, "__all__", None):
                (folder / f"{module.__name__}.rst").write_text(page(module), encoding="utf-8")


def resolve_in_any_package(
    app: Sphinx, env: BuildEnvironment, node: addnodes.pending_xref, content: nodes.Element
) -> nodes.reference | None:
    """Link a short name, such as ``SolverConfig``, whichever package exports it."""
    if node["refdomain"] != "py" or is_external(node["reftarget"]):
        return None
    python = env.domains.python_domain
    matches = [name for name in python.objects if name.endswith(f".{node['reftarget']}")]
    if len(matches) != 1:
        return None
    return python.resolve_xref(env, node["refdoc"], app.builder, "obj", matches[0], node, content)


def may_stay_unlinked(
    app: Sphinx, domain: Domain | None, node: addnodes.pending_xref
) -> bool | None:
    """Excuse annotations and other libraries' names; any other broken reference is a warning."""
    if domain is None or domain.name != "py":
        return None
    is_written_by_hand = bool(node.get("refwarn") is not None and node.rawsource)
    return True if not is_written_by_hand or is_external(node["reftarget"]) else None


def is_external(target: str) -> bool:
    return target.partition(".")[0] in external_names()


@cache
def external_names() -> set[str]:
    ours = {package.module for package in discover().values()}
    return {*dir(builtins), *sys.stdlib_module_names, *metadata.packages_distributions()} - ours


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("builder-inited", write_pages)
    app.connect("missing-reference", resolve_in_any_package)
    app.connect("warn-missing-reference", may_stay_unlinked)
    return {"parallel_read_safe": True}
