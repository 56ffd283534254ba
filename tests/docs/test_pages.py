"""The examples in the manual work, and print what it shows."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.cluster import clean_environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run(page, folder):
    """In a process of its own, because examples register types and handlers for good."""
    command = [sys.executable, "-W", "error", Path(__file__).with_name("run_page.py"), page]
    return subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_page(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\na = 1\n```\n```python\nprint(a, 2)\n```\n\n```text\n1 ...\n```\n", ""),
        ("<!-- not run: needs a key -->\n```python\n1 / 0\n```\n", ""),
        ("<!-- not run: needs a key -->\n```python\n1 /\n```\n", "SyntaxError"),
        ("<!-- file: a.py -->\n```python\nb = 0\n```\n```python\nimport a\n1 / a.b\n```\n", "ZeroDivision"),
        ("# Title\n\n- Item\n  ```python\n  1 / 0\n  ```\n", 'page.md", line 5'),
        ("```python\nprint(1)\n```\n\n```text\n2\n```\n", "the page shows\n2\nbut the block printed\n1"),
    ],
)
def test_the_runner_notices_a_wrong_example(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    done = run(tmp_path / "page.md", tmp_path)
    assert complaint in done.stderr and bool(done.returncode) == bool(complaint)
