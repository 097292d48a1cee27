"""The project's checks. ``python tools/run.py SESSION`` sets up ``.venv`` and runs one in it."""

import logging
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).resolve().parent / "tools"))

from workspace import distributions, environments
from workspace import imports as import_rules
from workspace.packages import (
    LIBRARY_SUFFIXES,
    ROOT,
    Package,
    compiler,
    dependency_groups,
    discover,
    resolve,
)

PACKAGES = discover()
PYTHON = sys.executable
PYTEST = ["-m", "pytest", "-q", "--no-header", "--durations=3", "--durations-min=5"]

# Tags that tell tools/run.py what to install first.
LIBRARIES = ["libraries"]
EDITABLE = [*LIBRARIES, "editable"]
PEERS = [*EDITABLE, "peers"]

nox.options.default_venv_backend = "none"
# No session uses uv, so its absence is no news.
logging.getLogger("nox").addFilter(lambda record: "uv binary" not in record.getMessage())

# `run.py tests` starts the default sessions in the order below. The slow ones come early, so that
# the workers finish together.


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff, and its formatting."""
    session.run(PYTHON, "-m", "ruff", "check", *session.posargs)
    session.run(PYTHON, "-m", "ruff", "format", "--check")


@nox.session(tags=PEERS)
def types(session: nox.Session) -> None:
    """Check the packages and the tools with strict mypy."""
    sources = [package.source.relative_to(ROOT) for package in PACKAGES.values()]
    session.run(PYTHON, "-m", "mypy", *sources, "tools", "noxfile.py", *session.posargs)


def add_package_session(package: Package) -> None:
    def test_alone(session: nox.Session) -> None:
        python = install_alone(session, package)
        run_pytest(session, [package.path / "tests"], python=python)

    test_alone.__doc__ = "Test its wheel with only its declared dependencies."
    nox.session(name=package.name, tags=[*LIBRARIES, "packages"])(test_alone)


for _package in PACKAGES.values():
    add_package_session(_package)


@nox.session(tags=PEERS)
def integration(session: nox.Session) -> None:
    """Run tests/: the packages together, their types, and parity with the peers."""
    require_native_backend(session, PYTHON)
    run_pytest(session, [ROOT / "tests"], "--ignore=tests/installs", "--ignore=tests/examples")


@nox.session(tags=LIBRARIES)
def sanitize(session: nox.Session) -> None:
    """Run the kernels' tests under AddressSanitizer."""
    cxx = compiler()
    if sys.platform != "linux" or cxx is None:
        session.skip("needs Linux and a C++ compiler")
    # Python does not link the C++ runtime, whose exceptions the sanitizer must see from the start.
    runtimes = [
        subprocess.check_output([cxx, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, runtimes)):
        session.skip(f"{cxx} has no libasan")

    # Unoptimised, the build is much quicker and no bad read is compiled away.
    package, flags = PACKAGES["silva-operators"], "-fsanitize=address -O0 -g1"
    python = install_alone(session, package, flags, LD_PRELOAD=" ".join(runtimes))
    with zipfile.ZipFile(distributions.wheel(package, flags)) as wheel:
        libraries = [name for name in wheel.namelist() if Path(name).suffix in LIBRARY_SUFFIXES]
        if not any(b"__asan_report" in wheel.read(name) for name in libraries):
            session.error("the kernels were built without the sanitizer's checks")
    # pytest's default capture would swallow the report of an aborted process.
    run_pytest(session, [package.path / "tests" / "kernels"], "--capture=sys", python=python)


@nox.session(tags=LIBRARIES)
def installs(session: nox.Session) -> None:
    """Install outside the checkout and train a model, once from each kind of source."""
    run_pytest(session, [ROOT / "tests" / "installs"], "-m", "not matrix")


@nox.session(name="installs-all", tags=LIBRARIES, default=False)
def installs_all(session: nox.Session) -> None:
    """Install each extra from each source, with and without a compiler."""
    run_pytest(session, [ROOT / "tests" / "installs"])


@nox.session(tags=EDITABLE)
def examples(session: nox.Session) -> None:
    """Run every Python block of the READMEs and the manual."""
    run_pytest(session, [ROOT / "tests" / "examples"])


@nox.session(tags=EDITABLE)
def docs(session: nox.Session) -> None:
    """Build the manual in docs/_build/html, with warnings as errors."""
    output = ROOT / "docs" / "_build" / "html"
    # Afresh, because Sphinx does not repeat the warnings of a page that it has cached.
    shutil.rmtree(output, ignore_errors=True)
    options = ["--quiet", "--fail-on-warning", *session.posargs]
    session.run(PYTHON, "-m", "sphinx", *options, "docs", output)
    session.log(f"Open {output / 'index.html'}")


@nox.session(tags=EDITABLE)
def imports(session: nox.Session) -> None:
    """Check that imports follow the package order and the declared dependencies."""
    if problems := import_rules.problems():
        session.error("\n" + "\n".join(problems))


@nox.session(tags=PEERS, default=False)
def bench(session: nox.Session) -> None:
    """Time the packages against the peers."""
    session.chdir(session.invoked_from)
    path = {"PYTHONPATH": str(ROOT / "tools")}
    session.run(PYTHON, "-m", "benchmarks", *session.posargs, env=path)


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Put the sdist and wheel of each package, or of those named, in dist/."""
    if unknown := set(session.posargs) - set(PACKAGES):
        session.error(f"no package {', '.join(sorted(unknown))}; there are {', '.join(PACKAGES)}")
    dist = ROOT / "dist"
    dist.mkdir(exist_ok=True)
    for name in session.posargs or PACKAGES:
        built = distributions.build(PACKAGES[name])
        for stale in dist.glob(f"{PACKAGES[name].module}-*"):
            stale.unlink()
        for file in sorted(built.iterdir()):
            session.log(shutil.copy(file, dist))


def install_alone(session: nox.Session, package: Package, flags: str = "", **env: str) -> Path:
    """Install a package's wheel with its extras in a fresh environment, and return its Python."""
    wanted = [package.name, *package.requirements(package.extras), *package.test_requirements]
    siblings, third_party = resolve([*wanted, *dependency_groups("test")], PACKAGES)
    python = environments.create(ROOT / ".nox" / session.name, third_party)
    wheels = [distributions.wheel(sibling, flags) for sibling in siblings]
    environments.pip_install(python, "--no-deps", *wheels)
    session.env.update(env, PYTHONPATH=None, ASAN_OPTIONS="detect_leaks=0")
    if package.native_sources:
        require_native_backend(session, python)
    return python


def require_native_backend(session: nox.Session, python: str | Path) -> None:
    """Where there is a compiler, fail if the tests would see only the PyTorch twins."""
    script = "import silva_operators; print(silva_operators.backend())"
    backend = str(session.run(python, "-c", script, silent=True, log=False, stderr=None)).strip()
    session.log(f"Backend: {backend}")
    if compiler() and not backend.startswith("native"):
        session.error(f"{compiler()} is here, but the native kernels are not in use")


def run_pytest(
    session: nox.Session, paths: Iterable[Path], *options: str, python: str | Path = PYTHON
) -> None:
    """Run pytest on ``paths``, or on the files given after the session's name."""
    chosen = any(argument.partition("::")[0].endswith(".py") for argument in session.posargs)
    targets = [] if chosen else [path.relative_to(ROOT) for path in paths]
    cache = f"cache_dir={ROOT / '.pytest_cache' / session.name}"
    session.env["PATH"] = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    session.run(python, *PYTEST, "-o", cache, *options, *targets, *session.posargs, log=False)
