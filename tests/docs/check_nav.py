"""Fails unless the site's navigation lists exactly the pages in docs/: check_nav.py mkdocs.yml

The site's generator checks links and anchors, but not the navigation.
"""

import sys
from pathlib import Path

import yaml


def listed(entry):
    if isinstance(entry, str):
        return {entry}
    children = entry.values() if isinstance(entry, dict) else entry
    return set().union(*map(listed, children))


def problems(config):
    folder = config.parent / "docs"
    pages = {page.relative_to(folder).as_posix() for page in folder.rglob("*.md")}
    nav = listed(yaml.safe_load(config.read_text("utf-8"))["nav"])
    return [
        *(f"docs/{page} is missing from the nav in {config.name}." for page in sorted(pages - nav)),
        *(f"The nav in {config.name} lists {page}, which is not in docs/." for page in sorted(nav - pages)),
    ]


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
