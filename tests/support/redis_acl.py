"""The Redis user that the manual describes."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/how-to/set-up-redis.md"


def documented_user(namespace, password, *, db=0, clustered=False):
    """The words of the command that creates the user `orchestrator`, changed as the manual says."""
    command, for_clusters = re.findall(r"(?s)```text\n(.*?)```", PAGE.read_text("utf-8"))
    prefix = f"{{{namespace}}}:" if clustered else f"{namespace}:"
    command = command.replace("orchestrator:", prefix).replace("/0.", f"/{db}.").replace("PASSWORD", password)
    return command.split() + (for_clusters.split() if clustered else [])
