"""The thread that fires timers and schedules, ends leases that ran out, and sends lost messages again."""

from __future__ import annotations

import threading
import time
from typing import Protocol

from ..engine.schedules import Ticker
from ..logs import log
from ..process.broker import Broker
from ..store.roles import Fleet, Scheduler
from .metrics import LOST, RESENT
from .outage import Outage

LONGEST_SLEEP_SECONDS = 1.0
"""The longest time between sweeps, and so the longest delay of a timer whose notice was missed."""

CLAIM_SECONDS = 0.1
"""How long a worker gets between taking a message and claiming its task."""


class SweptStore(Scheduler, Fleet, Protocol):
    """The roles that a sweeper needs."""


class Sweeper:
    def __init__(self, store: SweptStore, broker: Broker, ticker: Ticker, stopping: threading.Event) -> None:
        self._store, self._broker, self._ticker, self._stopping = store, broker, ticker, stopping
        self._outage = Outage(store, stopping)
        self._changed = threading.Condition()
        self._due = 0.0
        self._oldest_messages: dict[str, float | None] = {}
        self._resend_at = 0.0

    def serve(self) -> None:
        """Sweep whenever something is due, until `stopping` is set and `sweep_within` is called."""
        while not self._stopping.is_set():
            with self._changed:
                if (delay := self._due - time.monotonic()) > 0:
                    self._changed.wait(delay)
                    continue
                self._due = time.monotonic() + min(LONGEST_SLEEP_SECONDS, self._store.lease_seconds / 2)
            self._outage.retrying(self._wait_for_workers if self._outage.down else self._sweep)

    def sweep_within(self, seconds: float) -> None:
        with self._changed:
            if (due := time.monotonic() + seconds) < self._due:
                self._due = due
                self._changed.notify()

    def _wait_for_workers(self) -> None:
        """Nobody could renew a lease while Redis was away, so live workers get the time to do it now."""
        self._store.graphs()  # Raises for as long as the outage lasts.
        self._stopping.wait(self._store.lease_seconds / 2)
        self.sweep_within(0)

    def _sweep(self) -> None:
        sweep = self._store.sweep()
        if sweep.lost:
            LOST.inc(sweep.lost)
            log.warning("workers went silent, their tasks will run again", tasks=sweep.lost)
        if sweep.next_due is not None:
            self.sweep_within(sweep.next_due)
        # A task's message is lost if its queue has moved past it. The queue is looked at now and the task is
        # re-sent a moment later, so that a worker which has only just taken the message can claim first.
        if not self._oldest_messages:
            self._oldest_messages = {queue: self._broker.oldest(queue) for queue in sweep.stale_queues}
            self._resend_at = time.monotonic() + CLAIM_SECONDS
        elif time.monotonic() >= self._resend_at:
            self._resend()
        if self._oldest_messages:
            self.sweep_within(self._resend_at - time.monotonic())
        self._ticker.serve(sweep)

    def _resend(self) -> None:
        oldest, self._oldest_messages = self._oldest_messages, {}
        for queue, sent_before in oldest.items():
            if dispatches := self._store.resend(queue, sent_before):
                RESENT.inc(len(dispatches))
                log.warning("sending lost messages again", queue=queue, tasks=len(dispatches))
                self._broker.send(dispatches)
