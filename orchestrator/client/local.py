"""The driver behind an in-process client or call, which a forked child replaces with its own."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..engine.driver import Driver
from ..streams.forking import ForkAware


class LocalDriver(ForkAware):
    """Starts a driver at once, and in a forked child only when the child uses the client.

    A child that has other business, such as one of a `multiprocessing` pool, therefore takes no runs.
    """

    def __init__(self, start: Callable[[], Driver]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._driver, self._inherited = start(), False
        self.plans, self.causes = self._driver.plans, self._driver.causes
        self._watch_forks()

    def get(self) -> Driver:
        with self._lock:
            if self._inherited:
                self._driver, self._inherited = self._start(), False
                self._driver.causes = self.causes
            return self._driver

    def close(self) -> None:
        if not self._inherited:  # Closing the parent's driver would end the parent's attempts.
            self._driver.close()

    def _after_fork_in_child(self) -> None:
        self._lock, self._inherited = threading.Lock(), True
