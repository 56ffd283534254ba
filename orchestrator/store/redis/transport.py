"""Round trips to Redis: connections, repeats after a break, and errors in our own terms."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, cast

import hiredis
import redis
from redis.connection import AbstractConnection
from redis.exceptions import AuthenticationError, NoScriptError, ReadOnlyError, ResponseError

from ...errors import OrchestratorError, StoreFull, StoreUnavailable, UnreadableRecord
from .connection import connect, masked
from .scripts import LuaScript
from .wire import Argument, encode

Command = Sequence[Argument | LuaScript]
"""A Redis command, or a script followed by its arguments."""

RETRY_SECONDS = 3.0
FIRST_RETRY_SECONDS = 0.3
"""Seconds for which a round trip is repeated. Before any has succeeded, the likely cause is a wrong URL."""


class Refused(StoreUnavailable):
    """Redis answered, and will not run the command."""


class Transport:
    """Safe to share between threads. Any command may reach Redis more than once."""

    def __init__(self, url: str) -> None:
        self._shown = masked(url)
        self._client = connect(url, decode_responses=True, encoding_errors="surrogatepass")
        self.db: int = self._client.connection_pool.connection_kwargs["db"]
        # redis-py's pool probes a connection before each use. Here a broken one only costs a repeat.
        self._idle: deque[AbstractConnection] = deque()
        self._loaded: set[str] = set()
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._closed = False
        self.connection_epoch = 0
        """Changes with every new connection, since any may be the first to another server."""
        self._epochs = itertools.count(1)

    def new_connection(self) -> Any:
        return self._client.connection_pool.make_connection()

    def send(self, *commands: Command, run_id: str | None = None) -> list[Any]:
        """The replies to commands that travel together. `run_id` is the run to blame for a bad record."""
        replies = self._replies(commands, run_id)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise self._translate(reply, run_id) from None
        return replies

    def send_each(self, commands: Sequence[tuple[str, Command]]) -> list[Any]:
        """Like `send`, for commands that are each about a run. A refusal is returned as its reply."""
        replies = self._replies([command for _, command in commands], None)
        return [
            self._translate(reply, run_id) if isinstance(reply, ResponseError) else reply
            for (run_id, _), reply in zip(commands, replies, strict=True)
        ]

    def _replies(self, commands: Sequence[Command], run_id: str | None) -> list[Any]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.new_connection()
        try:
            return self._retrying(connection, commands)
        except BaseException as error:
            # Replies may be left unread, and the next caller must not get them.
            connection.disconnect()  # type: ignore[no-untyped-call]
            if isinstance(error, UnicodeDecodeError):
                raise damaged(run_id, "text that is not UTF-8") from None
            raise
        finally:
            self._idle.append(connection)
            if self._closed:
                self.close()

    def _retrying(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        deadline, pause = None, 0.0
        while True:
            try:
                if not connection.is_connected:
                    connection.connect()
                    self.connection_epoch = next(self._epochs)
                replies = _exchange(connection, commands, self._loaded)
            except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, ResponseError) as error:
                connection.disconnect()
                self._loaded.clear()
                deadline = deadline or time.monotonic() + self._retry_seconds
                # A timeout has already taken longer than the retries may.
                hopeless = isinstance(error, AuthenticationError | redis.TimeoutError)
                if hopeless or time.monotonic() + pause > deadline:
                    raise StoreUnavailable(
                        f"Cannot use Redis at {self._shown}: {str(error).rstrip('.')}. "
                        "Check that it is running, and that the URL and its password are right."
                    ) from None
                time.sleep(pause)
                pause = min(pause * 2 + 0.01, 0.25)
            else:
                self._retry_seconds = RETRY_SECONDS
                return replies

    def _translate(self, error: ResponseError, run_id: str | None) -> OrchestratorError:
        text = str(error)
        if "unreadable run: newer" in text:
            return newer(run_id)
        if "unreadable thread: newer" in text:
            return newer(run_id, of_thread=True)
        if "unreadable run: damaged" in text:
            return damaged(run_id, "a field that is missing or malformed")
        if "when used memory >" in text:
            return StoreFull(
                f"Redis at {self._shown} is out of memory, so nothing was written. "
                "Raise its maxmemory, or delete runs: orchestrator runs delete --force RUN"
            )
        if "WRONGTYPE" in text:
            return damaged(run_id, "a key of the wrong type")
        return Refused(f"Redis at {self._shown} refused a command: {text}")

    def close(self) -> None:
        """Connections that are in use are closed as they come back."""
        self._closed = True
        while True:
            try:
                self._idle.pop().disconnect()  # type: ignore[no-untyped-call]
            except IndexError:
                return self._client.close()


def _exchange(connection: Any, commands: Sequence[Command], loaded: set[str]) -> list[Any]:
    """Errors are returned as replies, except those that may pass, which are raised.

    A script is sent whole unless it is in `loaded`. A script that Redis turns out to lack is sent again
    after the other commands, and so after any wait that it was meant to cut short.
    """
    packed = []
    for first, *arguments in commands:
        if isinstance(first, LuaScript):
            call = ("EVALSHA", first.sha) if first.sha in loaded else ("EVAL", first.source)
            packed.append(_pack(*call, 0, *arguments))
            loaded.add(first.sha)
        else:
            packed.append(_pack(first, *arguments))
    connection.send_packed_command([b"".join(packed)], check_health=False)
    replies = []
    for _ in commands:
        try:
            replies.append(connection.read_response())
        except ResponseError as error:
            if isinstance(error, ReadOnlyError) or str(error).startswith(("BUSY ", "UNBLOCKED ")):
                raise
            replies.append(error.with_traceback(None))
    for position, reply in enumerate(replies):
        if isinstance(reply, NoScriptError):
            (replies[position],) = _exchange(connection, [commands[position]], set())
    return replies


def _pack(*arguments: Any) -> bytes:
    """redis-py's own packing takes a tenth of a coordinator's time."""
    # hiredis takes numbers and bytes as they are, and text unless it has a lone surrogate.
    ready = [encode(item) if isinstance(item, str) and not item.isascii() else item for item in arguments]
    return cast(bytes, hiredis.pack_command(cast(Any, tuple(ready))))


def newer(run_id: str | None, *, of_thread: bool = False) -> UnreadableRecord:
    if of_thread:
        subject = "The thread" if run_id is None else f"The thread of run {run_id!r}"
    else:
        subject = "A run" if run_id is None else f"Run {run_id!r}"
    return UnreadableRecord(
        f"{subject} was written by a newer release of Orchestrator. Upgrade this process to read it.",
        run_id=run_id,
        newer=True,
    )


def damaged(run_id: str | None, fault: str) -> UnreadableRecord:
    subject = "A record" if run_id is None else f"Run {run_id!r}"
    return UnreadableRecord(
        f"{subject} is damaged in Redis: it has {fault}. Restore it from a backup, or delete it.",
        run_id=run_id,
    )
