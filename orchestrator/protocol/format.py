"""The stored form of records, and its version."""

from __future__ import annotations

from dataclasses import MISSING, fields
from functools import cache
from typing import Any, TypeVar

from ..errors import UnreadableRecord
from ..values.codec import dumps, loads

T = TypeVar("T")

FORMAT = 2
"""The version of the records, keys and files that this release writes.

The upgrade steps are in store/redis/lua/lib/upgrade.lua and store/file/formats.py.
"""

OLDEST_FORMAT = 1
"""The oldest version that this release reads."""


def as_json(message: Any) -> dict[str, Any]:
    """A dataclass without the fields that have their defaults."""
    defaults = _defaults(message.__class__)
    return {name: value for name, value in vars(message).items() if value != defaults[name]}


def write(message: Any) -> str:
    return dumps({"v": FORMAT} | as_json(message))


def read(kind: type[T], text: str) -> T:
    what = f"The run's {kind.__name__.lower()} record"
    try:
        data = loads(text)
        version = data.pop("v")
        if version <= FORMAT:
            return kind(**data)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UnreadableRecord(f"{what} is damaged: {error!r}") from error
    raise UnreadableRecord(
        f"{what} has format {version}, and this release reads up to {FORMAT}. Upgrade Orchestrator.",
        newer=True,
    )


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(kind)}
