"""The role `ScheduleStore`. Keeps schedules."""

from __future__ import annotations

from collections.abc import Sequence

from ....protocol.records import (
    ScheduleRecord,
    Submission,
)
from .. import wire
from ..wire import counted, optional
from .base import RedisBase


class RedisSchedules(RedisBase):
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
