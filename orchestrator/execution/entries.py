"""Writes an entry of a table on behalf of an attempt or a client. Memory and the cache both do."""

from __future__ import annotations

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
) -> None:
    """Raises `Stopped`, having written nothing, if the attempt no longer counts."""
    write = partial(store.put_entries, table, {key: text}, ttl=ttl, claim=attempt.claim if attempt else None)
    if blobs and text:
        write = partial(blobs.holding, blobs.holds([(("entry", table, key), text)]), write)
    if not write() and attempt:
        attempt.stop()
        raise Stopped
