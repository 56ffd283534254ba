"""The role `Fleet`. Lists processes, and counts their work."""

from __future__ import annotations

from collections import Counter

from ....protocol.records import (
    Member,
    Status,
    StrandedRuns,
)
from .. import wire
from ..checks import server_warnings
from ..stranded import unpack_stranded
from ..wire import counted
from .base import RedisBase


class RedisFleet(RedisBase):
    def counts(self, graph: str | None = None) -> dict[Status, int]:
        kind, *ids = ("runs",) if graph is None else ("graph-runs", graph)
        replies = self._transport.send(
            *(("ZCARD", self._keys.key(kind, status.value, *ids)) for status in Status)
        )
        return dict(zip(Status, replies, strict=True))

    def register(self, member: Member) -> None:
        registered = member.graphs if member.role == "coordinator" else ()
        self._call("register", member.id, wire.pack_member(member), *counted(registered))

    def retire(self, member_id: str) -> None:
        key = self._keys.key
        self._transport.send(
            ("HDEL", key("members"), member_id), ("ZREM", key("alive"), member_id), replicated=False
        )

    def members(self) -> list[Member]:
        return sorted(map(wire.unpack_member, self._call("read_members")), key=lambda member: member.id)

    def graphs(self) -> list[str]:
        return sorted(self._transport.send(("SMEMBERS", self._keys.key("graphs")))[0])

    def backlog(self) -> dict[str, int]:
        counts, inline, cursor = self._call("read_backlog", 0)
        while cursor is not None:
            _, page, cursor = self._call("read_backlog", cursor)
            inline += page
        sent = Counter({queue: count + self._held_back(queue) for queue, count in counts})
        return dict(sent + Counter(dict(inline).values()))

    def _held_back(self, queue: str) -> int:
        by_run: dict[str, int] = {}
        cursor = 0
        while cursor is not None:
            page, cursor = self._call("read_held_back", queue, cursor)
            by_run.update(page)
        return sum(by_run.values())

    def limit_use(self, name: str) -> tuple[int, int]:
        running, started = self._call("read_limit_use", name)
        return running, started

    def totals(self, graph: str) -> dict[str, int]:
        (flat,) = self._transport.send(("HGETALL", self._keys.key("totals", graph)))
        return dict(zip(flat[::2], map(int, flat[1::2]), strict=True))

    def stranded(self, examples: int) -> list[StrandedRuns]:
        return unpack_stranded(self._call("read_stranded", examples), self._call("read_members"))

    def warnings(self) -> list[str]:
        return server_warnings(self._transport)
