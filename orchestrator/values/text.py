"""Text about users' objects for error messages. Their `__str__` and `__repr__` may raise, or be huge."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from typing import Any

_BRIEF = reprlib.Repr()  # It visits only the first items of a container, and only a few levels.
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 3, 80, 80


def brief_repr(value: Any) -> str:
    """`repr(value)`, cut short."""
    return _guarded(_BRIEF.repr, value, 80)


def brief_str(value: Any) -> str:
    """`str(value)`, cut short."""
    return _guarded(str, value, 2000)


def _guarded(show: Callable[[Any], str], value: Any, most: int) -> str:
    try:
        text = str.__getitem__(show(value), slice(most + 1))
    except Exception:
        return f"<unprintable {type(value).__name__}>"
    return text if len(text) <= most else f"{text[:most]}..."
