"""The role `Tables`. Keeps texts by key."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice

from ....protocol.records import (
    Claim,
    Entry,
)
from .. import tables, tasks
from .base import MemoryBase


class MemoryTables(MemoryBase):
    def tables(self) -> list[str]:
        with self._state as state:
            return sorted(state.tables)

    def entry(self, table: str, key: str) -> Entry | None:
        with self._state as state:
            return tables.entry(state, table, key)

    def entries(
        self, table: str, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> dict[str, Entry]:
        with self._state as state:
            found = (
                (key, tables.entry(state, table, key)) for key in tables.keys(state, table, prefix, after)
            )
            return dict(islice(((key, entry) for key, entry in found if entry), max(limit, 0)))

    def put_entries(
        self,
        table: str,
        texts: Mapping[str, str | None],
        *,
        ttl: float | None = None,
        claim: Claim | None = None,
        if_absent: bool = False,
        expected: Mapping[str, str | None] | None = None,
    ) -> bool:
        with self._state as state:
            if claim and not ((run := state.run(claim.run_id)) and tasks.current(run, claim)):
                return False
            for key, text in (expected or {}).items():
                if (found.text if (found := tables.entry(state, table, key)) else None) != text:
                    return False
            if if_absent:
                texts = {key: text for key, text in texts.items() if not tables.entry(state, table, key)}
            tables.put(state, table, texts, ttl)
            return True

    def clear_entries(self, table: str, prefix: str = "") -> None:
        with self._state as state:
            tables.put(state, table, dict.fromkeys(reversed(list(tables.keys(state, table, prefix)))))
