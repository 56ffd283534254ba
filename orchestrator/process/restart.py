"""Restarts a process whose app has a `MissingPart`, once the missing part can be built.

Importing an app twice in one process would define its classes twice, so the process replaces itself. It keeps
its process id, and whatever supervises it notices nothing.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

from ..execution import tracing
from ..graph.missing_part import MissingPart
from ..logs import log

_LONGEST_PAUSE_SECONDS = 15
_IDLE_WAIT_SECONDS = 60
"""How long to wait for an idle moment. A busy process that stops serves nothing until its work has ended."""

_wanted, _cancelled = threading.Event(), threading.Event()


def when_ready(
    missing_parts: Sequence[MissingPart], stop: Callable[[], None], idle: Callable[[], bool] = lambda: True
) -> None:
    """Call `stop`, from another thread, once one of `missing_parts` is ready."""

    def watch() -> None:
        time.sleep(pause := 0.5)
        while not any(map(_is_ready, missing_parts)):
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))
        deadline = time.monotonic() + _IDLE_WAIT_SECONDS
        while not idle() and time.monotonic() < deadline:
            time.sleep(0.05)
        log.info("restarting to build the graphs that wait")
        _wanted.set()
        stop()

    if missing_parts:
        threading.Thread(target=watch, name="missing_parts", daemon=True).start()


def cancel() -> None:
    """Call this when the process is told to stop for good."""
    _cancelled.set()


def perform_if_wanted() -> None:
    """Call this when the process has stopped. If `when_ready` stopped it, its command runs again."""
    if _wanted.is_set() and not _cancelled.is_set():
        tracing.flush()
        sys.stdout.flush()
        sys.stderr.flush()
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _is_ready(part: MissingPart) -> bool:
    try:
        return part.ready()
    except Exception as error:
        log.warning("a missing part's ready() failed", error=type(error).__name__)
        return False
