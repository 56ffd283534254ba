"""The role `RunReader`. Reads runs and threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from ....protocol.limit_names import given_limit_name
from ....protocol.records import (
    LogEntry,
    RunRecord,
    Status,
    TaskRecord,
    ThreadRecord,
    Value,
)
from ...roles import Unsubscribe
from .. import threads
from ..listing import newest_first
from ..state import Filter
from .base import MemoryBase, page_of

T = TypeVar("T")


class MemoryReading(MemoryBase):
    def oldest_message(self, run_id: str) -> str | None:
        with self._state as state:
            run = state.run(run_id)
            return run.news[run.head.cleared].text if run and run.news else None

    def reply(self, run_id: str, request_id: str) -> str | None:
        with self._state as state:
            return run.replies.get(request_id) if (run := state.run(run_id)) else None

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

    def thread(self, space: str, thread: str) -> ThreadRecord | None:
        with self._state as state:
            return found.record() if (found := state.thread(space, thread)) else None

    def threads(self, space: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        with self._state as state:
            return page_of(state.thread_ids.get(space, []), after, limit)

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
            return page_of(state.interrupted, after, limit)

    def counters(self, run_id: str) -> dict[str, int]:
        with self._state as state:
            return dict(run.counters) if (run := state.run(run_id)) else {}

    def counters_of(self, run_ids: Sequence[str]) -> list[dict[str, int]]:
        with self._state as state:
            return [dict(run.counters) if (run := state.run(run_id)) else {} for run_id in run_ids]

    def history(self, run_id: str, offset: int = 0, limit: int | None = None) -> list[str]:
        with self._state as state:
            run = state.run(run_id)
            return [run.history[at] for at in range(offset, len(run.history))[:limit]] if run else []

    def recent_history(self, run_id: str, count: int) -> list[str]:
        with self._state as state:
            history = run.history if (run := state.run(run_id)) else {}
            return [history[at] for at in range(max(len(history) - count, 0), len(history))]

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        after = max(after, 0)
        with self._state as state:
            log = run.log if (run := state.run(run_id)) else {}
            return [log[seq] for seq in range(after + 1, min(after + limit, len(log)) + 1)]

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        return self._watch(("log", run_id), callback)

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        return self._watch(("run", run_id), callback)


def _pick(table: dict[str, T], keys: Sequence[str] | None) -> dict[str, T]:
    return dict(table) if keys is None else {key: table[key] for key in keys if key in table}
