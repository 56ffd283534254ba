"""Collects blobs as if days had passed."""

from orchestrator.store.blobs import collector
from orchestrator.store.blobs.location import Locator

DAY = 86400


class Later:
    """The store, as it would seem to a collector after some days."""

    def __init__(self, store, days):
        self._store, self._days = store, days

    def __getattr__(self, name):
        return getattr(self._store, name)

    def now(self):
        return self._store.now() + self._days * DAY


def left(fleet):
    """How many of the tenant's blobs are left after a pass now and one when the grace period is over."""
    location, before = Locator(fleet.store).find(), fleet.files()
    for days in (0, 0.9):
        collector.collect(Later(fleet.store, days), location)
    assert fleet.files() == before
    collector.collect(Later(fleet.store, 1.1), location)
    return len(fleet.files())
