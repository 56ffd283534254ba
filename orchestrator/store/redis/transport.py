"""Round trips to Redis: connections, repeats after a break, and errors in our own terms."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, cast

import hiredis
import redis
from redis.exceptions import AuthenticationError, NoScriptError, ResponseError

from ...errors import OrchestratorError, StoreFull, StoreUnavailable, UnreadableRecord
from ...streams.forking import ForkAware
from .connection import REPLY_SECONDS, connection_arguments, connection_class
from .keys import slot_key
from .nodes import CONNECT_SECONDS, Unsuitable
from .primary import Primary
from .scripts import LuaScript, standalone_script
from .wire import Argument, encode

Command = Sequence[Argument | LuaScript]
"""A Redis command, or a script followed by its arguments."""

RETRY_SECONDS = 3.0
FIRST_RETRY_SECONDS = 0.3
"""Seconds for which a round trip is repeated. Before any server has answered, the likely cause is the URL."""

WAIT_MILLISECONDS, MOST_WAITS = 1000, 3
"""How long one WAIT blocks, and how many of them give the replicas time to catch up."""


class Refused(StoreUnavailable):
    """Redis answered, and will not run the command."""


class TooFewReplicas(StoreUnavailable):
    """The primary has run the commands, and too few replicas have confirmed that in time."""


class Transport(ForkAware):
    """Safe to share between threads, and to use after a fork. Any command may reach Redis more than once.

    With `min_replicas`, replies are held back until that many replicas have all that the primary had when it
    gave them. That covers what a command has read as well as what it has written.
    """

    def __init__(
        self,
        primary: Primary,
        *,
        min_replicas: int = 0,
        reply_seconds: float = REPLY_SECONDS,
        retry_seconds: float | None = None,
        text: bool = True,
    ) -> None:
        self.primary, self.min_replicas, self.reply_seconds = primary, min_replicas, reply_seconds
        self._shown, self._retry_seconds, self._text = primary.shown, retry_seconds, text
        # redis-py's pool probes a connection before each use. Here a broken one only costs a repeat.
        self._idle: deque[Any] = deque()
        self._loaded: set[str] = set()
        self._closed = False
        self.connection_epoch = 0
        """Changes with every new connection, since any may be the first to another server."""
        self._epochs = itertools.count(1)
        self._watch_forks()

    def _after_fork_in_child(self) -> None:
        self._idle = deque()  # On a shared socket, each process would read the other's replies.

    def new_connection(self) -> Any:
        arguments = connection_arguments(self.primary, self.reply_seconds)
        return connection_class(self.primary)(
            **arguments, decode_responses=self._text, encoding_errors="surrogatepass"
        )

    def prefix(self) -> str:
        """What the namespace's keys start with. The first call may have to connect, to learn Redis's mode."""
        if self.primary.clustered is None:
            self.send(replicated=False)
        return self.primary.prefix

    def send(self, *commands: Command, run_id: str | None = None, replicated: bool = True) -> list[Any]:
        """The replies to commands that travel together. `run_id` is the run to blame for a bad record.

        `replicated=False` does not wait for replicas, and is for what a failover may safely lose.
        """
        replies = self.replies(commands, run_id, replicated)
        for reply in replies:
            if isinstance(reply, ResponseError):
                raise self._translate(reply, run_id) from None
        return replies

    def send_each(self, commands: Sequence[tuple[str, Command]]) -> list[Any]:
        """Like `send`, for commands that are each about a run. A refusal is returned as its reply."""
        replies = self.replies([command for _, command in commands], None, True)
        return [
            self._translate(reply, run_id) if isinstance(reply, ResponseError) else reply
            for (run_id, _), reply in zip(commands, replies, strict=True)
        ]

    def replies(self, commands: Sequence[Command], run_id: str | None, replicated: bool) -> list[Any]:
        """Like `send`, but a refusal is returned as redis-py's own error."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.new_connection()
        try:
            return self._retrying(connection, commands, replicated and self.min_replicas > 0)
        except BaseException as error:
            # Replies may be left unread, and the next caller must not get them.
            connection.disconnect()
            if isinstance(error, UnicodeDecodeError):
                raise damaged(run_id, "text that is not UTF-8") from None
            raise
        finally:
            self._idle.append(connection)
            if self._closed:
                self.close()

    def _retrying(self, connection: Any, commands: Sequence[Command], replicated: bool) -> list[Any]:
        began, deadline, pause = time.monotonic(), None, 0.0
        while True:
            try:
                if not connection.is_connected:
                    connection.connect()
                    self.connection_epoch = next(self._epochs)
                if replicated:
                    return self._exchange_replicated(connection, commands)
                return _exchange(connection, commands, self._loaded)
            except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse, ResponseError) as error:
                connection.disconnect()
                self._loaded.clear()
                now = time.monotonic()
                # A first failure always gets a new connection, which works if only the old one was dropped.
                if isinstance(error, AuthenticationError | Unsuitable) or (
                    deadline and now + pause > deadline
                ):
                    raise self._unavailable(error) from None
                # The time lost to silence counts, because a sweeper must get to hear of a long outage.
                deadline = deadline or min(now, began + CONNECT_SECONDS) + self._patience()
                time.sleep(pause)
                pause = min(pause * 2 + 0.01, 0.25)

    def _patience(self) -> float:
        return (self._retry_seconds or RETRY_SECONDS) if self.primary.reached else FIRST_RETRY_SECONDS

    def _exchange_replicated(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        wait = ("WAIT", self.min_replicas, WAIT_MILLISECONDS)
        *replies, barrier, copies = _exchange(
            connection, [*commands, (standalone_script("barrier"),), wait], self._loaded, closing=2
        )
        deadline = time.monotonic() + (self._retry_seconds or 0)
        waits = 1
        while isinstance(copies, int) and copies < self.min_replicas:
            if waits >= min(MOST_WAITS, self.reply_seconds / 2) and time.monotonic() > deadline:
                break
            [copies], waits = _exchange(connection, [wait], self._loaded), waits + 1
        for reply in (barrier, copies):
            if isinstance(reply, ResponseError):
                raise self._translate(reply, None)
        if copies < self.min_replicas:
            raise TooFewReplicas(
                f"Redis at {self._shown} has {copies} up-to-date replicas, and min-replicas asks for "
                f"{self.min_replicas}. Bring a replica back, or lower min-replicas."
            )
        return replies

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        advice = " Check that it is running, and that the URL and its password are right."
        return StoreUnavailable(
            f"Cannot use Redis at {self._shown}: {str(error).rstrip('.')}."
            + ("" if isinstance(error, Unsuitable) else advice)
        )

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
                self._idle.pop().disconnect()
            except IndexError:
                return


def _exchange(connection: Any, commands: Sequence[Command], loaded: set[str], closing: int = 0) -> list[Any]:
    """Errors are returned as replies, except those that may pass, which the connection raises.

    A script is sent whole unless it is in `loaded`. A script that Redis turns out to lack is sent again
    after the other commands, and so after any wait that it was meant to cut short. The last `closing`
    commands are then sent again too.
    """
    if not commands:
        return []
    packed = []
    for first, *arguments in commands:
        if isinstance(first, LuaScript):
            call = ("EVALSHA", first.sha) if first.sha in loaded else ("EVAL", first.source)
            packed.append(_pack(*call, 1, slot_key(connection.primary.prefix), *arguments))
            loaded.add(first.sha)
        else:
            packed.append(_pack(first, *arguments))
    connection.send_packed_command([b"".join(packed)], check_health=False)
    replies = []
    for _ in commands:
        try:
            replies.append(connection.read_response())
        except ResponseError as error:
            replies.append(error.with_traceback(None))
    if again := [position for position, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
        again = sorted({*again, *range(len(commands) - closing, len(commands))})
        repeated = _exchange(connection, [commands[position] for position in again], set())
        for position, reply in zip(again, repeated, strict=True):
            replies[position] = reply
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
