"""Reads and writes a tenant's blobs, and records what needs them.

A *hold* is an entry of the table `blobs` that says "this run, value or entry needs that blob". It is written
before the text that refers to the blob. Nothing has to release it: `collector` looks
whether the holder still exists. Its key is the blob's path, a slash and the holder, and its text is its time.
"""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from itertools import islice
from typing import Any, Protocol, TypeVar

from ...errors import UnreadableRecord
from ...protocol.records import THREAD_VALUE, Value
from ...protocol.tenants import space_of
from ...streams import background
from ...values.blobs import Blobs, names_in
from .location import Location, Locator, folder_of

T = TypeVar("T")

HOLDS = "blobs"
PAGE = 200

Holder = tuple[str, ...]
"""("run", RUN), ("value", RUN, ID), ("thread", SPACE, THREAD, ID) or ("entry", TABLE, KEY).

A writer is ("attempt", RUN, TASK, ID) or ("transition", RUN, VERSION).
"""


class Attempting(Protocol):
    """Makes a call to the blob store, perhaps again and again through an outage."""

    def __call__(self, call: Callable[[], T], /) -> T: ...


def _once(call: Callable[[], Any]) -> Any:
    return call()


def _blocking(call: Callable[[], Any]) -> Any:
    background.about_to_block()
    return call()


class TenantBlobs(Blobs):
    """Make one for each attempt, transition or call of a client. It writes no data again that it has met.

    `writer` holds each blob from before it is written, since the text that refers to it may come much later.
    """

    def __init__(
        self, locator: Locator, tenant_prefix: str, attempting: Attempting = _once, writer: Holder = ()
    ) -> None:
        super().__init__()
        self._writer = writer
        self._locator, self._prefix, self._attempting = locator, tenant_prefix, attempting
        self._met: dict[str, tuple[str, float]] = {}
        """By hash, the name of a blob and when it was seen to exist."""

    def without_retries(self) -> TenantBlobs:
        """The same access, for a caller that repeats its whole call through an outage."""
        other = copy(self)
        other._attempting = _blocking
        return other

    def threshold(self, *, urgent: bool = False) -> int | None:
        location = self._attempting(lambda: self._locator.find(urgent=urgent))
        return location.threshold if location else None

    def write(self, data: memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        name, met = self._met.get(digest, ("", 0))
        # A blob that was met long ago may have been collected since.
        if new := not name or time.monotonic() - met > self._location(name).grace_seconds / 2:
            name = f"{digest}.{secrets.token_hex(8)}"
        if self._writer:
            self._attempting(lambda: self.hold([self._hold_key(name, self._writer)]))
        if new:
            self._attempting(lambda: self._location(name).backend.write(self._path(name), data))
            self._met[digest] = name, time.monotonic()
        return name

    def read(self, name: str) -> bytearray:
        data = self._attempting(lambda: self._location(name).backend.read(self._path(name)))
        digest = name.partition(".")[0]
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            location, problem = self._location(name), "missing" if data is None else "damaged"
            raise UnreadableRecord(
                f"The blob {location.root}/{self._path(name)} in {location.url} is {problem}. "
                "Restore it from a backup."
            )
        self._met[digest] = name, time.monotonic()
        return data

    def holds(self, texts: Iterable[tuple[Holder, str]]) -> list[str]:
        """The keys of the holds that these texts need."""
        return [self._hold_key(name, holder) for holder, text in texts for name in names_in(text)]

    def holding(self, holds: list[str], write: Callable[[], T]) -> T:
        """Write the holds, and then whatever needs them."""
        store = self._locator.store
        epoch = store.connection_epoch
        self.hold(holds)
        result = write()
        if epoch != store.connection_epoch:  # A failover may have lost the holds, and not the later write.
            self.hold(holds)
        return result

    def hold(self, holds: list[str]) -> None:
        store, left = self._locator.store, iter(holds)
        while page := list(islice(left, PAGE)):
            store.put_entries(HOLDS, dict.fromkeys(page, repr(store.now())))

    def _hold_key(self, name: str, holder: Holder) -> str:
        return f"{self._path(name)}/{json.dumps(holder)}"

    def _location(self, name: str) -> Location:
        if (location := self._locator.find(urgent=True)) is None:
            raise UnreadableRecord(f"A value needs the blob {name}, but no coordinator has set --blob-url.")
        return location

    def _path(self, name: str) -> str:
        return f"{folder_of(self._prefix)}/{name}"


def value_texts(
    run_id: str, graph: str, thread: str | None, values: Mapping[str, Value] | None
) -> Iterable[tuple[Holder, str]]:
    """A run's new values, each with its holder."""
    for value_id, value in (values or {}).items():
        if thread is not None and value_id.startswith(THREAD_VALUE):
            yield ("thread", space_of(run_id, graph), thread, value_id), value.text
        else:
            yield ("value", run_id, value_id), value.text
