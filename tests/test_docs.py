"""The Python blocks of the README and the manual run, page by page."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def python_blocks(text):
    """Each block, after enough blank lines that a traceback shows its place on the page."""
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


def read(page):
    return page.read_text(encoding="utf-8")


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```py" in read(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    blocks = python_blocks(read(page))
    assert len(blocks) == read(page).count("```py"), "a block is not fenced as ```python ... ```"
    monkeypatch.chdir(tmp_path)  # Examples may write files.
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, str(page), "exec"), namespace)


def test_the_pages_are_found():
    assert {"api.md", "transformations.md"} <= {page.name for page in PAGES}
