"""The store contract on Redis. roles.py says what each method promises."""

from __future__ import annotations

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from ...errors import OrchestratorError
from ...protocol.format import FORMAT, OLDEST_FORMAT
from ...protocol.limit_names import given_limit_name
from ...protocol.records import (
    HOT_RECORDS,
    MAX_LEASE_MESSAGES,
    Admission,
    Cancellation,
    Charge,
    Claim,
    Commit,
    Dispatch,
    Entry,
    Lease,
    LogEntry,
    Member,
    Report,
    RunRecord,
    ScheduleRecord,
    Status,
    StrandedRuns,
    Submission,
    Sweep,
    TaskRecord,
    ThreadRecord,
    Value,
)
from ...streams.forking import ForkAware
from ..roles import Claimed, Committed, Unsubscribe
from . import pages, wire
from .checks import is_nearly_full, server_warnings
from .connection import reply_seconds
from .keys import Keys
from .primary import primary_of
from .scripts import script
from .stranded import unpack_stranded
from .subscriber import Subscriber
from .transport import Command, Refused, TooFewReplicas, Transport, damaged, newer
from .wire import Argument, counted, micros, optional

UNREPLICATED = {
    "renew",
    "extend",
    "release",
    "release_all",
    "note",
    "resend",
    "register",
    "read_members",
    "commit_page",
}
"""Scripts that wait for no replica, like `lease`. If a failover loses one, no caller has been misled."""


