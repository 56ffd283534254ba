"""Lets the claims and the reports of a worker's tasks share round trips to the store."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Generic, TypeVar, cast

from ..errors import OrchestratorError
from ..streams import background
from ..streams.routines import Routine, Wait, Wakeup

Request = TypeVar("Request")
Reply = TypeVar("Reply")

MOST_REQUESTS = 256
"""The most requests in one round trip."""


class _Call(Wakeup):
    reply: Any = None
    error: Exception | None = None
    """What the whole round trip raised."""

    def __init__(self, request: object) -> None:
        self.request = request


class Batcher(Generic[Request, Reply]):
    """Sends a request at once if no other is on its way. Those that come meanwhile go together in the next.

    A request that the store refuses in a batch is sent again alone, on its own task's time. Whatever is wrong
    with one run therefore delays no other.
    """

    def __init__(
        self,
        send_one: Callable[[Request], Reply],
        send_many: Callable[[Sequence[Request]], Sequence[Reply | OrchestratorError]],
    ) -> None:
        self._send_one, self._send_many = send_one, send_many
        self._lock = threading.Lock()
        self._waiting: deque[_Call] = deque()
        self._sending = False

    def call(self, request: Request) -> Routine[Reply]:
        call = _Call(request)
        with self._lock:
            self._waiting.append(call)
            busy, self._sending = self._sending, True
        if busy:
            yield Wait(call)
        elif self._send_batch():
            background.spawn(self._send_the_rest)
        if call.error is not None:
            raise copy(call.error)  # One exception would collect the tracebacks of the whole batch.
        if isinstance(call.reply, OrchestratorError):
            return self._send_one(request)
        return cast(Reply, call.reply)

    def _send_the_rest(self) -> None:
        while self._send_batch():
            pass

    def _send_batch(self) -> bool:
        """Returns whether more requests are waiting, which the caller must then have sent."""
        calls = [self._waiting.popleft() for _ in range(min(len(self._waiting), MOST_REQUESTS))]
        try:
            replies = self._send_many([cast(Request, call.request) for call in calls])
            for call, reply in zip(calls, replies, strict=True):
                call.reply = reply
        except Exception as error:
            for call in calls:
                call.error = error
        for call in calls:
            call.set()
        with self._lock:
            more = self._sending = bool(self._waiting)
        return more
