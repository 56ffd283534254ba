"""Writes an entry of a table on behalf of an attempt or a client. Memory and the cache both do."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ..store.blobs.access import TenantBlobs
from ..store.roles import Store
from .attempt import Attempt, Stopped


def put_entry(
    store: Store,
    table: str,
    key: str,
    text: str | None,
    ttl: float | None,
    blobs: TenantBlobs | None,
    attempt: Attempt | None,
    expected: Mapping[str, str | None] | None = None,
) -> bool:
    """Writes nothing, and gives False if an entry is not as `expected`, or raises `Stopped` if fenced."""
    claim = attempt.claim if attempt else None
    write = partial(store.put_entries, table, {key: text}, ttl=ttl, claim=claim, expected=expected)
    if blobs and text:
        write = partial(blobs.holding, blobs.holds([(("entry", table, key), text)]), write)
    if write():
        return True
    if attempt and not (expected and store.put_entries(table, {}, claim=claim)):
        attempt.stop()
        raise Stopped
    return False
