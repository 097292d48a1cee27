"""Compiles the kernels into one plain shared library per instruction set.

The libraries include neither torch's headers nor Python's, so one wheel serves every release of
both. Without a working compiler the wheel is pure Python and runs the kernels' PyTorch twins.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = Path("src/silva_operators/kernels")
FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno"]
PLATFORM_FLAGS = {
    # Only on Linux is the compiler's OpenMP runtime the one that torch has already loaded.
    "linux": ["-fopenmp"],
    # MinGW's runtime is not on the search path, and it misaligns vectors on the stack.
    "win32": ["-static", "-Wa,-muse-unaligned-vector-move"],
}
X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"],
}


def compile_library(source: Path, library: Path, flags: list[str]) -> str | None:
    """Return the compiler's complaint, or None on success."""
    compiler = shlex.split(os.environ.get("CXX", "c++"), posix=os.name != "nt")
    extra = shlex.split(os.environ.get("CXXFLAGS", ""))
    flags = [*FLAGS, *PLATFORM_FLAGS.get(sys.platform, []), *flags]
    command = [*compiler, *flags, *extra, str(source), "-o", str(library)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        return str(error)
    return done.stderr if done.returncode else None


class KernelBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, KERNELS)
        for stale in folder.glob("lib*.so"):
            stale.unlink()
        on_x86 = platform.machine().lower() in ("x86_64", "amd64")
        for name, flags in {"generic": [], **(X86_FLAGS if on_x86 else {})}.items():
            library = KERNELS / f"lib{name}.so"
            complaint = compile_library(folder / "csrc/kernels.cpp", self.root / library, flags)
            if complaint is not None:
                self.app.display_warning(f"The {name} kernels were not built: {complaint}")
                continue
            build_data["artifacts"].append(library.as_posix())
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().translate(
                str.maketrans("-.", "__")
            )
