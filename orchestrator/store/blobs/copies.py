"""Notices a copy of the store, such as a restored backup, that uses the same blobs.

Neither knows what the other needs, and nothing inside a store tells the copy from the original. So each
leaves a *heartbeat* in the blob store: an empty file with the name `TIME-RANDOM`, which it first notes in its
own settings. A heartbeat that a store has no note of is the other's.
"""

from __future__ import annotations

import math
import re
import secrets

from ..roles import Store
from .backends import Backend
from .location import SETTINGS, Location, backend_at

BEAT_SECONDS = 60
LIVE_SECONDS = 300
"""For how long after its last heartbeat a store is taken to be running."""

_NOTE = "heartbeat/"
_NAME = re.compile(r"(\d+\.\d+)-[0-9a-f]+")


def beat(store: Store, location: Location) -> None:
    """Leave a heartbeat, and remove this store's earlier ones and those that are past the grace period."""
    backend, folder = _place(location)
    earlier = _heartbeats(location)
    name = f"{store.now():.3f}-{secrets.token_hex(8)}"
    store.put_entries(SETTINGS, {_NOTE + name: ""}, ttl=location.grace_seconds + LIVE_SECONDS)
    backend.write(f"{folder}/{name}", memoryview(b""))
    for old, time in earlier.items():
        if own := store.entry(SETTINGS, _NOTE + old):
            # The note outlasts its file, which another process may just have listed.
            store.put_entries(SETTINGS, {_NOTE + old: ""}, ttl=LIVE_SECONDS)
        if own or time < store.now() - location.grace_seconds:
            backend.delete([f"{folder}/{old}"])


def seconds_since_other(store: Store, location: Location) -> float:
    """How long ago another store last used these blobs. Infinite if there is no sign of one."""
    times = [time for name, time in _heartbeats(location).items() if not store.entry(SETTINGS, _NOTE + name)]
    return store.now() - max(times, default=-math.inf)


def _heartbeats(location: Location) -> dict[str, float]:
    backend, folder = _place(location)
    found = (_NAME.fullmatch(path.partition("/")[2]) for path in backend.paths(folder))
    return {match[0]: float(match[1]) for match in found if match}


def _place(location: Location) -> tuple[Backend, str]:
    """Beside the root, which thus holds only blobs."""
    parent, _, root = location.root.rpartition("/")
    return backend_at(location.url, parent), f"{root}.heartbeats"