class RedisStore(ForkAware):
    """Connects on first use. Safe to share between threads, and to use after a fork, which drops watchers.

    A call is repeated for a few seconds if its connection breaks, and then raises `StoreUnavailable`.
    Watchers are called on one thread, which the first of them starts.
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "orchestrator",
        lease_seconds: float = 10,
        window: int = 32,
        min_replicas: int = 0,
    ) -> None:
        if not lease_seconds > 0:
            raise ValueError(f"lease_seconds must be more than 0, not {lease_seconds!r}.")
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window!r}.")
        self.lease_seconds = lease_seconds
        self._primary, self._min_replicas = primary_of(url, namespace), min_replicas
        self._window, self._just_leased = window, False
        self._open()
        self._watch_forks()

    @property
    def connection_epoch(self) -> int:
        return self._transport.connection_epoch

    def _after_fork_in_child(self) -> None:
        """A child has none of its parent's threads, and must not get its watchers."""
        self._open()

    def _open(self) -> None:
        self._page_lock = threading.Lock()
        self._transport = Transport(
            self._primary, min_replicas=self._min_replicas, reply_seconds=reply_seconds(self.lease_seconds)
        )
        self._keys = keys = Keys(self._transport.prefix, self._primary.address.db)
        self._subscriber = Subscriber(self._transport.new_connection, lambda: keys.channel_prefix)

    def _script(self, name: str, *arguments: Argument) -> Command:
        common = self._keys.prefix, self._keys.channel_prefix, micros(self.lease_seconds), self._window
        return (script(name), *common, *arguments)

    def _call(self, name: str, *arguments: Argument) -> Any:
        return self._transport.send(self._script(name, *arguments), replicated=name not in UNREPLICATED)[0]

    def _call_on(self, run_id: str, name: str, *arguments: Argument) -> Any:
        return self._send_on(run_id, self._script(name, run_id, *arguments), name not in UNREPLICATED)

    def _send_on(self, run_id: str, command: Command, replicated: bool = True) -> Any:
        while True:
            try:
                return self._transport.send(command, run_id=run_id, replicated=replicated)[0]
            except Refused as refusal:
                if not _is_committing(refusal):
                    raise
            self._complete_commit(run_id)

    def _complete_commit(self, run_id: str) -> None:
        """Apply the pages that are left of the run's last commit. See lua/lib/commits.lua."""
        more = True
        while more:
            # Other clients wait behind every page that is on its way, so a process sends one at a time.
            with self._page_lock:
                more = self._call_on(run_id, "commit_page")

    def _read(self, run_id: str, command: str, kind: str, *arguments: Argument) -> Any:
        """One plain command on one of a run's keys."""
        key = self._keys.key
        while True:
            (format, committing), reply = self._transport.send(
                ("HMGET", key("run", run_id), "format", "committing"),
                (command, key(kind, run_id), *arguments),
                run_id=run_id,
            )
            if format is None:
                return reply
            if not format.isdecimal() or int(format) < OLDEST_FORMAT:
                raise damaged(run_id, "no valid format version")
            if int(format) > FORMAT:
                raise newer(run_id)
            if not committing:
                return reply
            self._complete_commit(run_id)

    def _read_hash(self, run_id: str, kind: str, names: Sequence[str] | None = None) -> dict[str, str]:
        if names is not None:
            texts = [text for page in pages.paged(names) for text in self._read(run_id, "HMGET", kind, *page)]
            return {name: text for name, text in zip(names, texts, strict=True) if text is not None}
        found: dict[str, str] = {}
        cursor = None
        while cursor != "0":
            cursor, flat = self._read(run_id, "HSCAN", kind, cursor or 0, "COUNT", pages.PAGE)
            found.update(zip(flat[::2], flat[1::2], strict=True))
        return found

    def _page(self, key: str, after: str | None, limit: int) -> list[str]:
        start = "-" if after is None else f"({after}"
        return list(self._transport.send(("ZRANGEBYLEX", key, start, "+", "LIMIT", 0, max(limit, 0)))[0])

    # Clients

    def submit(self, submission: Submission) -> Admission:
        return Admission(*self._call_on(submission.run_id, "submit", *wire.pack_submission(submission)))

    def post(self, run_id: str, request_id: str, text: str) -> bool:
        return bool(self._call_on(run_id, "post", request_id, text))

    def oldest_message(self, run_id: str) -> str | None:
        text: str | None = self._call_on(run_id, "read_oldest_message")
        return text

    def reply(self, run_id: str, request_id: str) -> str | None:
        reply: str | None = self._read(run_id, "HGET", "replies", request_id)
        return reply

    def cancel(self, run: RunRecord, cancellation: Cancellation) -> bool:
        summary, entry, message, retention = cancellation
        expiry = optional(None if retention is None else micros(retention))
        arguments = micros(run.created), run.version, summary, entry, message, expiry
        cancelled = self._call_on(run.id, "cancel", *arguments)
        self._complete_commit(run.id)  # There may be no coordinator to sweep.
        return bool(cancelled)

    def delete(self, run_id: str, *, off_thread: bool = False) -> bool:
        """A damaged run is removed whatever its status."""
        reply = [0, 0]
        while isinstance(reply, list):
            reply = self._call_on(run_id, "delete", int(off_thread), *map(optional, reply))
        return bool(reply)

    def delete_thread(self, space: str, thread: str) -> bool:
        while (reply := self._call("delete_thread", space, thread)) == "more":
            pass
        return bool(reply)

    def delete_thread_values(self, space: str, thread: str, ids: Sequence[str], successor: str) -> int:
        delete = partial(self._call, "delete_thread_values", space, thread, successor)
        return sum(delete(*counted(page)) for page in pages.paged(ids))

    def delete_attached(self, prefix: str) -> None:
        while self._call("delete_attached", prefix):
            pass

    # Reading

    def run(self, run_id: str) -> RunRecord | None:
        reply = self._call_on(run_id, "read_run")
        return wire.unpack_run(reply) if reply else None

    def runs(
        self,
        *,
        status: Status | None = None,
        graph: str | None = None,
        thread: str | None = None,
        tags: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        before: RunRecord | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """Runs that are damaged, or of a newer format, are left out."""
        if thread is not None and graph is None:
            raise ValueError("A thread belongs to a graph: pass graph= with thread=.")
        filters = str(status or "any"), optional(graph), optional(thread), *counted(tags), wire.instant(since)
        ends = [end for end in (until, before.created if before else None) if end is not None]
        below: Argument | None = wire.instant(min(ends, default=None))
        found: list[RunRecord] = []
        while below is not None and len(found) < limit:
            page, below = self._call("read_runs", *filters, below, limit - len(found))
            found += map(wire.unpack_run, page)
        return found

    def run_ids(self, status: Status) -> Iterator[str]:
        return self._members_of(self._keys.key("runs", status.value))

    def tagged(self, tag: str) -> Iterator[str]:
        return self._members_of(self._keys.key("tag-runs", tag))

    def _members_of(self, index: str) -> Iterator[str]:
        cursor = None
        while cursor != "0":
            [(cursor, flat)] = self._transport.send(("ZSCAN", index, cursor or 0, "COUNT", pages.PAGE))
            yield from flat[::2]

    def counts(self, graph: str | None = None) -> dict[Status, int]:
        kind, *ids = ("runs",) if graph is None else ("graph-runs", graph)
        replies = self._transport.send(
            *(("ZCARD", self._keys.key(kind, status.value, *ids)) for status in Status)
        )
        return dict(zip(Status, replies, strict=True))

    def thread(self, space: str, thread: str) -> ThreadRecord | None:
        reply = self._call("read_thread", space, thread)
        return wire.unpack_thread(reply) if reply else None

    def threads(self, space: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        return self._page(self._keys.key("threads", space), after, limit)

    def values(self, run_id: str, ids: Sequence[str], known: Collection[str] = ()) -> dict[str, Value]:
        return pages.read_values(
            lambda page: self._call_on(run_id, "read_values", *counted(page), *counted(known)), ids
        )

    def thread_values(self, space: str, thread: str, ids: Sequence[str]) -> dict[str, Value]:
        return pages.read_values(
            lambda page: self._call("read_thread_values", space, thread, *counted(page)), ids
        )

    def thread_bases(self, space: str, thread: str) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        cursor = "0"
        while cursor is not None:
            cursor, page = self._call("read_thread_bases", space, thread, cursor)
            found.update(page)
        return found

    def sizes(self, run_id: str, ids: Sequence[str]) -> list[int]:
        read = partial(self._call_on, run_id, "read_sizes")
        return [size for page in pages.paged(ids) for size in read(*counted(page))]

    def records(self, run_id: str, names: Sequence[str] | None = None) -> dict[str, str]:
        return self._read_hash(run_id, "records", names)

    def tasks(self, run_id: str, ids: Sequence[str] | None = None) -> list[TaskRecord]:
        read, rows = partial(self._call_on, run_id, "read_tasks"), []
        for page in pages.paged(ids or ()):
            rows += read(optional(None), *counted(page))[1]
        if ids is None:
            cursor = "0"
            while cursor is not None:
                cursor, found = read(cursor, 0)
                rows += found
            rows.sort(key=lambda row: row[0])  # By the order of their start.
        latest = {row[1]: row for row in rows}.values()
        return [
            TaskRecord(task_id, spec, queue, state, worker, given_limit_name(limit))
            for _, task_id, spec, queue, state, worker, limit in latest
        ]

    def interrupts(self, run_id: str, ids: Sequence[str] | None = None) -> dict[str, str]:
        return self._read_hash(run_id, "questions", ids)

    def interrupted_runs(self, *, after: str | None = None, limit: int = 100) -> list[str]:
        return self._page(self._keys.key("asking"), after, limit)

    def counters(self, run_id: str) -> dict[str, int]:
        return {name: int(count) for name, count in self._read_hash(run_id, "counters").items()}

    def counters_of(self, run_ids: Sequence[str]) -> list[dict[str, int]]:
        found = []
        for page in pages.paged(run_ids):
            scans = (("HSCAN", self._keys.key("counters", each), 0, "COUNT", pages.PAGE) for each in page)
            for run_id, (cursor, flat) in zip(page, self._transport.send(*scans), strict=True):
                first = dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
                found.append(first if cursor == "0" else self.counters(run_id))
        return found

    def history(self, run_id: str) -> list[str]:
        found: list[str] = []
        while True:
            page = self._read(run_id, "LRANGE", "history", len(found), len(found) + pages.PAGE - 1)
            found += page
            if len(page) < pages.PAGE:
                return found

    def recent_history(self, run_id: str, count: int) -> list[str]:
        return list(self._read(run_id, "LRANGE", "history", -count, -1))

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        entries: list[LogEntry] = []
        first, more = min(max(after, 0), 2**52) + 1, limit > 0
        while more:
            more, page = self._call_on(run_id, "read_log", first + len(entries), limit - len(entries))
            entries += wire.unpack_log(page)
        return entries

    # Watching

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        def hear(message: bytes | None) -> None:
            # A message may be ahead of the replicas. Given no entries, the watcher reads the log instead.
            callback([] if message is None or self._min_replicas else wire.unpack_log_message(message))

        return self._subscriber.watch(self._keys.log_channel(run_id), hear)

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        return self._subscriber.watch(self._keys.run_channel(run_id), lambda _: callback())

    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        return self._subscriber.watch(
            self._keys.claims_channel(worker),
            lambda message: None if message is None else callback(*wire.unpack_claim_message(message)),
        )

    def watch_due(self, callback: Callable[[], None]) -> Unsubscribe:
        return self._subscriber.watch(self._keys.due_channel(), lambda _: callback())

    # Coordinators

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        return next(iter(self.leases(graphs, wait, 1)), None)

    def leases(self, graphs: Sequence[str], wait: float, most: int, holder: str = "") -> list[Lease]:
        if not graphs:
            time.sleep(max(wait, 0))
            return []
        deadline, stem = time.monotonic() + wait, holder + secrets.token_hex(7)
        take = self._script("lease", stem, most, MAX_LEASE_MESSAGES, *counted(graphs), *counted(HOT_RECORDS))
        wakeup_lists = [self._keys.key("bell", graph) for graph in graphs]
        # Only the first trip signals, or a run that is left for others would end every wait at once. And
        # the script that gave the previous leases has just signalled for all that it left.
        signal = [] if self._just_leased else [self._script("signal_ready")]
        while True:
            # Redis reads a timeout below a millisecond as for ever.
            block = (
                "BLPOP",
                *wakeup_lists,
                f"{min(max(wait, 0.002), self._transport.reply_seconds - 1):.3f}",
            )
            reply = self._transport.send(*([*signal, block] if wait > 0 else []), take, replicated=False)[-1]
            signal, wait = [], deadline - time.monotonic()
            self._just_leased = bool(reply)
            if reply or wait <= 0:
                return [wire.unpack_lease(lease, self.connection_epoch) for lease in reply]

    def extend(self, lease: Lease) -> None:
        self._call_on(lease.run.id, "extend", lease.token)

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        [outcome] = self.commits([(lease, commit)])
        if isinstance(outcome, OrchestratorError):
            raise outcome
        return outcome

    def commits(self, batch: Sequence[tuple[Lease, Commit]]) -> list[Committed]:
        calls: dict[int, tuple[str, list[Argument]]] = {}
        replies: dict[int, Any] = {}
        for position, (lease, commit) in enumerate(batch):
            try:
                calls[position] = lease.run.id, self._stage(lease, commit)
            except OrchestratorError as error:
                replies[position] = error
        scripts = [(run_id, self._script("commit", run_id, *rest)) for run_id, rest in calls.values()]
        replies.update(zip(calls, self._transport.send_each(scripts) if scripts else (), strict=True))
        for position, (run_id, rest) in calls.items():
            if replies[position] == "committing" or _is_committing(replies[position]):
                try:
                    replies[position] = self._call_on(run_id, "commit", *rest)
                except OrchestratorError as error:
                    replies[position] = error
        return [
            wire.unpack_dispatches(reply) if isinstance(reply, list) else reply
            for _, reply in sorted(replies.items())
        ]

    def _stage(self, lease: Lease, commit: Commit) -> list[Argument]:
        """Gives the arguments of the script `commit`, having sent the changes ahead if they are too many."""
        call_id, staged = secrets.token_hex(4), 0
        for page in pages.split_commit(commit):
            changes = counted(wire.pack_changes(page))
            self._transport.send(
                self._script("stage", lease.run.id, call_id, staged, *changes),
                self._script("extend", lease.run.id, lease.token),
                run_id=lease.run.id,
                replicated=False,
            )
            staged += len(changes)
        return wire.pack_commit(lease, commit, call_id, staged)

    def release(self, lease: Lease, delay: float) -> None:
        self._call_on(lease.run.id, "release", lease.token, micros(delay))

    def release_all(self, holder: str) -> None:
        self._call("release_all", holder)

    def note(self, lease: Lease, text: str | None) -> None:
        self._call_on(lease.run.id, "note", lease.token, optional(text))

    def strand(self, run: RunRecord, reason: str | None) -> None:
        self._call_on(run.id, "strand", micros(run.created), run.version, optional(reason))

    def sweep(self) -> Sweep:
        lost = 0
        while True:
            # Batches let other clients in between.
            more, due, stale, lost_now, ticks = self._call("sweep")
            lost += lost_now
            if not more:
                return Sweep(None if due is None else wire.seconds(due), sorted(stale), lost, bool(ticks))

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        before = optional(None if sent_before is None else micros(sent_before))
        # A worker of an older release drops the message of every task whose run it cannot read. If the wait
        # doubled each time, a run would stand still for minutes beside workers that could take it.
        older_worker = any(
            queue in wire.unpack_member(text).queues and wire.member_format(text) < FORMAT
            for text in self._call("read_members")
        )
        # Likewise, a Redis that is at its limit lets some messages through, and then refuses their claims.
        back_off = not older_worker and not is_nearly_full(self._transport)
        dispatches, passed = [], 0
        while passed is not None:
            page, passed = self._call("resend", queue, before, int(back_off), passed)
            dispatches += wire.unpack_dispatches(page)
        return dispatches

    def check_room(self) -> None:
        # This changes nothing, and only a full Redis refuses it.
        self._transport.send(("ZADD", self._keys.key("due"), "XX", 0, ""))

    # Workers

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> tuple[str, int] | None:
        arguments = claim.task_id, claim.token, worker, int(log_start)
        while True:
            try:
                reply = self._call_on(claim.run_id, "claim", *arguments)
                return (reply[0], reply[1]) if reply else None
            except TooFewReplicas:
                # Starting now could run the attempt twice, because a failover would forget the claim. Giving
                # up would cost the task an attempt, because the claim stands. So it is kept until it is safe.
                if self.renew([claim]):
                    return None

    def claims(self, claims: Sequence[Claim], worker: str) -> list[Claimed | OrchestratorError]:
        scripts = [(claim.run_id, self._script("claim", *claim, worker, 1)) for claim in claims]
        while True:
            try:
                replies = self._transport.send_each(scripts)
                return [(reply[0], reply[1]) if isinstance(reply, list) else reply for reply in replies]
            except TooFewReplicas:  # See `claim`.
                if len(self.renew(claims)) == len(claims):
                    return [None] * len(claims)

    def charge(self, run_id: str, charge: Charge) -> str | None:
        ceilings, amounts = (wire.pack_counters(each) for each in (charge.ceilings, charge.amounts))
        full: str | None = self._call_on(run_id, "charge", charge.id, *ceilings, *amounts)
        return full

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        return [
            page[position]
            for page in pages.paged(claims)
            for position in self._call("renew", len(page), *(field for claim in page for field in claim))
        ]

    def report(
        self,
        claim: Claim,
        seq: int,
        *,
        log: Sequence[str] = (),
        values: Mapping[str, Value] | None = None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> bool:
        arguments = _report_arguments(Report(claim, seq, log, values, message, final, quiet))
        return bool(self._call_on(claim.run_id, "report", *arguments))

    def reports(self, reports: Sequence[Report]) -> list[bool | OrchestratorError]:
        scripts = [
            (each.claim.run_id, self._script("report", each.claim.run_id, *_report_arguments(each)))
            for each in reports
        ]
        replies = self._transport.send_each(scripts)
        return [reply if isinstance(reply, OrchestratorError) else bool(reply) for reply in replies]

    # Schedules

    def now(self) -> float:
        return wire.seconds(self._call("read_schedules", 0, 0)[0])

    def schedule(self, schedule_id: str) -> ScheduleRecord | None:
        return next(iter(self._schedules([schedule_id])), None)

    def schedules(self, *, after: str | None = None, limit: int = 100) -> list[ScheduleRecord]:
        return self._schedules(self._page(self._keys.key("schedules"), after, limit))

    def due_schedules(self, limit: int) -> list[ScheduleRecord]:
        return self._schedules([], limit)

    def _schedules(self, ids: Sequence[str], due: int = 0) -> list[ScheduleRecord]:
        return wire.unpack_schedules(self._call("read_schedules", *counted(ids), due)[1])

    def put_schedule(
        self, record: ScheduleRecord, replaces: str | None, outbox: Sequence[Submission] = ()
    ) -> bool:
        runs = [word for each in outbox for word in (each.run_id, *wire.pack_submission(each))]
        fields = optional(replaces), record.version, record.text, wire.instant(record.due)
        return bool(self._call("put_schedule", record.id, *fields, len(outbox), *runs))

    def delete_schedule(self, schedule_id: str) -> None:
        self._call("delete_schedule", schedule_id)

    # Tables

    def tables(self) -> list[str]:
        return sorted(self._transport.send(("SMEMBERS", self._keys.key("tables")))[0])

    def entry(self, table: str, key: str) -> Entry | None:
        reply = self._call("read_entry", table, key)
        return wire.unpack_entry(*reply) if reply else None

    def entries(
        self, table: str, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        after = None if after is None or after < prefix else after
        while len(found) < limit:
            page, after = self._call("read_entries", table, prefix, optional(after), limit - len(found))
            found |= {key: wire.unpack_entry(text, expires) for key, text, expires in page}
            if after is None:
                break
        return found

    def put_entries(
        self,
        table: str,
        texts: Mapping[str, str | None],
        *,
        ttl: float | None = None,
        claim: Claim | None = None,
        if_absent: bool = False,
    ) -> bool:
        arguments = table, optional(None if ttl is None else micros(ttl)), int(if_absent)
        fence = map(optional, claim or (None, None, None))
        command = self._script("put_entries", *arguments, *fence, *wire.pack_fields(texts))
        return bool(self._send_on(claim.run_id, command) if claim else self._transport.send(command)[0])

    def clear_entries(self, table: str, prefix: str = "") -> None:
        while self._call("clear_entries", table, prefix):
            pass

    # The fleet

    def register(self, member: Member) -> None:
        registered = member.graphs if member.role == "coordinator" else ()
        self._call("register", member.id, wire.pack_member(member), *counted(registered))

    def retire(self, member_id: str) -> None:
        key = self._keys.key
        self._transport.send(
            ("HDEL", key("members"), member_id), ("ZREM", key("alive"), member_id), replicated=False
        )

    def members(self) -> list[Member]:
        return sorted(map(wire.unpack_member, self._call("read_members")), key=lambda member: member.id)

    def graphs(self) -> list[str]:
        return sorted(self._transport.send(("SMEMBERS", self._keys.key("graphs")))[0])

    def backlog(self) -> dict[str, int]:
        counts, inline, cursor = self._call("read_backlog", 0)
        while cursor is not None:
            _, page, cursor = self._call("read_backlog", cursor)
            inline += page
        sent = Counter({queue: count + self._held_back(queue) for queue, count in counts})
        return dict(sent + Counter(dict(inline).values()))

    def _held_back(self, queue: str) -> int:
        by_run: dict[str, int] = {}
        cursor = 0
        while cursor is not None:
            page, cursor = self._call("read_held_back", queue, cursor)
            by_run.update(page)
        return sum(by_run.values())

    def totals(self, graph: str) -> dict[str, int]:
        (flat,) = self._transport.send(("HGETALL", self._keys.key("totals", graph)))
        return dict(zip(flat[::2], map(int, flat[1::2]), strict=True))

    def stranded(self, examples: int) -> list[StrandedRuns]:
        return unpack_stranded(self._call("read_stranded", examples), self._call("read_members"))

    def warnings(self) -> list[str]:
        return server_warnings(self._transport)

    def close(self) -> None:
        self._subscriber.close()
        self._transport.close()


def _report_arguments(report: Report) -> list[Argument]:
    claim, seq, log, values, message, final, quiet = report
    head = claim.task_id, claim.token, seq, optional(message), int(final), int(quiet)
    return [*head, *counted(log), *wire.pack_values(values or {})]


def _is_committing(reply: object) -> bool:
    return isinstance(reply, Refused) and "the run is committing" in str(reply)
