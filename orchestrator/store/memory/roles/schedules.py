"""The role `ScheduleStore`. Keeps schedules."""

from __future__ import annotations

from collections.abc import Sequence

from ....protocol.records import (
    ScheduleRecord,
    Submission,
)
from .. import runs
from ..rows import ONLY, ScheduleEntity
from .base import MemoryBase, page_of


class MemorySchedules(MemoryBase):
    def now(self) -> float:
        with self._state as state:
            return state.now

    def schedule(self, schedule_id: str) -> ScheduleRecord | None:
        with self._state as state:
            return found.schedule[ONLY] if (found := state.schedule(schedule_id)) else None

    def schedules(self, *, after: str | None = None, limit: int = 100) -> list[ScheduleRecord]:
        with self._state as state:
            return [
                state.schedules[each].schedule[ONLY] for each in page_of(state.schedule_ids, after, limit)
            ]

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
