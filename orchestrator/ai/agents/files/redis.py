"""`RedisFiles`: files that every worker can reach."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import secrets
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from orchestrator import Context, GraphError
from orchestrator.protocol.tenants import prefix_of, scoped

from ...errors import ToolError
from .backend import Files, check_size

if TYPE_CHECKING:
    from orchestrator.process.settings import Settings
    from orchestrator.store.redis.scripts import LuaScript
    from orchestrator.store.redis.transport import Transport

RETRY_SECONDS = 30.0
"""How long a call outlasts a failover or a restart of Redis. After that it raises `StoreUnavailable`."""


class RedisFiles:
    """A file backend in Redis, which every worker can reach.

    Each run has a tree of files of its own, except that the runs of a thread share one. Sub-agents use their
    parent's tree, and tenants share none. A tree expires `ttl` seconds after its last use. `url` and
    `namespace` default to the worker's settings, and `ttl` to the time for which finished runs are kept.
    """

    queue: str | None = None

    def __init__(self, url: str | None = None, *, namespace: str | None = None, ttl: float | None = None):
        if ttl is not None and not 0 < ttl < math.inf:
            raise GraphError(f"RedisFiles needs a ttl of more than 0 seconds, not {ttl!r}.")
        self._given = {"redis_url": url, "namespace": namespace, "retention_seconds": ttl}
        self._connection: tuple[Transport, Settings] | None = None
        self._lock = threading.Lock()

    def open(self, ctx: Context) -> Files:
        """The files of the task's thread, or of its run if the run has no thread."""
        if ctx.thread is None:
            return self.of_run(ctx.run_id)
        return self.of_thread(ctx.graph or "", ctx.thread, tenant=ctx.tenant)

    def of_run(self, run_id: str) -> _Tree:
        """The files of a run with this `id` and no thread, to read, write or `delete` from any process."""
        return self._tree("run", run_id)

    def of_thread(self, graph: str, thread: str, *, tenant: str | None = None) -> _Tree:
        """The files of the thread `thread` of the graph named `graph`, with the methods of `of_run`."""
        return self._tree("thread", scoped(tenant, graph), thread)

    def close(self) -> None:
        """Close the connections to Redis. The next use opens new ones."""
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection[0].close()

    def _tree(self, kind: str, scoped_id: str, *more: str) -> _Tree:
        # These are slow to import, and most agents never need them.
        from orchestrator.process.settings import Settings
        from orchestrator.store.redis.primary import primary_of
        from orchestrator.store.redis.transport import Transport

        with self._lock:
            if self._connection is None:
                settings = Settings.read(**self._given)
                primary, replicas = primary_of(settings.url, settings.namespace), settings.min_replicas
                transport = Transport(primary, min_replicas=replicas, retry_seconds=RETRY_SECONDS, text=False)
                self._connection = transport, settings
            transport, settings = self._connection
        name = ":".join(
            quote(part, safe="", errors="surrogatepass") for part in ("files", kind, scoped_id, *more)
        )
        return _Tree(transport, name, prefix_of(scoped_id), math.ceil(settings.retention_seconds * 1000))


@dataclass(frozen=True)
class _Tree:
    """`Files` in one Redis hash from paths to contents. A folder exists only as a prefix of paths."""

    transport: Transport
    name: str
    tenant_prefix: str
    milliseconds: int

    @property
    def key(self) -> str:
        return f"{self.transport.prefix()}:{self.name}"

    def read(self, path: str) -> bytes:
        content: bytes | None = self._use("HGET", path.encode())
        if content is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return content

    def write(self, path: str, content: bytes) -> None:
        verdict, *file = self._put(path, content) if path else [b"folder"]
        if verdict == b"folder":
            raise ToolError(f"{path or '/'!r} is a folder.")
        if verdict == b"file":
            raise ToolError(f"{file[0].decode()!r} is a file, not a folder.")

    def update(self, path: str, change: Callable[[bytes], bytes]) -> None:
        while True:
            before = self.read(path)
            digest = hashlib.sha1(before, usedforsecurity=False).hexdigest()
            if self._put(path, change(before), digest) == [b"done"]:
                return

    def list(self, path: str) -> Iterable[str]:
        files = self.walk(path)
        if path in files:
            raise ToolError(f"{path!r} is a file, not a folder.")
        return {"".join(file[len(path) :].lstrip("/").partition("/")[:2]) for file in files}

    def walk(self, path: str) -> Iterable[str]:
        paths = [name.decode() for name in self._use("HKEYS")]
        return [each for each in paths if not path or f"{each}/".startswith(f"{path}/")]

    def delete(self) -> None:
        """Remove all the files now."""
        self.transport.send(("UNLINK", self.key), ("UNLINK", f"{self.key}:writes"))

    def _put(self, path: str, content: bytes, *expected: str) -> Any:
        check_size(path, len(content))
        key, write_id = self.key, secrets.token_hex(8)
        attached = self.tenant_prefix and f"{self.transport.prefix()}:store:attached:{self.tenant_prefix}"
        return self.transport.send(
            (_put_script(), key, self.milliseconds, attached, write_id, path.encode(), content, *expected)
        )[0]

    def _use(self, command: str, *arguments: bytes) -> Any:
        """Run one command on the tree, and renew the tree's expiry."""
        renewal = "PEXPIRE", self.key, self.milliseconds
        return self.transport.send((command, self.key, *arguments), renewal)[0]


@cache
def _put_script() -> LuaScript:
    from orchestrator.store.redis.scripts import lua_script

    return lua_script(files(__package__).joinpath("put.lua").read_text("utf-8"))
