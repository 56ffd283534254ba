"""Named tables of texts by key."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

from ...protocol.records import Entry
from .rows import TableEntity
from .state import StoreState


def entry(state: StoreState, name: str, key: str) -> Entry | None:
    found = table.entries.get(key) if (table := state.table(name)) else None
    return found if found and (found.expires is None or found.expires > state.now) else None


def keys(state: StoreState, name: str, prefix: str, after: str | None = None) -> Iterator[str]:
    ordered = table.keys if (table := state.table(name)) else []
    start = max(bisect_left(ordered, prefix), 0 if after is None else bisect_right(ordered, after))
    for at in range(start, len(ordered)):
        if not ordered[at].startswith(prefix):
            return
        yield ordered[at]


def put(state: StoreState, name: str, texts: Mapping[str, str | None], ttl: float | None = None) -> None:
    table, expires = state.table(name) or TableEntity(name), None if ttl is None else state.now + ttl
    for key, text in texts.items():
        state.put(table, "entries", key, None if text is None else Entry(text, expires))


def sweep(state: StoreState) -> None:
    for name, key in state.entry_expiries.passed(state.now):
        put(state, name, {key: None})
