"""`RecordCache`: a run's or a thread's records, with what has been read and what is yet to be saved."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterable
from typing import Any

import ormsgpack

from orchestrator import Records

_SHORTEST_COMPRESSED = 400


class RecordCache:
    """A record is data that MessagePack takes. Any thread may use the cache, and a read may block."""

    def __init__(self, records: Records) -> None:
        self._records, self._lock = records, threading.Lock()
        self._known: dict[str, Any] = {}
        self._unsaved: dict[str, Any] = {}

    def fetch(self, keys: Iterable[str]) -> None:
        """Read those of the keys that are not known yet, in one round trip."""
        if missing := [key for key in keys if key not in self._known]:
            found = self._records.get(missing)
            for key in missing:
                self._known.setdefault(key, _unpacked(found[key]) if key in found else None)

    def get(self, key: str) -> Any:
        """None if there is no such record."""
        if key not in self._known:
            self.fetch([key])
        return self._known[key]

    def has_seen(self, key: str) -> bool:
        return self._known.get(key) is not None

    def assume_absent(self, key: str) -> None:
        """Spare a read of a key that nobody can have written."""
        self._known.setdefault(key, None)

    def set(self, key: str, record: Any) -> None:
        with self._lock:
            self._known[key] = self._unsaved[key] = record

    def take_unsaved(self) -> dict[str, bytes | None]:
        """What `NodeRecords.put` must save."""
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
        return {key: None if record is None else _packed(record) for key, record in unsaved.items()}


def _packed(record: Any) -> bytes:
    data = ormsgpack.packb(record)
    return b"m" + data if len(data) < _SHORTEST_COMPRESSED else b"z" + zlib.compress(data, 1)


def _unpacked(stored: bytes) -> Any:
    return ormsgpack.unpackb(zlib.decompress(stored[1:]) if stored[:1] == b"z" else stored[1:])
