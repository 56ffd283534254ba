"""Reads the times and durations that flags take."""

from __future__ import annotations

import re
import time
from datetime import datetime

import typer

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER})([smhdw])")
_UNIX_TIME = re.compile(r"[0-9]{10}(\.[0-9]+)?")
"""A shorter number is refused. As a time it would lie decades back, and it may be meant as an age."""


def read_duration(text: str, flag: str) -> float:
    """Seconds, from `90` or `1h30m`."""
    if (seconds := _duration(text)) is None:
        raise typer.BadParameter(f"Give seconds, or a duration such as 1h30m, not {text!r}.", param_hint=flag)
    return seconds


def read_past(text: str, flag: str) -> float:
    """Unix seconds, from those, from an age such as `2h`, or from an ISO time."""
    if _UNIX_TIME.fullmatch(text):
        return float(text)
    if (age := _with_units(text)) is not None:
        return time.time() - age
    return _iso(text, "an age such as 2h", flag).timestamp()


def read_delay(text: str, flag: str) -> float | datetime:
    """Seconds from now, or the moment of an ISO time."""
    seconds = _duration(text)
    return _iso(text, "seconds, a duration such as 2h", flag) if seconds is None else seconds


def _duration(text: str) -> float | None:
    return float(text) if re.fullmatch(_NUMBER, text) else _with_units(text)


def _with_units(text: str) -> float | None:
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def _iso(text: str, other_forms: str, flag: str) -> datetime:
    """A time with no zone is local, as those that the commands print are."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise typer.BadParameter(
            f"Give {other_forms} or an ISO time such as 2026-05-01T09:00Z, not {text!r}.", param_hint=flag
        ) from None
