"""The programs that users' code has started, which would outlive a process that is ended with it inside.

Only Linux lists a process's children, so elsewhere none are found.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def children_of(pid: int) -> set[int]:
    found: set[int] = set()
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):  # The thread has just ended.
                found.update(map(int, (thread / "children").read_text().split()))
    return found


def kill_trees(pids: Iterable[int]) -> None:
    """Kill processes and their descendants. One that has left this session, as a daemon does, is spared."""
    pending = list(pids)
    while pending:
        with suppress(OSError):
            if os.getsid(pid := pending.pop()) == os.getsid(0):
                pending += children_of(pid)
                os.kill(pid, signal.SIGKILL)
