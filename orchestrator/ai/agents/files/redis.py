"""`RedisFiles`: files that every worker can reach."""

from __future__ import annotations

import errno
import math
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from orchestrator import Context, GraphError

from ...errors import ToolError
from .backend import Files, check_size

if TYPE_CHECKING:
    from orchestrator.process.settings import Settings


class RedisFiles:
    """A file backend in Redis, which every worker can reach.

    Each run has a tree of files of its own, except that the runs of a thread share one. Sub-agents use their
    parent's tree. A tree expires `ttl` seconds after its last use. `url` and `namespace` default to the
    worker's settings, and `ttl` to the time for which finished runs are kept.
    """

    queue: str | None = None

    def __init__(self, url: str | None = None, *, namespace: str | None = None, ttl: float | None = None):
        if ttl is not None and not 0 < ttl < math.inf:
            raise GraphError(f"RedisFiles needs a ttl of more than 0 seconds, not {ttl!r}.")
        self._given = {"redis_url": url, "namespace": namespace, "retention_seconds": ttl}
        self._connection: tuple[Any, Settings] | None = None
        self._lock = threading.Lock()

    def open(self, ctx: Context) -> Files:
        """The files of the task's thread, or of its run if the run has no thread."""
        return self.of_run(ctx.run_id) if ctx.thread is None else self.of_thread(ctx.graph or "", ctx.thread)

    def of_run(self, run_id: str) -> _Tree:
        """The files of a run that has no thread, to read, write or `delete` from any process."""
        return self._tree("run", run_id)

    def of_thread(self, graph: str, thread: str) -> _Tree:
        """The files of the thread `thread` of the graph named `graph`, with the methods of `of_run`."""
        return self._tree("thread", graph, thread)

    def close(self) -> None:
        """Close the connections to Redis. The next use opens new ones."""
        if self._connection:
            self._connection[0].close()

    def _tree(self, *owner: str) -> _Tree:
        # These are slow to import, and most agents never need them.
        from orchestrator.process.settings import Settings
        from orchestrator.store.redis.connection import connect

        with self._lock:
            if self._connection is None:
                settings = Settings.read(**self._given)
                self._connection = connect(settings.url), settings
        client, settings = self._connection
        parts = (settings.namespace, "files", *owner)
        key = ":".join(quote(part, safe="", errors="surrogatepass") for part in parts)
        return _Tree(client, key, math.ceil(settings.retention_seconds * 1000))


@dataclass(frozen=True)
class _Tree:
    """`Files` in one Redis hash from paths to contents. A folder exists only as a prefix of paths."""

    client: Any
    key: str
    milliseconds: int

    def read(self, path: str) -> bytes:
        return _found(path, self._use(self.client.pipeline().hget(self.key, path)))

    def write(self, path: str, content: bytes) -> None:
        def put(pipe: Any) -> None:
            paths = [name.decode() for name in pipe.hkeys(self.key)]
            if not path or any(other.startswith(f"{path}/") for other in paths):
                raise ToolError(f"{path or '/'!r} is a folder.")
            if file := next((other for other in paths if path.startswith(f"{other}/")), None):
                raise ToolError(f"{file!r} is a file, not a folder.")
            self._put(pipe, path, content)

        self.client.transaction(put, self.key)

    def update(self, path: str, change: Callable[[bytes], bytes]) -> None:
        def put(pipe: Any) -> None:
            self._put(pipe, path, change(_found(path, pipe.hget(self.key, path))))

        self.client.transaction(put, self.key)

    def list(self, path: str) -> Iterable[str]:
        files = self.walk(path)
        if path in files:
            raise ToolError(f"{path!r} is a file, not a folder.")
        return {"".join(file[len(path) :].lstrip("/").partition("/")[:2]) for file in files}

    def walk(self, path: str) -> Iterable[str]:
        paths = [name.decode() for name in self._use(self.client.pipeline().hkeys(self.key))]
        return [each for each in paths if not path or f"{each}/".startswith(f"{path}/")]

    def delete(self) -> None:
        """Remove all the files now."""
        self.client.unlink(self.key)

    def _put(self, pipe: Any, path: str, content: bytes) -> None:
        check_size(path, len(content))
        pipe.multi()
        pipe.hset(self.key, path, content).pexpire(self.key, self.milliseconds)

    def _use(self, pipe: Any) -> Any:
        """Run the pipeline's one command, renew the tree's expiry, and return the command's reply."""
        return pipe.pexpire(self.key, self.milliseconds).execute()[0]


def _found(path: str, content: bytes | None) -> bytes:
    if content is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return content
