"""Optional packages, which are imported when they are first needed."""

from __future__ import annotations

from importlib.util import find_spec


def require(extra: str, user: str, package: str | None = None) -> None:
    """Raise `ImportError` unless `package` is installed, by default the one that `extra` is named for."""
    if find_spec(package := package or extra) is None:
        raise ImportError(
            f"{user} needs the {package} package. Install it: pip install 'pregel-orchestrator[{extra}]'",
            name=package,
        )
