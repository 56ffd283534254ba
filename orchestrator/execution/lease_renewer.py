"""Renews the leases of a process's attempts, and stops those that the store has fenced off."""

from __future__ import annotations

import threading
from contextlib import suppress

from ..errors import StoreUnavailable
from ..protocol.records import Claim
from ..store.roles import Store, Unsubscribe
from ..streams import background
from .attempt import Attempt


class LeaseRenewer:
    """Keeps the running attempts by their claim's token, and renews all their leases in one call."""

    def __init__(self, store: Store, worker: str) -> None:
        self._store, self._worker = store, worker
        self._lock = threading.Lock()
        self._attempts: dict[str, Attempt | None] = {}
        self._alarm: background.ScheduledCall | None = None
        self._unsubscribe: Unsubscribe | None = None

    def expect(self, claim: Claim) -> None:
        """Call before claiming, so that a fence which overtakes the claim's reply is not missed."""
        with self._lock:
            self._attempts[claim.token] = None
            self._unsubscribe = self._unsubscribe or self._store.watch_claims(self._worker, self._on_change)
            self._alarm = self._alarm or background.after(self._store.lease_seconds / 3, self._renew)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            fenced = attempt.claim.token not in self._attempts
            self._attempts[attempt.claim.token] = attempt
        if fenced:
            attempt.stop()

    def remove(self, claim: Claim) -> None:
        self._attempts.pop(claim.token, None)

    def attempts(self) -> list[Attempt]:
        return [attempt for attempt in list(self._attempts.values()) if attempt]

    def release_if_idle(self) -> None:
        """Free the timer and the subscription, unless an attempt needs them. `expect` sets them up again."""
        with self._lock:
            if not self._attempts and self._alarm and self._unsubscribe:
                self._alarm.cancel()
                self._unsubscribe()
                self._alarm = self._unsubscribe = None

    def _on_change(self, token: str, change: str) -> None:
        if change == "fenced":
            if attempt := self._attempts.pop(token, None):
                attempt.stop()
        elif attempt := self._attempts.get(token):
            attempt.wake()

    def _renew(self) -> None:
        with self._lock:
            # The next renewal is scheduled first, so that a slow store does not stretch the interval.
            self._alarm = None
            if self._attempts:
                self._alarm = background.after(self._store.lease_seconds / 3, self._renew)
        if claims := [attempt.claim for attempt in self.attempts()]:
            with suppress(StoreUnavailable):
                for claim in self._store.renew(claims):
                    self._on_change(claim.token, "fenced")
