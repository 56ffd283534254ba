"""The role `Tables`. Keeps texts by key."""

from __future__ import annotations

from collections.abc import Mapping

from ....protocol.records import (
    Claim,
    Entry,
)
from .. import wire
from ..wire import micros, optional
from .base import RedisBase


class RedisTables(RedisBase):
    def tables(self) -> list[str]:
        return sorted(self._transport.send(("SMEMBERS", self._keys.key("tables")))[0])

    def entry(self, table: str, key: str) -> Entry | None:
        reply = self._call("read_entry", table, key)
        return wire.unpack_entry(*reply) if reply else None

    def entries(
        self, table: str, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        after = None if after is None or after < prefix else after
        while len(found) < limit:
            page, after = self._call("read_entries", table, prefix, optional(after), limit - len(found))
            found |= {key: wire.unpack_entry(text, expires) for key, text, expires in page}
            if after is None:
                break
        return found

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
        arguments = table, optional(None if ttl is None else micros(ttl)), int(if_absent)
        fence = map(optional, claim or (None, None, None))
        fields = *wire.pack_fields(expected or {}), *wire.pack_fields(texts)
        command = self._script("put_entries", *arguments, *fence, *fields)
        return bool(self._send_on(claim.run_id, command) if claim else self._transport.send(command)[0])

    def clear_entries(self, table: str, prefix: str = "") -> None:
        while self._call("clear_entries", table, prefix):
            pass
