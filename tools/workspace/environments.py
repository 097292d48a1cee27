"""Fresh environments that see only what was declared, without installing PyTorch again."""

import os
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from workspace.bootstrap import executable
from workspace.packages import name_of


def installed_closure(requirements: Iterable[str]) -> dict[str, metadata.Distribution]:
    """The installed distributions that ``requirements`` bring in, by name."""
    found: dict[str, metadata.Distribution] = {}
    followed: set[tuple[str, str]] = set()
    pending = [(text, "") for text in requirements]
    while pending:
        text, parent_extra = pending.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        name = name_of(text)
        found[name] = metadata.distribution(name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in followed:
                followed.add((name, extra))
                pending += [(child, extra) for child in found[name].requires or []]
    return found


def create(folder: Path, requirements: Iterable[str]) -> Path:
    """Make an empty environment and link in the closure of third-party ``requirements``.

    Links, unlike a ``.pth`` file to this environment, leave an undeclared import to fail.

    Returns:
        The new environment's interpreter.
    """
    venv.create(folder, clear=True, symlinks=os.name != "nt")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    targets = {
        entry: distribution.locate_file(entry)
        for distribution in installed_closure(requirements).values()
        for entry in _top_level_entries(distribution)
    }
    for entry, target in targets.items():
        (site / entry).symlink_to(str(target))
    return executable(folder)


def pip_install(python: Path, *arguments: str | Path, **variables: str) -> None:
    """Run pip on another environment, with no index, cache or settings of this machine.

    With nowhere to find another version, pip never removes a linked library, which would delete
    the original's files.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", python, "--no-cache-dir"]
    subprocess.run(
        [*pip, "install", "--quiet", "--no-index", *arguments],
        env=environment | variables,
        check=True,
    )


def _top_level_entries(distribution: metadata.Distribution) -> set[str]:
    # Distribution.files checks that each of PyTorch's 12,000 files exists; RECORD is quicker.
    record = distribution.read_text("RECORD") or ""
    entries = {line.lstrip('"').split(",")[0].split("/")[0] for line in record.splitlines()}
    return entries - {"", "..", "__pycache__"}
