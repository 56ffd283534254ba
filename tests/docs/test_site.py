"""The site leaves out no page and no public name. `make docs` builds it, and checks its links."""

import importlib
import re
from pathlib import Path

from docs.check_nav import problems

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = [
    "orchestrator",
    "orchestrator.ai",
    "orchestrator.ai.testing",
    "orchestrator.integrations.langgraph",
    "orchestrator.integrations.pydantic_ai",
    "orchestrator.server",
    "orchestrator.testing",
]


def test_the_api_reference_has_every_public_name_once_and_no_other():
    public = [
        f"{module}.{name}" for module in PUBLIC_MODULES for name in importlib.import_module(module).__all__
    ]
    public.append("orchestrator.cli.local_cluster.LocalCluster")
    # These are the package's own, and `orchestrator.ai` repeats them.
    public = [
        name
        for name in public
        if name.removeprefix("orchestrator.ai.") not in ("Usage", "Budget", "BudgetExceeded")
    ]
    pages = (ROOT / "docs" / "reference" / "api").glob("*.md")
    shown = [name for page in pages for name in re.findall(r"(?m)^::: (\S+)$", page.read_text("utf-8"))]
    assert set(shown) == set(public)
    assert len(shown) == len(public)


def test_every_file_that_contributing_links_exists_and_defines_the_linked_name():
    links = re.findall(r"\[(?:`(\w+)`|[^]]+)\]\(([^)#]+)", (ROOT / "CONTRIBUTING.md").read_text("utf-8"))
    assert len(links) > 30
    for name, target in links:
        path = ROOT / target
        assert path.exists(), target
        if name and name != path.stem:
            assert re.search(rf"(?m)^\s*(class |def )?{name}\b", path.read_text("utf-8")), (name, target)


def test_the_navigation_lists_every_page():
    assert problems(ROOT / "mkdocs.yml") == []


def test_the_navigation_check_names_a_page_that_is_unlisted_and_one_that_is_gone(tmp_path):
    (tmp_path / "docs" / "how-to").mkdir(parents=True)
    for page in ("index.md", "how-to/listed.md", "how-to/unlisted.md"):
        (tmp_path / "docs" / page).touch()
    (tmp_path / "mkdocs.yml").write_text("nav: [Home: index.md, Tasks: [how-to/listed.md, gone.md]]")
    unlisted, gone = problems(tmp_path / "mkdocs.yml")
    assert "how-to/unlisted.md is missing" in unlisted and "lists gone.md" in gone
