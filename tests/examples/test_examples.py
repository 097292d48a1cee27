"""Every Python block of the READMEs and the manual runs, a page at a time."""

import re
import sys
import textwrap
import types
import warnings

import pytest
import torch

from workspace.packages import ROOT

PATTERNS = ["*.md", "packages/*/README.md", "docs/*.md", "docs/guide/**/*.md"]
BLOCK = re.compile(
    r"^[ ]*(?P<fence>`{3,})(?:\{code-block\} )?(?:python|py)\b[^\n]*\n"
    r"(?:[ ]*:[\w-]+:[^\n]*\n)*"
    r"(?P<code>.*?)^[ ]*(?P=fence)[ ]*$",
    re.MULTILINE | re.DOTALL,
)


def blocks(text):
    """Each block's code, padded so that a traceback gives the page's own line numbers."""
    return [
        "\n" * text.count("\n", 0, match.start("code")) + textwrap.dedent(match["code"])
        for match in BLOCK.finditer(text)
    ]


PAGES = {
    page.relative_to(ROOT).as_posix(): found
    for pattern in PATTERNS
    for page in sorted(ROOT.glob(pattern))
    if (found := blocks(page.read_text(encoding="utf-8")))
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The namespace of a reader's script in an empty folder; no page's settings reach the next."""
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("SILVA_DATA", raising=False)
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.manual_seed(0)
    with torch.enable_grad(), warnings.catch_warnings():
        yield vars(module)
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, script):
    for code in PAGES[page]:
        exec(compile(code, ROOT / page, "exec"), script)


def test_blocks_are_found_wherever_markdown_allows_them():
    page = [
        *["```python", "a = 1", "```"],
        *["```text", "not code", "```"],
        *["- An item", "  ```python", "  b = 2", "  ```"],
        *["````{note}", "```{code-block} python", ":caption: C", "c = 3", "```", "````"],
    ]
    assert blocks("\n".join(page)) == ["\na = 1\n", "\n" * 8 + "b = 2\n", "\n" * 13 + "c = 3\n"]
