"""What coordinators and workers share: a name, and a place in the list of live processes."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import StoreUnavailable
from ..protocol.records import Member
from ..store.roles import Fleet


def member_id(role: str, name: str | None = None) -> str:
    """`name@host`. The default name stays unique when containers reuse pids and host names."""
    name = name or f"{role}-{os.getpid()}-{secrets.token_hex(2)}"
    return name if "@" in name else f"{name}@{socket.gethostname()}"


class QueueLoad(NamedTuple):
    name: str
    waiting: int
    slots: int


def queue_loads(members: Sequence[Member], backlog: Mapping[str, int]) -> list[QueueLoad]:
    """Every queue that has a task or a worker, by name."""
    names = sorted({*backlog, *(queue for member in members for queue in member.queues)})
    return [
        QueueLoad(name, backlog.get(name, 0), sum(each.slots for each in members if name in each.queues))
        for name in names
    ]


class Membership:
    """Keeps a process listed, from a thread of its own, and lists it again after an outage."""

    listed = False
    """Whether the latest renewal reached Redis."""

    def __init__(self, store: Fleet, member: Member) -> None:
        self._store = store
        self._member = member
        self._lock = threading.Lock()
        self._left = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="membership", daemon=True)
        self._register()
        self._thread.start()

    def change(self, member: Member) -> None:
        if member != self._member:
            self._member = member
            self._register()

    def leave(self, *, retire: bool = True) -> None:
        """Without `retire` the entry stays, for a successor that has the same id."""
        self._left.set()
        self._thread.join()
        if retire:
            with suppress(StoreUnavailable):  # The entry runs out by itself.
                self._store.retire(self._member.id)

    def _renew(self) -> None:
        while not self._left.wait(self._store.lease_seconds / 2):
            self._register()

    def _register(self) -> None:
        with self._lock:
            try:
                self._store.register(self._member)
                self.listed = True
            except StoreUnavailable:
                self.listed = False
