"""The role `Submitter`. Creates, asks, cancels and removes runs."""

from __future__ import annotations

from collections.abc import Sequence

from ....protocol.limit_names import counts_for
from ....protocol.records import (
    Admission,
    Cancellation,
    RunRecord,
    Submission,
)
from .. import inbox, runs, threads
from ..rows import MessageRow
from .base import MemoryBase


class MemorySubmitting(MemoryBase):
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
