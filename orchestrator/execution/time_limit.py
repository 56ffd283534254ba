"""The timer behind a node's `timeout`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..streams import background
from ..streams.routines import run_sync
from .attempt import Attempt, Stopped


class TimeLimit:
    """Calls `on_expiry` once an attempt has run for `seconds`, unless it is cancelled first.

    A provisional attempt spends time waiting for its producers, as it would not in a run that does not
    stream. So its time begins when it is confirmed. It also begins if an earlier task may need the attempt's
    slot, and `on_expiry` then gets False, since the node is not to blame.
    """

    def __init__(self, attempt: Attempt, seconds: float, on_expiry: Callable[[bool], None]) -> None:
        self._attempt, self._seconds, self._on_expiry = attempt, seconds, on_expiry
        self._lock = threading.Lock()
        self._timer: background.ScheduledCall | None = None
        self._cancelled = False
        if attempt.spec.provisional:
            background.spawn(self._start_when_confirmed)
        else:
            self._start(True)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._timer:
                self._timer.cancel()

    def _start_when_confirmed(self) -> None:
        with suppress(Stopped):
            self._start(run_sync(self._attempt.confirmation()))

    def _start(self, confirmed: bool) -> None:
        with self._lock:
            if not self._cancelled:
                self._timer = background.after(self._seconds, partial(self._on_expiry, confirmed))
