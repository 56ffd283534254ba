"""The ways in which users say how long to wait."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import NamedTuple

MAX_WAIT_SECONDS = 100 * 366 * 24 * 3600
"""The longest wait. A much later deadline could not be shown as a date."""

Duration = float | timedelta | datetime


class Deadline(NamedTuple):
    """Exactly one field is set."""

    seconds: float | None
    """From now."""
    time: float | None
    """In seconds since the epoch."""


def deadline_of(duration: object, subject: str) -> Deadline:
    """Raises a `ValueError` that names `subject`. A negative duration counts as 0."""
    if isinstance(duration, datetime):
        if duration.utcoffset() is None:
            raise ValueError(f"{subject} needs a datetime with a time zone, such as datetime.now(UTC).")
        return Deadline(None, duration.timestamp())
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds <= MAX_WAIT_SECONDS:
        raise ValueError(
            f"{subject} needs seconds or a timedelta, up to 100 years, or a datetime, not {duration!r:.80}."
        )
    return Deadline(max(seconds, 0), None)
