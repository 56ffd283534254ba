"""Shared memory on which a process shows its leases, so that its supervisor knows them when it dies."""

from __future__ import annotations

import mmap
import re
import secrets
import struct
import time
from enum import IntEnum
from typing import NamedTuple

from ..protocol.records import Lease

_SLOTS = 4096
_PULSE = struct.Struct("d")
_LEASE = struct.Struct("128s64s512s")
_CALL = struct.Struct("512sd")
_SLOT_BYTES = _LEASE.size + _CALL.size

# The memory has one byte for each slot's stage, then the pulse, then the slots.
_PULSE_AT, _SLOTS_AT = _SLOTS, _SLOTS + _PULSE.size


class Stage(IntEnum):
    HELD = 1
    """The lease waits for its transition, or for its commit."""
    PLANNING = 2
    ALONE = 3
    """Its transition is the only one under way in the process."""
    COMMITTING = 4
    """Its tasks may be marked as sent, and yet have no message."""


class Entry(NamedTuple):
    stage: Stage
    run_id: str
    token: str
    graph: str
    call: str
    """The call to users' code that is under way, or the empty string."""
    called_at: float


class Board:
    """Make it before the fork. The child writes and the parent reads, with no lock and no system call.

    What the parent reads while the child runs may be half written, and must not be trusted for long.
    """

    def __init__(self) -> None:
        self.holder = secrets.token_hex(4)
        """What the tokens of the child's leases begin with."""
        self._memory = mmap.mmap(-1, _SLOTS_AT + _SLOTS * _SLOT_BYTES)
        self._free = list(reversed(range(_SLOTS)))
        self._slots: dict[str, int] = {}

    def add(self, lease: Lease) -> None:
        try:
            slot = self._slots[lease.token] = self._free.pop()
        except IndexError:  # The lease works all the same, unwatched.
            return
        names = lease.run.id.encode(), lease.token.encode(), lease.run.graph.encode()
        _LEASE.pack_into(self._memory, _SLOTS_AT + slot * _SLOT_BYTES, *names)
        self._memory[slot] = Stage.HELD

    def set_stage(self, lease: Lease, stage: Stage) -> None:
        if (slot := self._slots.get(lease.token)) is not None:
            self._memory[slot] = stage

    def set_call(self, lease: Lease, call: str) -> None:
        if (slot := self._slots.get(lease.token)) is not None:
            at = _SLOTS_AT + slot * _SLOT_BYTES + _LEASE.size
            _CALL.pack_into(self._memory, at, call.encode(errors="replace"), time.monotonic())

    def remove(self, lease: Lease) -> None:
        if (slot := self._slots.pop(lease.token, None)) is not None:
            self._memory[slot] = 0
            self._free.append(slot)

    def entries(self) -> list[Entry]:
        found = []
        for used in re.finditer(rb"[^\0]", self._memory[:_SLOTS]):
            at = _SLOTS_AT + used.start() * _SLOT_BYTES
            names = _LEASE.unpack_from(self._memory, at)
            call, called_at = _CALL.unpack_from(self._memory, at + _LEASE.size)
            run_id, token, graph = map(_text, names)
            found.append(Entry(Stage(used[0][0]), run_id, token, graph, _text(call), called_at))
        return found

    @property
    def pulse(self) -> float:
        """When the process last showed that it was responsive. It does so only while a call is under way."""
        return float(_PULSE.unpack_from(self._memory, _PULSE_AT)[0])

    @pulse.setter
    def pulse(self, now: float) -> None:
        _PULSE.pack_into(self._memory, _PULSE_AT, now)


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="replace")
