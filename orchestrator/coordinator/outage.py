"""Keeps a coordinator's loops going through errors and through outages of Redis."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..errors import StoreFull, StoreUnavailable
from ..logs import log
from ..store.roles import RETRY_SECONDS, Scheduler

T = TypeVar("T")


class Outage:
    """Logs the start and the end of each outage of Redis once, however many threads meet it."""

    def __init__(self, store: Scheduler, stopping: threading.Event) -> None:
        self._store, self._stopping = store, stopping
        self._logged = False
        self.down = False
        """Whether Redis could not be reached. A full Redis is not down: it still renews leases."""

    def retrying(self, action: Callable[[], T]) -> T | None:
        """Return `action()`. If it raises, pause so that the caller's loop can try again."""
        try:
            result = action()
        except StoreUnavailable as error:
            self.down = not isinstance(error, StoreFull)
            was_logged, self._logged = self._logged, True
            if not was_logged:
                text = "Redis is unavailable, retrying" if self.down else "Redis is full, waiting for room"
                log.warning(text, error=str(error))
            self._stopping.wait(RETRY_SECONDS)
        except Exception:
            log.exception("unexpected error, carrying on")
            self._stopping.wait(RETRY_SECONDS)
        else:
            self.down = False
            if self._logged:
                self._log_if_over()
            return result
        return None

    def _log_if_over(self) -> None:
        """An action that had nothing to write succeeds on a full Redis too."""
        with suppress(StoreUnavailable):
            self._store.check_room()
            was_logged, self._logged = self._logged, False
            if was_logged:
                log.info("Redis is available again")
