"""The sheets, the lock round them, and the indexes and signals that follow from their rows.

Every change is a `put`. That is all the file store has to record, and all it has to replay.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self

from ...protocol.records import LogEntry, Status
from .indexes import Deadlines, Gate, enrol, keep
from .rows import ONLY, Alarm, Fleet, Head, Inbox, Run, Sheet, Task, Thread, Turns, Use
from .watchers import DUE, INBOX, Watchers, deliver

Filter = tuple[Status | None, str | None, str | None]
"""A status, a graph and a thread. None matches any."""

_filed_by = attrgetter("state", "parked", "counted", "queue", "group", "urgent", "quotas")


class State:
    """`with state:` is one atomic operation, at the time `now`."""

    owner: str | None = None
    """Who takes leases through this object, where others can outlive it."""

    def __init__(self, lease_seconds: float, window: int, clock: Callable[[], float]) -> None:
        self.lease_seconds = lease_seconds
        self.window = window
        self.now = 0.0
        self.watchers = Watchers()
        self._clock = clock
        self._lock = threading.Lock()
        self._serial = 0

        self.runs: dict[str, Run] = {}
        self.threads: dict[tuple[str, str], Thread] = {}
        self.fleet = Fleet()

        self.by_age: dict[Filter, list[tuple[float, str]]] = {}
        self.thread_ids: dict[str, list[str]] = {}
        self.asking: list[str] = []
        self.offered: dict[str, OrderedDict[str, int]] = {}
        """For each graph, the runs that can be leased, with their places in line."""
        self.due: Deadlines[tuple[str, str, str]] = Deadlines()
        """Timers and leases, by table, run and key."""
        self.expiries: Deadlines[str] = Deadlines()
        self.unclaimed: dict[str, Deadlines[tuple[str, str]]] = {}
        """For each queue, when its sent tasks are overdue."""
        self.gates: dict[str, Gate] = {}
        self.vacated: dict[str, int] = {}
        """For each quota, how many tasks gave up a place, or their turn for one, in this operation."""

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

    def token(self) -> str:
        self._serial += 1
        return f"{self.owner or ''}#{self._serial}"

    def is_older(self, owner: str | None) -> bool:
        """Whether this owner is a process of an older release."""
        return False

    # Finding sheets. The file store raises here for one that it cannot read.

    def run(self, run_id: str) -> Run | None:
        return self.runs.get(run_id)

    def thread(self, graph: str, thread: str) -> Thread | None:
        return self.threads.get((graph, thread))

    def gate(self, quota: str) -> Gate:
        if quota not in self.gates:
            self.gates[quota] = Gate()
        return self.gates[quota]

    # Changing them

    def put(self, sheet: Sheet, table: str, key: str | int, row: Any) -> None:
        """Set a row, or delete it if `row` is None. A run or a thread exists while it has its head row."""
        rows = getattr(sheet, table)
        old = rows.get(key)
        if row is not None:
            rows[key] = row
        elif old is None:
            return
        else:
            del rows[key]
        if index := _INDEXES.get(table):
            index(self, sheet, key, old, row)

    def remove(self, sheet: Sheet) -> None:
        for table in reversed(sheet.TABLES):
            for key in list(getattr(sheet, table)):
                self.put(sheet, table, key, None)

    # Indexes

    def _head(self, run: Run, _: str, old: Head | None, new: Head | None) -> None:
        if new is None:
            del self.runs[run.id]
        elif old is None:
            self.runs[run.id] = run
        self.expiries.set(run.id, new.expires if new else None)
        if old and new and old.status is new.status:
            return
        for head, other, wanted in ((old, new, False), (new, old, True)):
            if head:
                self._list(run, head.status, wanted)
                if not other:
                    self._list(run, None, wanted)
        self._question(run)
        if old:
            self.watchers.signal(("run", run.id))

    def _list(self, run: Run, status: Status | None, wanted: bool) -> None:
        for match in {(status, None, None), (status, run.graph, None), (status, run.graph, run.thread)}:
            listed = self.by_age.setdefault(match, [])
            keep(listed, (run.created, run.id), wanted)
            if not listed:
                del self.by_age[match]

    def _question(self, run: Run, *_: object) -> None:
        keep(self.asking, run.id, bool(run.questions and run.heads and not run.head.status.finished))

    def _inbox(self, run: Run, _: str, old: Inbox | None, new: Inbox | None) -> None:
        self.due.set(("inbox", run.id, ONLY), new.until if new else None)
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

    def _timer(self, run: Run, name: str, old: Alarm | None, new: Alarm | None) -> None:
        self.due.set(("timers", run.id, name), new.due if new else None)
        if new:
            self.watchers.signal(DUE)

    def _task(self, run: Run, task_id: str, old: Task | None, new: Task | None) -> None:
        if old and new and _filed_by(old) == _filed_by(new):
            self._time_task(run, task_id, new, new.until)
        else:
            if old:
                self._file_task(run, task_id, old, False)
            if new:
                self._file_task(run, task_id, new, True)
        if old and old.state == "running" and old.worker is not None and old.token is not None:
            if not new or new.token != old.token:
                self.watchers.signal(("claims", old.worker), old.token, "fenced")
            elif new.spec != old.spec:
                self.watchers.signal(("claims", old.worker), old.token, "amended")

    def _file_task(self, run: Run, task_id: str, task: Task, wanted: bool) -> None:
        if task.state == "done":
            return
        enrol(run.unreported, task.group, task_id, wanted)
        step = 1 if wanted else -1
        if task.parked is not None:
            parked = self.gate(task.parked).parked
            enrol(parked, run.id, task_id, wanted)
            if wanted:
                self.watchers.signal(DUE)
            elif run.id in parked:
                parked.move_to_end(run.id)  # It has had its turn.
        elif task.state == "waiting":
            enrol(run.ready, None if task.urgent else task.queue, task_id, wanted)
        elif task.state == "running":
            if wanted:
                run.running[task_id] = None
            else:
                del run.running[task_id]
            for quota in task.quotas if task.counted else ():
                self.gate(quota.name).running += step
        elif task.queue is not None:
            run.sent[task.queue] = run.sent.get(task.queue, 0) + step
        self._time_task(run, task_id, task, task.until if wanted else None)

    def _time_task(self, run: Run, task_id: str, task: Task, until: float | None) -> None:
        if task.state == "sent" and task.queue is not None:
            if task.queue not in self.unclaimed:
                self.unclaimed[task.queue] = Deadlines()
            self.unclaimed[task.queue].set((run.id, task_id), until)
        elif task.state in ("sent", "running"):
            self.due.set(("tasks", run.id, task_id), until)

    def _entry(self, run: Run, _: int, old: LogEntry | None, new: LogEntry | None) -> None:
        if new:
            self.watchers.logged(run.id, new)

    def _reply(self, run: Run, *_: object) -> None:
        self.watchers.signal(("run", run.id))

    def _turns(self, thread: Thread, _: str, old: Turns | None, new: Turns | None) -> None:
        if new:
            self.threads[thread.graph, thread.id] = thread
        else:
            del self.threads[thread.graph, thread.id]
        keep(self.thread_ids.setdefault(thread.graph, []), thread.id, new is not None)

    def _use(self, _: Fleet, key: str, old: Use | None, new: Use | None) -> None:
        if old:
            self.gate(old.quota).uses.set(key, None)
        if new:
            self.gate(new.quota).uses.set(key, new.until)


_INDEXES: dict[str, Callable[..., None]] = {
    "heads": State._head,
    "questions": State._question,
    "inbox": State._inbox,
    "timers": State._timer,
    "tasks": State._task,
    "log": State._entry,
    "replies": State._reply,
    "turns": State._turns,
    "uses": State._use,
}
