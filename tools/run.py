"""Set up .venv as far as needed, then run a command. Needs only Python 3.11 or later.

usage: python tools/run.py COMMAND [ARGUMENTS]

  demo      train a graph network on generated data
  tests     run every check, as CI does; takes nox's options, as in "tests -s lint types"
  bench     time a training step against the peer libraries
  docs      build the manual in docs/_build/html
  build     put every package's wheel and sdist in dist/
  setup     install everything in .venv, the packages in editable mode
  list      list the nox sessions
  SESSION   run one nox session, such as "silva-solvers -k anderson"

Further arguments go to the command.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("error: Python 3.11 or later is needed, and this is " + sys.version.split()[0])

import json
import os
import subprocess
from collections.abc import Callable
from typing import Any

from workspace import bootstrap
from workspace.packages import ROOT

PYTHON = str(bootstrap.PYTHON)
NOX = [PYTHON, "-m", "nox", "--noxfile", str(ROOT / "noxfile.py")]
MAX_WORKERS = 4

# What a session needs in .venv beyond nox itself, by its tags in noxfile.py.
NEEDS: dict[str, Callable[[], None]] = {
    "libraries": bootstrap.install_libraries,
    "editable": bootstrap.install_packages,
    "peers": bootstrap.install_peers,
}


def demo(arguments: list[str]) -> int:
    bootstrap.install_packages("silva-presets-graph", "silva-train")
    return subprocess.call([PYTHON, str(ROOT / "tools" / "demo.py"), *arguments])


def setup(arguments: list[str]) -> int:
    if arguments:
        sys.exit(f"error: setup takes no arguments, but got {' '.join(arguments)}")
    for install in NEEDS.values():
        install()
    print(f"Ready: {PYTHON}")
    return 0


def list_sessions(arguments: list[str]) -> int:
    bootstrap.install_tools()
    return subprocess.call([*NOX, "--list", *arguments])


def tests(arguments: list[str]) -> int:
    install_for_sessions(arguments)
    workers = str(min(os.cpu_count() or 1, MAX_WORKERS))
    command = [*NOX, "--allow-parallel", "--parallel", workers, *arguments]
    return subprocess.call(command, env=os.environ | {"OMP_NUM_THREADS": "1"})


def session(name: str, arguments: list[str]) -> int:
    install_for_sessions(["--session", name])
    return subprocess.call([*NOX, "--session", name, "--", *arguments])


def install_for_sessions(selection: list[str]) -> None:
    """Install what the selected nox sessions need."""
    bootstrap.install_tools()
    listing = subprocess.run(
        [*NOX, "--list", "--json", *selection], stdout=subprocess.PIPE, text=True, check=False
    )
    sessions: list[dict[str, Any]] = [] if listing.returncode else json.loads(listing.stdout)
    if not sessions:
        sys.exit(f'error: no session matches {" ".join(selection)}; see "python tools/run.py list"')
    for tag, install in NEEDS.items():
        if any(tag in session["tags"] for session in sessions):
            install()


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "demo": demo,
    "tests": tests,
    "setup": setup,
    "list": list_sessions,
}


def main(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if argv else 2
    command, *arguments = argv
    try:
        return COMMANDS[command](arguments) if command in COMMANDS else session(command, arguments)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
