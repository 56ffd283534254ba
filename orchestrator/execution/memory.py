"""`Memory`: values by key that outlive runs and threads."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..errors import InvalidInput
from ..graph.policies import ttl_seconds
from ..store.blobs.access import TenantBlobs
from ..store.roles import Store
from ..streams import background
from ..streams.routines import Routine, at_once, run_async, run_sync
from ..values.blobs import pack, unpacked
from ..values.codec import Codec, loads
from .attempt import Attempt
from .entries import put_entry

T = TypeVar("T")

MEMORY = "memory"
"""A tenant's table has this name after the tenant's prefix."""

MAX_KEY_LENGTH = 1000


class MemoryAccess(NamedTuple):
    """What one call needs."""

    codec: Codec
    blobs: TenantBlobs | None = None
    attempt: Attempt | None = None
    """Set in a node, whose writes count only while its attempt does."""
    confirmation: Callable[[], Routine[None]] | None = None
    """Set in a node. See `ContextBackend.wait_until_confirmed`."""


class Memory:
    """Values by key that outlive runs and threads. Each tenant has its own, which all of its graphs share.

    A node has it as `ctx.memory`, and `client.memory(tenant)` gives the same from outside. A write takes
    effect at once, even if the node then fails, and the last write of a key wins. An attempt that was
    cancelled, timed out or replaced can no longer write. Each method has an async twin, such as `aget`.
    """

    def __init__(self, store: Store, tenant_prefix: str, access: Callable[[], MemoryAccess]) -> None:
        self._store, self._table, self._access = store, tenant_prefix + MEMORY, access

    def get(self, key: str, default: Any = None, *, type: Any = Any) -> Any:
        """The value of `key`, or `default` if it has none.

        An instance of a class that this graph does not know comes back as plain JSON, unless `type` names
        the class. With `type`, the value is validated, which raises `InvalidInput` if it does not fit.
        """
        return run_sync(self._calling(partial(self._get, key, default, type)))

    def put(self, key: str, value: Any, ttl: float | timedelta | None = None) -> None:
        """Set `key` to any storable value. After `ttl` seconds it is gone, and without a `ttl` it stays."""
        run_sync(self._calling(partial(self._put, key, value, ttl)))

    def update(self, key: str, change: Callable[[Any], Any], ttl: float | timedelta | None = None) -> Any:
        """Set `key` to `change(value)`, with no other write in between, and return what the key then has.

        `change` gets None if the key has no value, and returns None to leave the key as it is. It is called
        again if another writer came first. After a lost connection it may get its own earlier result.
        """
        return run_sync(self._calling(partial(self._update, key, change, ttl)))

    def delete(self, key: str) -> None:
        """Remove `key`, if it is there."""
        run_sync(self._calling(partial(self._delete, key)))

    def list(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100, type: Any = Any
    ) -> dict[str, Any]:
        """Up to `limit` of the keys that start with `prefix`, in order, each with its value.

        For the next page, pass the last key as `after`.
        """
        return run_sync(self._calling(partial(self._list, prefix, after, limit, type)))

    async def aget(self, key: str, default: Any = None, *, type: Any = Any) -> Any:
        """Like `get`, without blocking the event loop."""
        return await self._acall(partial(self._get, key, default, type))

    async def aput(self, key: str, value: Any, ttl: float | timedelta | None = None) -> None:
        """Like `put`, without blocking the event loop."""
        await self._acall(partial(self._put, key, value, ttl))

    async def aupdate(
        self, key: str, change: Callable[[Any], Any], ttl: float | timedelta | None = None
    ) -> Any:
        """Like `update`, without blocking the event loop."""
        return await self._acall(partial(self._update, key, change, ttl))

    async def adelete(self, key: str) -> None:
        """Like `delete`, without blocking the event loop."""
        await self._acall(partial(self._delete, key))

    async def alist(
        self, prefix: str = "", *, after: str | None = None, limit: int = 100, type: Any = Any
    ) -> dict[str, Any]:
        """Like `list`, without blocking the event loop."""
        return await self._acall(partial(self._list, prefix, after, limit, type))

    async def _acall(self, operation: Callable[[MemoryAccess], T]) -> T:
        return await run_async(self._calling(operation), background.soon)

    def _calling(self, operation: Callable[[MemoryAccess], T]) -> Routine[T]:
        """A node repeats the operation through an outage, holding no thread. A client gets the error."""
        codec, blobs, attempt, confirmation = access = self._access()
        if confirmation:
            yield from confirmation()
        if attempt is None:
            return operation(access)
        once = partial(operation, MemoryAccess(codec, blobs and blobs.without_retries(), attempt))
        return (yield from attempt._retrying(lambda: at_once(once)))

    def _get(self, key: str, default: Any, type: Any, access: MemoryAccess) -> Any:
        check_key(key)
        entry = self._store.entry(self._table, key)
        return default if entry is None else _decoded(access, entry.text, type)

    def _put(self, key: str, value: Any, ttl: float | timedelta | None, access: MemoryAccess) -> None:
        check_key(key)
        self._write(key, value, ttl, access)

    def _update(
        self, key: str, change: Callable[[Any], Any], ttl: float | timedelta | None, access: MemoryAccess
    ) -> Any:
        check_key(key)
        while True:
            text = entry.text if (entry := self._store.entry(self._table, key)) else None
            old = None if text is None else _decoded(access, text, Any)
            if (new := change(old)) is None:
                return old
            if self._write(key, new, ttl, access, {key: text}):
                return new

    def _write(
        self,
        key: str,
        value: Any,
        ttl: float | timedelta | None,
        access: MemoryAccess,
        expected: dict[str, str | None] | None = None,
    ) -> bool:
        seconds = None if ttl is None else ttl_seconds(ttl, InvalidInput)
        text = pack(access.codec.using(access.blobs).encode_input(value), access.blobs)
        return put_entry(self._store, self._table, key, text, seconds, access.blobs, access.attempt, expected)

    def _delete(self, key: str, access: MemoryAccess) -> None:
        check_key(key)
        put_entry(self._store, self._table, key, None, None, None, access.attempt)

    def _list(
        self, prefix: str, after: str | None, limit: int, type: Any, access: MemoryAccess
    ) -> dict[str, Any]:
        if not (isinstance(prefix, str) and isinstance(after, str | None)):
            raise InvalidInput(f"prefix and after must be strings, not {prefix!r:.80} and {after!r:.80}.")
        if not isinstance(limit, int) or limit < 0:
            raise InvalidInput(f"limit must be a whole number, 0 or more, not {limit!r:.80}.")
        found = self._store.entries(self._table, prefix, after=after, limit=limit)
        return {key: _decoded(access, entry.text, type) for key, entry in found.items()}


class AsyncMemory:
    """What `AsyncClient.memory` gives: a `Memory` whose methods are awaited."""

    def __init__(self, memory: Memory) -> None:
        self.get, self.put, self.delete, self.list = memory.aget, memory.aput, memory.adelete, memory.alist
        self.update = memory.aupdate


def check_key(key: object) -> None:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
        raise InvalidInput(
            f"A key in memory is a text of 1 to {MAX_KEY_LENGTH:,} characters, not {key!r:.80}."
        )


def _decoded(access: MemoryAccess, text: str, declared: Any) -> Any:
    if declared is Any:
        return access.codec.using(access.blobs).decode(loads(text), lenient=True)
    typed = Codec([*access.codec.types, declared]).using(access.blobs)
    return typed.validated(unpacked(loads(text), access.blobs), declared)
