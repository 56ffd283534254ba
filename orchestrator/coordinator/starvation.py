"""Tells a process that is short of CPU from one that hangs."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path


class StarvationMeter:
    """Measures how long a process's threads wait for a core. Only Linux tells, so elsewhere that is 0."""

    def __init__(self, pid: int) -> None:
        self._threads = Path(f"/proc/{pid}/task")
        self._waited: dict[Path, float] = {}

    def read(self) -> float:
        """The longest that one thread has waited since the last reading. 0 at first, and after `reset`."""
        before, self._waited = self._waited, {}
        with suppress(OSError):
            for thread in self._threads.iterdir():
                with suppress(OSError, IndexError):  # The thread has just ended.
                    self._waited[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
        return max((now - before.get(thread, now) for thread, now in self._waited.items()), default=0)

    def reset(self) -> None:
        self._waited = {}
