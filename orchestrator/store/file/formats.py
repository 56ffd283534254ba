"""A journal's rows in each format: how they are read, upgraded, and written for an older process.

A new table needs an entry in `_DECODERS`. A new column goes at the end of its row in memory/rows.py, with a
default, and needs nothing here. Any other change needs an upgrade step in `STEPS`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, get_args

from ...protocol.format import FORMAT
from ...protocol.records import (
    Entry,
    LimitSpec,
    LogEntry,
    Member,
    MessageKind,
    ScheduleRecord,
    Status,
    TaskState,
    Value,
)
from ..memory.rows import InboxRow, MemberRow, MessageRow, RateUseRow, RunRow, TaskRow, ThreadRow, TimerRow

Change = tuple[str, str | int, Any]
"""A table, a key, and the new row or None."""

STEPS: dict[int, Callable[[list[Change]], list[Change]]] = {
    # The rows are the same. Format 2 differs in the JSON records, each of which names its own version.
    1: lambda changes: changes,
}
"""`STEPS[n]` turns one line of a journal of format n, as plain JSON, into a line of format n + 1."""

COLUMNS: dict[int, dict[str, int]] = {
    1: {
        "heads": 8,
        "tasks": 19,
        "inbox": 4,
        "timers": 2,
        "news": 5,
        "values": 2,
        "log": 4,
        "turns": 5,
        "uses": 2,
        "members": 2,
        **dict.fromkeys(("questions", "records", "history", "replies", "requests", "graphs"), 0),
    },
}
"""For each older format, how many columns it has in each table, or 0 where a row is a plain value.

Take out a table that a step rewrites: such a table is never written in the older format.
"""


class NewerContent(Exception):
    """A line whose checksum is right holds something that this release does not know."""


def decode(changes: list[Change], format: int) -> list[Change]:
    """One line of a journal of this format, as rows of the current format."""
    for older in range(format, FORMAT):
        changes = STEPS[older](changes)
    decoded = []
    for table, key, row in changes:
        if table not in _DECODERS:
            raise NewerContent(f"the unknown table {table!r}")
        decoded.append((table, key, None if row is None else _DECODERS[table](row)))
    return decoded


def fits(changes: Sequence[Change], format: int) -> bool:
    """Whether this format can hold the rows: they use no table that it lacks, and no later column."""
    if format == FORMAT:
        return True
    for table, _, row in changes:
        if table not in COLUMNS[format]:
            return False
        later = getattr(row, "_fields", ())[COLUMNS[format][table] :]
        if any(getattr(row, name) != row._field_defaults[name] for name in later):
            return False
    return True


def encode(changes: list[Change], format: int) -> list[Change]:
    """Rows that fit this format, without the columns that it lacks."""
    if format == FORMAT:
        return changes
    return [
        (table, key, row[: COLUMNS[format][table]] if isinstance(row, tuple) else row)
        for table, key, row in changes
    ]


def _row(kind: Any, columns: list[Any]) -> Any:
    if len(columns) > len(kind._fields):
        raise NewerContent("a row with an unknown column")
    return kind(*columns)


def _known(word: str, words: Sequence[str]) -> None:
    if word not in words:
        raise NewerContent(f"the unknown kind or state {word!r}")


def _head(columns: list[Any]) -> object:
    head = _row(RunRow, columns)
    _known(head.status, list(Status))
    return head._replace(status=Status(head.status), notes=tuple(map(tuple, head.notes)))


def _task(columns: list[Any]) -> object:
    task = _row(TaskRow, columns)
    _known(task.state, get_args(TaskState))
    return task._replace(node=tuple(task.node), limits=tuple(_row(LimitSpec, each) for each in task.limits))


def _message(columns: list[Any]) -> object:
    _known(columns[0], get_args(MessageKind))
    return _row(MessageRow, columns)


def _thread(columns: list[Any]) -> object:
    thread = _row(ThreadRow, columns)
    return thread._replace(queued=tuple(thread.queued))


_DECODERS: dict[str, Callable[[Any], object]] = {
    "heads": _head,
    "tasks": _task,
    "turns": _thread,
    "news": _message,
    "inbox": lambda columns: _row(InboxRow, columns),
    "timers": lambda columns: _row(TimerRow, columns),
    "values": lambda columns: _row(Value, columns),
    "log": lambda columns: _row(LogEntry, columns),
    **dict.fromkeys(("questions", "records", "history", "replies", "submitted"), str),
    "entries": lambda columns: _row(Entry, columns),
    "schedule": lambda columns: _row(ScheduleRecord, columns),
    **dict.fromkeys(("requests", "graphs", "charges"), bool),
    "counters": int,
    # Every process needs the fleet's journal, so unknown columns in its rows are passed over.
    "uses": lambda columns: RateUseRow(*columns[: len(RateUseRow._fields)]),
    "members": lambda columns: MemberRow(Member(*columns[0][: len(fields(Member))]), columns[1]),
}
