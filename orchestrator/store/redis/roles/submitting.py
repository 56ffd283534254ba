"""The role `Submitter`. Creates, asks, cancels and removes runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ....protocol.records import (
    Admission,
    Cancellation,
    RunRecord,
    Submission,
)
from .. import pages, wire
from ..wire import counted, micros, optional
from .base import RedisBase


class RedisSubmitting(RedisBase):
    def submit(self, submission: Submission) -> Admission:
        return Admission(*self._call_on(submission.run_id, "submit", *wire.pack_submission(submission)))

    def post(self, run_id: str, request_id: str, text: str) -> bool:
        return bool(self._call_on(run_id, "post", request_id, text))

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
