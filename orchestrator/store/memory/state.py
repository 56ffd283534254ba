"""The entities, the lock round them, and the indexes and signals that follow from their rows.

Every change is a `put`. That is all the file store has to record, and all it has to replay.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Self

from ...protocol.attributes import read_attributes
from ...protocol.records import Entry, LogEntry, ScheduleRecord, Status
from ...protocol.tenants import prefix_of
from .indexes import Deadlines, LimitState, set_membership, set_sorted_membership
from .rows import (
    ONLY,
    Entity,
    FleetEntity,
    InboxRow,
    RateUseRow,
    RunEntity,
    RunRow,
    ScheduleEntity,
    TableEntity,
    TaskRow,
    ThreadEntity,
    ThreadRow,
    TimerRow,
)
from .watchers import DUE, INBOX, Watchers, deliver

Filter = tuple[Status | None, str | None, str | None] | str
"""A tag. Or a status, a graph and a thread, where None matches any, and a thread's graph is its space."""

_indexed_by = attrgetter("state", "parked", "counted", "queue", "group", "urgent", "limits")


class StoreState:
    """`with state:` is one atomic operation, at the time `now`."""

    owner: str | None = None
    """The id under which this object holds leases and claims, in a store that other objects share."""

    def __init__(self, lease_seconds: float, window: int, clock: Callable[[], float]) -> None:
        self.lease_seconds = lease_seconds
        self.window = window
        self.now = 0.0
        self.watchers = Watchers()
        self._clock = clock
        self._lock = threading.Lock()
        self._serial = 0

        self.runs: dict[str, RunEntity] = {}
        self.threads: dict[tuple[str, str], ThreadEntity] = {}
        self.schedules: dict[str, ScheduleEntity] = {}
        self.tables: dict[str, TableEntity] = {}
        self.fleet = FleetEntity()

        self.by_age: dict[Filter, list[tuple[float, str]]] = {}
        self.thread_ids: dict[str, list[str]] = {}
        self.interrupted: list[str] = []
        self.schedule_ids: list[str] = []
        self.ticks: Deadlines[str] = Deadlines()
        """Schedules, by when they are due."""
        self.stranded: dict[str, list[tuple[float, str]]] = {}
        self.offered: dict[str, OrderedDict[str, int]] = {}
        """For each graph, the runs that can be leased, with their places in line."""
        self.due: Deadlines[tuple[str, str, str]] = Deadlines()
        """Timers and leases, by table, run and key."""
        self.expiries: Deadlines[str] = Deadlines()
        self.entry_expiries: Deadlines[tuple[str, str]] = Deadlines()
        self.unclaimed: dict[str, Deadlines[tuple[str, str]]] = {}
        """For each queue, when its sent tasks are overdue."""
        self.totals: dict[str, dict[str, int]] = {}
        """See `Fleet.totals`. They are no rows, so a file store does not record them."""
        self.limits: dict[str, LimitState] = {}
        self.touched_limits: dict[str, None] = {}
        """The limits that may have room, or new waiters, because of this operation."""

    def __enter__(self) -> Self:
        self._lock.acquire()
        try:
            self.now = self._clock()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            calls = self.watchers.take()
        finally:
            self._lock.release()
        deliver(calls)

    def reset_after_fork(self) -> None:
        """The lock's holder and the watchers are the parent's."""
        self._lock, self.watchers = threading.Lock(), Watchers()

    def token(self) -> str:
        self._serial += 1
        return f"{self.owner or ''}#{self._serial}"

    def is_older(self, owner: str | None) -> bool:
        """Whether this owner is a process of an older release."""
        return False

    # Finding entities. The file store raises here for an entity that it cannot read.

    def run(self, run_id: str) -> RunEntity | None:
        return self.runs.get(run_id)

    def thread(self, space: str, thread: str) -> ThreadEntity | None:
        return self.threads.get((space, thread))

    def schedule(self, schedule_id: str) -> ScheduleEntity | None:
        return self.schedules.get(schedule_id)

    def table(self, name: str) -> TableEntity | None:
        return self.tables.get(name)

    def limit_state(self, limit: str) -> LimitState:
        if limit not in self.limits:
            self.limits[limit] = LimitState()
        return self.limits[limit]

    # Changing entities

    def put(self, entity: Entity, table: str, key: str | int, row: Any) -> None:
        """Set a row, or delete it if `row` is None. A run or a thread exists while it has its head row."""
        rows = getattr(entity, table)
        old = rows.get(key)
        if row is not None:
            rows[key] = row
        elif old is None:
            return
        else:
            del rows[key]
        if index := _INDEXES.get(table):
            index(self, entity, key, old, row)

    def remove(self, entity: Entity) -> None:
        for table in reversed(entity.TABLES):
            for key in list(getattr(entity, table)):
                self.put(entity, table, key, None)

    # Indexes. Each method gets the old and the new row of one `put`.

    def _head(self, run: RunEntity, _: str, old: RunRow | None, new: RunRow | None) -> None:
        if new is None:
            del self.runs[run.id]
        elif old is None:
            self.runs[run.id] = run
        if old and new and old.version != new.version:
            run.lease_tokens.clear()
        self.expiries.set(run.id, new.expires if new else None)
        if (stranded := bool(new and new.stranded)) or (old and old.stranded):
            set_sorted_membership(self.stranded.setdefault(run.graph, []), (run.created, run.id), stranded)
        if old and new and old.status is new.status:
            return
        for head, other, wanted in ((old, new, False), (new, old, True)):
            if head:
                self._list(run, _filters(run, head.status), wanted)
                if not other:
                    self._list(run, _filters(run, None), wanted)
        self._interrupt(run)
        if old:
            self.watchers.signal(("run", run.id))

    def _attributes(self, run: RunEntity, _: str, old: str | None, new: str | None) -> None:
        self._list(run, read_attributes(new or old).tags(), new is not None)

    def _list(self, run: RunEntity, filters: Iterable[Filter], wanted: bool) -> None:
        for match in filters:
            listed = self.by_age.setdefault(match, [])
            set_sorted_membership(listed, (run.created, run.id), wanted)
            if not listed:
                del self.by_age[match]

    def _interrupt(self, run: RunEntity, *_: object) -> None:
        set_sorted_membership(
            self.interrupted, run.id, bool(run.questions and run.heads and not run.head.status.finished)
        )

    def _inbox(self, run: RunEntity, _: str, old: InboxRow | None, new: InboxRow | None) -> None:
        self.due.set(("inbox", run.id, ONLY), new.until if new else None)
        if new and new.token is not None and new.token not in run.lease_tokens:
            run.lease_tokens.append(new.token)
        if new and new.until is None:
            if run.graph not in self.offered:
                self.offered[run.graph] = OrderedDict()
            self._serial += 1
            self.offered[run.graph].setdefault(run.id, self._serial)
            self.watchers.signal(INBOX)
            return
        if old and old.until is None:
            del self.offered[run.graph][run.id]
        if new and new.token is None:
            self.watchers.signal(DUE)

    def _timer(self, run: RunEntity, name: str, old: TimerRow | None, new: TimerRow | None) -> None:
        self.due.set(("timers", run.id, name), new.due if new else None)
        if new:
            self.watchers.signal(DUE)

    def _task(self, run: RunEntity, task_id: str, old: TaskRow | None, new: TaskRow | None) -> None:
        if old and new and _indexed_by(old) == _indexed_by(new):
            self._time_task(run, task_id, new, new.until)
        else:
            if old and old.parked is not None and new and new.state == "waiting":
                self._end_turn(run, old.parked)
            if old:
                self._index_task(run, task_id, old, False)
            if new:
                self._index_task(run, task_id, new, True)
        if old and old.state == "running" and old.worker is not None and old.token is not None:
            if not new or new.token != old.token:
                self.watchers.signal(("claims", old.worker), old.token, "fenced")
            elif new.spec != old.spec:
                self.watchers.signal(("claims", old.worker), old.token, "amended")

    def _end_turn(self, run: RunEntity, limit: str) -> None:
        """The run was offered a place. A store that replays the rows comes to the same order this way."""
        line = self.limit_state(limit).line
        if line.peek() == run.id:
            line.pop()
        else:
            line.remove(run.id)
        line.push(run.id, prefix_of(run.id), run.attributes.priority)

    def _index_task(self, run: RunEntity, task_id: str, task: TaskRow, wanted: bool) -> None:
        if task.state == "done":
            return
        set_membership(run.unreported, task.group, task_id, wanted)
        step = 1 if wanted else -1
        if task.parked is not None:
            usage = self.limit_state(task.parked)
            set_membership(usage.parked, run.id, task_id, wanted)
            if wanted:
                usage.line.push(run.id, prefix_of(run.id), run.attributes.priority)
                self.watchers.signal(DUE)
            elif run.id not in usage.parked:
                usage.line.remove(run.id)
        elif task.state == "waiting":
            set_membership(run.ready, lane := None if task.urgent else task.queue, task_id, wanted)
            if wanted and task.counted:
                run.ready[lane].move_to_end(task_id, last=False)  # A place is empty until it is sent.
        elif task.state == "running":
            if wanted:
                run.running[task_id] = None
            else:
                del run.running[task_id]
            for limit in task.limits if task.counted else ():
                self.limit_state(limit.name).running += step
        elif task.queue is not None:
            run.sent[task.queue] = run.sent.get(task.queue, 0) + step
        self._time_task(run, task_id, task, task.until if wanted else None)

    def _time_task(self, run: RunEntity, task_id: str, task: TaskRow, until: float | None) -> None:
        if task.counted and task.state in ("waiting", "sent"):
            for limit in task.limits:
                self.limit_state(limit.name).offers.set((run.id, task_id), None if task.resends else until)
        if task.state == "sent" and task.queue is not None:
            if task.queue not in self.unclaimed:
                self.unclaimed[task.queue] = Deadlines()
            self.unclaimed[task.queue].set((run.id, task_id), until)
        elif task.state in ("sent", "running"):
            self.due.set(("tasks", run.id, task_id), until)

    def _entry(self, run: RunEntity, _: int, old: LogEntry | None, new: LogEntry | None) -> None:
        if new:
            self.watchers.logged(run.id, new)

    def _reply(self, run: RunEntity, *_: object) -> None:
        self.watchers.signal(("run", run.id))

    def _thread_row(self, thread: ThreadEntity, _: str, old: ThreadRow | None, new: ThreadRow | None) -> None:
        if new:
            self.threads[thread.space, thread.id] = thread
        else:
            del self.threads[thread.space, thread.id]
        set_sorted_membership(self.thread_ids.setdefault(thread.space, []), thread.id, new is not None)

    def _schedule(
        self, schedule: ScheduleEntity, _: str, old: ScheduleRecord | None, new: ScheduleRecord | None
    ) -> None:
        if new:
            self.schedules[schedule.id] = schedule
            self.watchers.signal(DUE)
        else:
            del self.schedules[schedule.id]
        set_sorted_membership(self.schedule_ids, schedule.id, new is not None)
        self.ticks.set(schedule.id, new.due if new else None)

    def _table_entry(self, table: TableEntity, key: str, old: Entry | None, new: Entry | None) -> None:
        if table.entries:
            self.tables[table.id] = table
        else:
            del self.tables[table.id]
        set_sorted_membership(table.keys, key, new is not None)
        self.entry_expiries.set((table.id, key), new.expires if new else None)

    def _use(self, _: FleetEntity, key: str, old: RateUseRow | None, new: RateUseRow | None) -> None:
        if old:
            self.limit_state(old.limit).uses.set(key, None)
        if new:
            self.limit_state(new.limit).uses.set(key, new.until)


def _filters(run: RunEntity, status: Status | None) -> list[Filter]:
    of_thread = [] if run.thread is None else [(status, run.space, run.thread)]
    return [(status, None, None), (status, run.graph, None), *of_thread]


_INDEXES: dict[str, Callable[..., None]] = {
    "submitted": StoreState._attributes,
    "schedule": StoreState._schedule,
    "entries": StoreState._table_entry,
    "heads": StoreState._head,
    "questions": StoreState._interrupt,
    "inbox": StoreState._inbox,
    "timers": StoreState._timer,
    "tasks": StoreState._task,
    "log": StoreState._entry,
    "replies": StoreState._reply,
    "turns": StoreState._thread_row,
    "uses": StoreState._use,
}
