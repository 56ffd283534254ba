"""Optional packages, which are imported when they are first needed."""

from __future__ import annotations

from importlib.util import find_spec


def require(extra: str, user: str) -> None:
    """Raise `ImportError` unless the package that `extra` is named for is installed."""
    if find_spec(extra) is None:
        raise ImportError(
            f"{user} needs the {extra} package. Install it: pip install 'pregel-orchestrator[{extra}]'",
            name=extra,
        )
