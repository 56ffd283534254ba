"""The threads that take woken runs from the inbox and advance them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from ..store.protocol import Store
from ..store.records import Lease
from .outage import Outage

LEASE_WAIT_SECONDS = 0.5
"""How long one wait for a run blocks, and so how long stopping takes."""

PATIENCE_SECONDS = 0.01
"""How long every thread may be busy before there is another."""

MAX_THREADS = 64


class Inbox:
    """One thread serves the inbox, since more would only compete for the interpreter.

    A user's slow condition holds a thread, so another starts whenever all have been busy for a moment.
    A thread ends when it comes free and finds that another is already waiting for runs.
    """

    def __init__(
        self, store: Store, graphs: Sequence[str], advance: Callable[[Lease], None], stopping: threading.Event
    ) -> None:
        self._store, self._graphs, self._advance, self._stopping = store, graphs, advance, stopping
        self._outage = Outage(stopping)
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._busy = 0
        self._turns = 0
        self._active = threading.Event()

    def serve(self) -> None:
        """Block until `stopping` is set and every turn that was begun is over."""
        with self._lock:
            self._add_thread()
        # Sampling, and only while there is work, spares each turn the cost of waking this thread.
        while not self._stopping.is_set():
            if not self._active.wait(LEASE_WAIT_SECONDS):
                continue
            turns = self._turns
            time.sleep(PATIENCE_SECONDS)
            with self._lock:
                if turns != self._turns:
                    continue
                if self._busy == 0:
                    self._active.clear()
                elif self._busy == len(self._threads) < MAX_THREADS:
                    self._add_thread()
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="inbox", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._outage.survive(self._take_turn)
            with self._lock:
                if len(self._threads) - self._busy > 1:
                    self._threads.remove(threading.current_thread())
                    return

    def _take_turn(self) -> None:
        lease = self._store.lease(self._graphs, LEASE_WAIT_SECONDS)
        if lease is None:
            return
        with self._lock:
            self._busy += 1
            self._turns += 1
            if not self._active.is_set():
                self._active.set()
        try:
            self._advance(lease)
        finally:
            with self._lock:
                self._busy -= 1
