"""Keeps a coordinator's loops going through errors and through outages of Redis."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..errors import StoreUnavailable
from ..logs import log
from ..store.roles import RETRY_SECONDS


class Outage:
    """Logs the start and the end of each outage of Redis once, however many threads meet it."""

    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self.down = False

    def retrying(self, action: Callable[[], None]) -> None:
        """Do `action`. If it raises, pause so that the caller's loop can try again."""
        try:
            action()
        except StoreUnavailable as error:
            was_down, self.down = self.down, True
            if not was_down:
                log.warning("Redis is unavailable, retrying", error=str(error))
            self._stopping.wait(RETRY_SECONDS)
        except Exception:
            log.exception("unexpected error, carrying on")
            self._stopping.wait(RETRY_SECONDS)
        else:
            was_down, self.down = self.down, False
            if was_down:
                log.info("Redis is available again")
