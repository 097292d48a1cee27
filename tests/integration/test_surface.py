"""Other packages use silva_operators through its top level and its toolkit alone."""

import ast
from pathlib import Path

import silva_operators
from silva_operators import toolkit

PUBLIC = {module.__name__: module.__all__ for module in (silva_operators, toolkit)}


def test_siblings_import_only_public_names():
    packages = Path(__file__).parents[2] / "packages"
    files = [f for f in packages.glob("*/src/**/*.py") if "silva_operators" not in f.parts]
    private = [
        f"{file.relative_to(packages)}: {node.module}.{alias.name}"
        for file in files
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("silva_operators")
        for alias in node.names
        if alias.name not in PUBLIC.get(node.module, ())
    ]
    assert files
    assert private == []
