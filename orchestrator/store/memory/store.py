"""The store contract over a `StoreState`. roles.py says what each method promises.

The clock is the only source of time, apart from how long `lease` blocks, so the same calls at the same times
give the same results. Watchers are called by the thread that wrote, after it has let go of the store, so the
entries of two racing writes may reach a watcher out of order.
"""

from __future__ import annotations

import math
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, TypeVar

from ...errors import OrchestratorError
from ...protocol.limit_names import counts_for, given_limit_name
from ...protocol.records import (
    TAKEOVER_SEQ,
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
from . import counters, inbox, limits, runs, tables, tasks, threads
from .forking import leave_work_to_parent
from .listing import newest_first
from .rows import ONLY, MemberRow, MessageRow, ScheduleEntity
from .state import Filter, StoreState
from .watchers import DUE, INBOX, Topic

T = TypeVar("T")


class MemoryStore(ForkAware):
    """Keeps runs and threads in this process's memory, until the process ends.

    `Client.local` makes one by default. Pass your own as `store=` to keep runs from one local client to the
    next, or to share them between clients. It is safe to share between threads, and starts none. Its
    methods are the engine's: read and change runs through a `Client`.

    Args:
        lease_seconds: How long a silent task or transition keeps its claim before it is given to another.
        window: How many tasks of one run may be sent and unclaimed in each queue.
        clock: Gives the time in seconds, for timers, leases and retention. Tests can pass their own.

    Raises:
        ValueError: If `lease_seconds` is not above 0, or `window` is below 1.
    """

    connection_epoch = 0

    _look_every = threading.TIMEOUT_MAX
    """How long `lease` may block without looking for writes that signal nothing."""

    def __init__(
        self, *, lease_seconds: float = 10, window: int = 32, clock: Callable[[], float] = time.time
    ) -> None:
        if not lease_seconds > 0:
            raise ValueError(f"lease_seconds must be more than 0, not {lease_seconds!r}.")
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window!r}.")
        self.lease_seconds, self.clock = lease_seconds, clock
        self._state = self._open(window, clock)
        self._watch_forks()

    def _open(self, window: int, clock: Callable[[], float]) -> StoreState:
        return StoreState(self.lease_seconds, window, clock)

    def _before_fork(self) -> None:
        self._state._lock.acquire()  # The child must not inherit half an operation.

    def _after_fork_in_parent(self) -> None:
        self._state._lock.release()

    def _after_fork_in_child(self) -> None:
        driven = self._state.watchers.has(INBOX)
        self._state.reset_after_fork()
        if driven:
            with self._state as state:
                leave_work_to_parent(state)

    # Clients

    def submit(self, submission: Submission) -> Admission:
        with self._state as state:
            return runs.submit(state, submission)

    def post(self, run_id: str, request_id: str, text: str) -> bool:
        with self._state as state:
            run = state.run(run_id)
            if run and request_id not in run.requests:
                state.put(run, "requests", request_id, True)
                inbox.add_message(state, run, MessageRow("text", text))
            return run is not None

    def oldest_message(self, run_id: str) -> str | None:
        with self._state as state:
            run = state.run(run_id)
            return run.news[run.head.cleared].text if run and run.news else None

    def reply(self, run_id: str, request_id: str) -> str | None:
        with self._state as state:
            return run.replies.get(request_id) if (run := state.run(run_id)) else None

    def cancel(self, run: RunRecord, cancellation: Cancellation) -> bool:
        with self._state as state:
            found = state.run(run.id)
            return found is not None and runs.cancel(state, found, run, cancellation)

    def delete(self, run_id: str, *, off_thread: bool = False) -> bool:
        with self._state as state:
            run = state.run(run_id)
            if run is None:
                return True
            if not run.head.status.finished or (not off_thread and threads.has_place(state, run)):
                return False
            runs.forget(state, run)
            return True

    def delete_thread(self, space: str, thread: str) -> bool:
        with self._state as state:
            found = state.thread(space, thread)
            if found is None:
                return True
            if found.head.turn is not None and state.run(found.head.turn):
                return False
            state.remove(found)
            for _, run_id in list(state.by_age.get((None, space, thread), ())):
                runs.forget(state, state.runs[run_id])
            return True

    def delete_thread_values(self, space: str, thread: str, ids: Sequence[str], successor: str) -> int:
        with self._state as state:
            return threads.delete_values(state, state.thread(space, thread), ids, successor)

    def delete_attached(self, prefix: str) -> None:
        with self._state as state:
            for key, use in list(state.fleet.uses.items()):
                if counts_for(use.limit, prefix):
                    state.put(state.fleet, "uses", key, None)

    # Reading

    def run(self, run_id: str) -> RunRecord | None:
        with self._state as state:
            return run.record() if (run := state.run(run_id)) else None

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
        if thread is not None and graph is None:
            raise ValueError("A thread belongs to a graph: pass graph= with thread=.")
        end = min(math.inf if until is None else until, before.created if before else math.inf)
        with self._state as state:
            found = newest_first(state, [(status, graph, thread), *tags], since or -math.inf, end)
            return [run.record() for run in islice(found, max(limit, 0))]

    def run_ids(self, status: Status) -> Iterator[str]:
        return self._ids((status, None, None))

    def tagged(self, tag: str) -> Iterator[str]:
        return self._ids(tag)

    def _ids(self, match: Filter) -> Iterator[str]:
        with self._state as state:
            return iter([run_id for _, run_id in state.by_age.get(match, ())])

    def counts(self, graph: str | None = None) -> dict[Status, int]:
        with self._state as state:
            return {status: len(state.by_age.get((status, graph, None), ())) for status in Status}

    def thread(self, space: str, thread: str) -> ThreadRecord | None:
        with self._state as state:
            return found.record() if (found := state.thread(space, thread)) else None

    def threads(self, space: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        with self._state as state:
            return _page(state.thread_ids.get(space, []), after, limit)

    def values(self, run_id: str, ids: Sequence[str], known: Collection[str] = ()) -> dict[str, Value]:
        with self._state as state:
            run = state.run(run_id)
            return threads.read_values(run, threads.thread_of(state, run), ids, known) if run else {}

    def thread_values(self, space: str, thread: str, ids: Sequence[str]) -> dict[str, Value]:
        with self._state as state:
            return threads.read_values(None, state.thread(space, thread), ids)

    def thread_bases(self, space: str, thread: str) -> dict[str, str | None]:
        with self._state as state:
            found = state.thread(space, thread)
            return {name: value.base for name, value in found.values.items()} if found else {}

    def sizes(self, run_id: str, ids: Sequence[str]) -> list[int]:
        found = self.values(run_id, ids)
        return [len(found[value_id].text) if value_id in found else 0 for value_id in ids]

    def records(self, run_id: str, names: Sequence[str] | None = None) -> dict[str, str]:
        with self._state as state:
            return _pick(run.records, names) if (run := state.run(run_id)) else {}

    def tasks(self, run_id: str, ids: Sequence[str] | None = None) -> list[TaskRecord]:
        with self._state as state:
            found = _pick(run.tasks, ids) if (run := state.run(run_id)) else {}
        return [
            TaskRecord(task_id, task.spec, task.queue, task.state, task.worker, given_limit_name(task.parked))
            for task_id, task in found.items()
        ]

    def interrupts(self, run_id: str, ids: Sequence[str] | None = None) -> dict[str, str]:
        with self._state as state:
            texts = run.questions if (run := state.run(run_id)) else {}
            return {name: texts[name] for name in (texts if ids is None else ids) if name in texts}

    def interrupted_runs(self, *, after: str | None = None, limit: int = 100) -> list[str]:
        with self._state as state:
            return _page(state.interrupted, after, limit)

    def counters(self, run_id: str) -> dict[str, int]:
        with self._state as state:
            return dict(run.counters) if (run := state.run(run_id)) else {}

    def counters_of(self, run_ids: Sequence[str]) -> list[dict[str, int]]:
        with self._state as state:
            return [dict(run.counters) if (run := state.run(run_id)) else {} for run_id in run_ids]

    def history(self, run_id: str) -> list[str]:
        with self._state as state:
            return [run.history[at] for at in range(len(run.history))] if (run := state.run(run_id)) else []

    def recent_history(self, run_id: str, count: int) -> list[str]:
        with self._state as state:
            history = run.history if (run := state.run(run_id)) else {}
            return [history[at] for at in range(max(len(history) - count, 0), len(history))]

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        after = max(after, 0)
        with self._state as state:
            log = run.log if (run := state.run(run_id)) else {}
            return [log[seq] for seq in range(after + 1, min(after + limit, len(log)) + 1)]

    # Watching

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        return self._watch(("log", run_id), callback)

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        return self._watch(("run", run_id), callback)

    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        return self._watch(("claims", worker), callback)

    def watch_inbox(self, callback: Callable[[], None]) -> Unsubscribe:
        """Call whenever a run can newly be leased."""
        return self._watch(INBOX, callback)

    def watch_due(self, callback: Callable[[], None]) -> Unsubscribe:
        return self._watch(DUE, callback)

    def _watch(self, topic: Topic, callback: Callable[..., None]) -> Unsubscribe:
        return self._state.watchers.add(topic, callback)

    # Coordinators

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        return next(iter(self.leases(graphs, wait, 1)), None)

    def leases(self, graphs: Sequence[str], wait: float, most: int, holder: str = "") -> list[Lease]:
        if wait <= 0:
            with self._state as state:
                return inbox.take(state, graphs, most, holder)
        deadline = time.monotonic() + wait
        woken = threading.Event()
        unsubscribe = self.watch_inbox(woken.set)
        try:
            while (
                not (leases := self.leases(graphs, 0, most, holder))
                and (left := deadline - time.monotonic()) > 0
            ):
                woken.wait(min(left, self._look_every))
                woken.clear()
            return leases
        finally:
            unsubscribe()

    def extend(self, lease: Lease) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.extend(state, run, lease)

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        with self._state as state:
            return runs.commit(state, run, lease, commit) if (run := state.run(lease.run.id)) else None

    def commits(self, batch: Sequence[tuple[Lease, Commit]]) -> list[Committed]:
        return [_or_error(self.commit, lease, commit) for lease, commit in batch]

    def release(self, lease: Lease, delay: float) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.release(state, run, lease, delay)

    def release_all(self, holder: str) -> None:
        with self._state as state:
            inbox.release_all(state, holder)

    def note(self, lease: Lease, text: str | None) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.note(state, run, lease, text)

    def strand(self, run: RunRecord, reason: str | None) -> None:
        with self._state as state:
            if found := state.run(run.id):
                runs.strand(state, found, run, reason)

    def sweep(self) -> Sweep:
        with self._state as state:
            return runs.sweep(state)

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        with self._state as state:
            sent = tasks.resend(state, queue, sent_before)
            limits.refill(state)
            return sent

    def check_room(self) -> None:
        """Memory has no limit, and only a write shows that a disk is full."""

    # Workers

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> tuple[str, int] | None:
        with self._state as state:
            run = state.run(claim.run_id)
            claimed = tasks.claim(state, run, claim, worker, log_start) if run else None
            limits.refill(state)
            return claimed

    def claims(self, claims: Sequence[Claim], worker: str) -> list[Claimed | OrchestratorError]:
        return [_or_error(self.claim, claim, worker) for claim in claims]

    def reports(self, reports: Sequence[Report]) -> list[bool | OrchestratorError]:
        return [_or_error(self.report, **report._asdict()) for report in reports]

    def charge(self, run_id: str, charge: Charge) -> str | None:
        with self._state as state:
            return counters.charge(state, run, charge) if (run := state.run(run_id)) else None

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        stale = []
        with self._state as state:
            until = state.now + state.lease_seconds
            for claim in claims:
                # Not `state.run`: one unreadable run must not cost the other claims their leases.
                run = state.runs.get(claim.run_id)
                if run and (task := tasks.current(run, claim)):
                    state.put(run, "tasks", claim.task_id, task._replace(until=until, owner=state.owner))
                else:
                    stale.append(claim)
        return stale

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
        with self._state as state:
            run = state.run(claim.run_id)
            task = run.tasks.get(claim.task_id) if run else None
            if run is None or task is None or task.token != claim.token:
                return False
            if seq <= task.reports:
                return True
            if task.state != "running":
                return False
            if task.reports + 1 < seq < TAKEOVER_SEQ:
                tasks.fence(state, run, claim.task_id, "lost")
                limits.refill(state)
                return False
            tasks.append_log(state, run, task.worker, log)
            if values:
                threads.write_values(state, run, values)
            tasks.reported(state, run, claim.task_id, seq, message, final, quiet)
            limits.refill(state)
            return True

    # Schedules

    def now(self) -> float:
        with self._state as state:
            return state.now

    def schedule(self, schedule_id: str) -> ScheduleRecord | None:
        with self._state as state:
            return found.schedule[ONLY] if (found := state.schedule(schedule_id)) else None

    def schedules(self, *, after: str | None = None, limit: int = 100) -> list[ScheduleRecord]:
        with self._state as state:
            return [state.schedules[each].schedule[ONLY] for each in _page(state.schedule_ids, after, limit)]

    def due_schedules(self, limit: int) -> list[ScheduleRecord]:
        with self._state as state:
            return [state.schedules[each].schedule[ONLY] for each in state.ticks.passed(state.now, limit)]

    def put_schedule(
        self, record: ScheduleRecord, replaces: str | None, outbox: Sequence[Submission] = ()
    ) -> bool:
        with self._state as state:
            found = state.schedule(record.id)
            if (version := found.schedule[ONLY].version if found else None) != replaces:
                return version == record.version
            state.put(found or ScheduleEntity(record.id), "schedule", ONLY, record)
            for submission in outbox:
                runs.send(state, submission)
            return True

    def delete_schedule(self, schedule_id: str) -> None:
        with self._state as state:
            if found := state.schedule(schedule_id):
                state.remove(found)

    # Tables

    def tables(self) -> list[str]:
        with self._state as state:
            return sorted(state.tables)

    def entry(self, table: str, key: str) -> Entry | None:
        with self._state as state:
            return tables.entry(state, table, key)

    def entries(
        self, table: str, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> dict[str, Entry]:
        with self._state as state:
            found = (
                (key, tables.entry(state, table, key)) for key in tables.keys(state, table, prefix, after)
            )
            return dict(islice(((key, entry) for key, entry in found if entry), max(limit, 0)))

    def put_entries(
        self,
        table: str,
        texts: Mapping[str, str | None],
        *,
        ttl: float | None = None,
        claim: Claim | None = None,
        if_absent: bool = False,
    ) -> bool:
        with self._state as state:
            if claim and not ((run := state.run(claim.run_id)) and tasks.current(run, claim)):
                return False
            if if_absent:
                texts = {key: text for key, text in texts.items() if not tables.entry(state, table, key)}
            tables.put(state, table, texts, ttl)
            return True

    def clear_entries(self, table: str, prefix: str = "") -> None:
        with self._state as state:
            tables.put(state, table, dict.fromkeys(reversed(list(tables.keys(state, table, prefix)))))

    # The fleet

    def register(self, member: Member) -> None:
        with self._state as state:
            state.put(
                state.fleet, "members", member.id, MemberRow(member, state.now + 3 * state.lease_seconds)
            )
            for graph in member.graphs if member.role == "coordinator" else ():
                if graph not in state.fleet.graphs:
                    state.put(state.fleet, "graphs", graph, True)

    def retire(self, member_id: str) -> None:
        with self._state as state:
            state.put(state.fleet, "members", member_id, None)

    def members(self) -> list[Member]:
        with self._state as state:
            return [member for _, (member, until) in sorted(state.fleet.members.items()) if until > state.now]

    def graphs(self) -> list[str]:
        with self._state as state:
            return sorted(state.fleet.graphs)

    def backlog(self) -> dict[str, int]:
        with self._state as state:
            counts: dict[str, int] = {}
            for run in state.runs.values():
                for queue, sent in run.sent.items():
                    if sent:
                        held_back = 0 if run.head.suspended else len(run.ready.get(queue, ()))
                        counts[queue] = counts.get(queue, 0) + sent + held_back
            return counts

    def totals(self, graph: str) -> dict[str, int]:
        with self._state as state:
            return dict(state.totals.get(graph, {}))

    def stranded(self, examples: int) -> list[StrandedRuns]:
        with self._state as state:
            return [
                StrandedRuns(
                    graph,
                    len(listed),
                    {id: state.runs[id].head.stranded or "" for _, id in listed[:examples]},
                )
                for graph, listed in sorted(state.stranded.items())
                if listed
            ]

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        """There is nothing to free, and the store stays usable."""


def _page(ordered: list[str], after: str | None, limit: int) -> list[str]:
    start = 0 if after is None else bisect_right(ordered, after)
    return ordered[start : start + max(limit, 0)]


def _pick(table: dict[str, T], keys: Sequence[str] | None) -> dict[str, T]:
    return dict(table) if keys is None else {key: table[key] for key in keys if key in table}


def _or_error(call: Callable[..., T], *arguments: object, **options: object) -> T | OrchestratorError:
    try:
        return call(*arguments, **options)
    except OrchestratorError as error:
        return error
