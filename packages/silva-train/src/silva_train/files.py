"""Writing files so that a crash never leaves half of one."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once the block has ended without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write standard JSON atomically: a number that is not finite becomes ``null``."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    with atomic(path) as partial:
        text = json.dumps(finite, indent=2, ensure_ascii=False) + "\n"
        partial.write_text(text, "utf-8", "backslashreplace")
