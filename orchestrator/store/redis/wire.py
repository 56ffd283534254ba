"""Records as the scripts take them and give them back. lua/lib/base.lua describes the conventions."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ...protocol.attributes import read_attributes
from ...protocol.format import FORMAT
from ...protocol.records import (
    HOT_RECORDS,
    Commit,
    Dispatch,
    Entry,
    InboxMessage,
    Lease,
    LogEntry,
    Member,
    RunRecord,
    ScheduleRecord,
    Status,
    Submission,
    TaskStart,
    ThreadRecord,
    Value,
)

Argument = str | bytes | int | float

_GAP, _NONE = b"\xff", b"\xfe"
_CENTURY = 100 * 365 * 24 * 3600
"""Lua counts microseconds exactly only up to the year 2255."""

MAX_INLINE_SPEC = 2048
"""Every script on a run reads its inline task's spec, so a longer one is not inline."""

_UNUSUAL = [
    (name, default)
    for name, default in asdict(Commit(Status.RUNNING)).items()
    if name not in ("summary", "drop", "start", "records", "history", "values", "log", "thread_state")
]
"""The fields that a plain commit leaves at their defaults. A field that is added later is among them."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def micros(seconds: float) -> int:
    return round(max(0, min(seconds, _CENTURY)) * 1e6)


def instant(seconds: float | None) -> Argument:
    """A time since the epoch, which may be absent."""
    return _NONE if seconds is None else round(max(0, min(seconds, 2 * _CENTURY)) * 1e6)


def seconds(micros: str | bytes) -> float:
    return int(micros) / 1e6


def optional(value: Argument | None) -> Argument:
    return _NONE if value is None else value


def counted(items: Collection[Argument]) -> list[Argument]:
    return [len(items), *items]


def _row(*fields: str | int | None) -> bytes:
    return _GAP.join([_NONE if field is None else encode(str(field)) for field in fields])


def pack_fields(mapping: Mapping[str, str | None]) -> list[Argument]:
    arguments: list[Argument] = [len(mapping)]
    for name, text in mapping.items():
        arguments += (name, optional(text))
    return arguments


def pack_counters(counters: Mapping[str, int]) -> list[Argument]:
    return pack_fields({name: str(count) for name, count in counters.items()})


def pack_values(values: Mapping[str, Value]) -> list[Argument]:
    arguments: list[Argument] = [len(values)]
    for value_id, value in values.items():
        arguments += (value_id, value.text if value.base is None else _row(value.text, value.base))
    return arguments


def pack_submission(submission: Submission) -> list[Argument]:
    """The arguments after the run."""
    attributes = submission.attributes
    return [
        *(submission.graph, submission.digest, submission.text),
        *(optional(submission.thread), optional(submission.if_busy), int(submission.delayed)),
        *(attributes.priority or _NONE, optional(attributes.text()), *counted(attributes.tags())),
        *pack_values(submission.values),
    ]


def _pack_definition(task: TaskStart) -> bytes:
    limits = [field for q in task.limits for field in (q.name, q.concurrency, q.rate, micros(q.per))]
    node = json.dumps(list(task.node))
    return _row(task.queue, node, task.step, task.started, task.group, int(task.urgent), *limits)


def pack_commit(lease: Lease, commit: Commit, call_id: str, staged: int) -> list[Argument]:
    """The arguments after the run. `staged` counts those that were sent ahead, with all of the changes."""
    return [
        *(micros(lease.run.created), lease.run.version, lease.token, call_id, lease.consumed),
        *(commit.status.value, optional(commit.summary), int(commit.suspended)),
        1 if commit.evict else _NONE,
        1 if commit.again else _NONE,
        optional(commit.thread_state),
        _NONE if commit.hold_thread is None else int(commit.hold_thread),
        _NONE if commit.retention is None else micros(commit.retention),
        optional(commit.join_thread),
        optional(commit.stranded),
        int(not staged and is_plain(commit)),
        staged,
        *(() if staged else pack_changes(commit)),
    ]


def is_plain(commit: Commit) -> bool:
    """Whether the commit only goes on to one task, which could be inline. See lua/lib/inline.lua."""
    if len(commit.start) != 1 or commit.status is not Status.RUNNING:
        return False
    [task] = commit.start
    return (
        task.queue is not None
        and not task.limits
        and len(task.spec) <= MAX_INLINE_SPEC
        and all(getattr(commit, name) == default for name, default in _UNUSUAL)
    )


def pack_changes(commit: Commit) -> list[Argument]:
    arguments = [*counted(commit.drop), len(commit.start)]
    for task in commit.start:
        arguments += (task.id, task.spec, _pack_definition(task))
    arguments += pack_fields(commit.records)
    arguments += counted(commit.history)
    arguments += pack_values(commit.values)
    arguments += counted(commit.log)
    arguments += (*pack_fields(commit.amend), *pack_fields(commit.interrupts), *pack_fields(commit.replies))
    arguments.append(len(commit.timers))
    for name, timer in commit.timers.items():
        arguments += (name, _NONE, "") if timer is None else (name, micros(timer.delay), timer.text)
    arguments.append(len(commit.outbox))
    for submission, request_id, refusal in commit.outbox:
        arguments += (
            optional(request_id),
            optional(refusal),
            submission.run_id,
            *pack_submission(submission),
        )
    return arguments


def pack_member(member: Member) -> str:
    """A list, to which a later release may add fields."""
    return json.dumps(
        [
            member.id,
            member.role,
            list(member.graphs),
            list(member.queues),
            member.slots,
            FORMAT,
            member.trouble,
            list(member.schedules),
            list(member.webhook_prefixes),
        ]
    )


def member_format(text: str) -> int:
    """The format that a listed process writes. Those of format 1 do not say."""
    fields = json.loads(text)
    return int(fields[5]) if len(fields) > 5 else 1


def unpack_member(text: str) -> Member:
    fields = json.loads(text)
    return Member(*fields[:5], *fields[6:7], *map(tuple, fields[7:9]))


def unpack_run(reply: Sequence[Any]) -> RunRecord:
    run_id, graph, thread, status, created, updated, version, summary, length, stranded, attributes = reply
    return RunRecord(
        run_id,
        graph,
        thread,
        Status(status),
        seconds(created),
        seconds(updated),
        int(version),
        summary,
        length,
        stranded,
        read_attributes(attributes),
    )


def unpack_thread(reply: Sequence[Any]) -> ThreadRecord:
    space, thread, state, turn, queued, last_turn, updated = reply
    return ThreadRecord(space, thread, state, turn, queued, last_turn, seconds(updated))


def unpack_entry(text: str, expires: str | None) -> Entry:
    return Entry(text, None if expires is None else seconds(expires))


def unpack_schedules(reply: Sequence[Any]) -> list[ScheduleRecord]:
    return [ScheduleRecord(id, version, text, due and seconds(due)) for id, version, text, due in reply]


def unpack_lease(reply: Sequence[Any], connection_epoch: int) -> Lease:
    token, run, now, messages, consumed, records, running, thread, suspect, notes, values = reply
    return Lease(
        unpack_run(run),
        token,
        seconds(now),
        [InboxMessage(*item) for item in messages],
        consumed,
        {name: text for name, text in zip(HOT_RECORDS, records, strict=True) if text is not None},
        running,
        unpack_thread(thread) if thread else None,
        connection_epoch,
        bool(suspect),
        [text for _, text in notes],
        unpack_values(values),
    )


def unpack_dispatches(reply: Sequence[Any]) -> list[Dispatch]:
    return [
        Dispatch(
            run,
            task,
            graph,
            tuple(json.loads(node)),
            int(step),
            queue,
            seconds(at),
            bool(urgent),
            int(priority),
        )
        for run, task, graph, node, step, queue, at, urgent, priority in reply
    ]


def unpack_values(reply: Sequence[Any]) -> dict[str, Value]:
    return {reply[i]: Value(reply[i + 1], reply[i + 2]) for i in range(0, len(reply), 3)}


def unpack_log(reply: Sequence[Any]) -> list[LogEntry]:
    entries = []
    for entry_id, (_, worker, _, text, *_) in reply:
        seq, _, time = entry_id.partition("-")
        entries.append(LogEntry(int(seq), seconds(time), worker or None, text))
    return entries


def unpack_log_message(message: bytes) -> list[LogEntry]:
    first, at, by, *texts = message.split(_GAP)
    time, worker = seconds(at), decode(by) or None
    return [LogEntry(seq, time, worker, decode(text)) for seq, text in enumerate(texts, int(first))]


def unpack_claim_message(message: bytes) -> list[Any]:
    return [decode(field) for field in message.split(_GAP)[:2]]
