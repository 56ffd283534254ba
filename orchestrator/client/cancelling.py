"""Cancels and deletes a run, whatever has become of the coordinators."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ..errors import (
    AlreadyFinished,
    RunCancelled,
    RunConflict,
    StoreUnavailable,
    ThreadBusy,
    UnknownRun,
    UnreadableRecord,
    error_to_json,
)
from ..protocol.checkpoint import Head
from ..protocol.events import EventRecord
from ..protocol.format import read, write
from ..protocol.messages import Request, Summary
from ..protocol.records import DEFAULT_RETENTION_SECONDS, Cancellation, RunRecord, Status
from ..protocol.summaries import stored_summary
from ..streams.routines import Routine
from .handle import Handle, checked_sender
from .session import RunWaiter, Session

COORDINATOR_SECONDS = 2.0
"""How long a coordinator gets to cancel a run, before the client does it."""


def cancel(handle: Handle, by: str | None = None) -> Routine[None]:
    """A coordinator is asked first, so that the handlers have run and the thread is free on return."""
    session, by = handle.session, checked_sender(by)
    session.check_open()
    if _has_coordinator(session, session.record(handle.id).graph):
        with suppress(TimeoutError, StoreUnavailable):  # A full store refuses the request.
            yield from handle.request(Request("cancel", by=by), COORDINATOR_SECONDS)
            return
    status = yield from RunWaiter(session, handle.id).retrying(partial(_end, session, handle.id, by))
    if status is not Status.CANCELLED:
        raise AlreadyFinished(f"Run {handle.id!r} is over. Its status is {status}.", run_id=handle.id)


def delete(session: Session, run_id: str, force: bool) -> None:
    if not force:
        _check_followed(session, run_id)
    while not session.store.delete(run_id, off_thread=force):
        run = session.record(run_id)
        if force:
            _end(session, run_id)
        elif not run.status.finished:
            raise _unfinished(run)
        elif not _has_begun(session, run):
            raise ThreadBusy(
                f"Run {run_id!r} is still queued on its thread. Delete it after its turn, "
                "or with force, which keeps its input out of the thread's state."
            )
        elif session.store.delete(run_id, off_thread=True):  # Its input is in the thread's state already.
            return


def delete_tagged(session: Session, tag: str) -> None:
    """Remove every run that has a tag, with the forks and follow-up runs that those start meanwhile."""
    deleted: set[str] = set()
    while left := set(session.store.tagged(tag)) - deleted:
        for run_id in left:
            with suppress(UnknownRun):
                delete(session, run_id, force=True)
        deleted |= left


def _check_followed(session: Session, run_id: str) -> None:
    """Only a coordinator starts what follows an ending, and a client may have ended the run without one."""
    with suppress(UnreadableRecord):  # A damaged run can still be removed.
        if (run := session.store.run(run_id)) is None or not _has_followers(run):
            return
        if not run.status.finished:  # Or it could be cancelled between this look and the deletion.
            raise _unfinished(run)
        if not stored_summary(run).announced:
            raise RunConflict(
                f"Run {run_id!r} is {run.status}, but no coordinator has started its follow-up run or "
                "webhook yet. Delete it once one has, or with force, which drops them."
            )


def _has_followers(run: RunRecord) -> bool:
    return bool(run.attributes.then or run.attributes.webhook)


def _unfinished(run: RunRecord) -> RunConflict:
    return RunConflict(f"Run {run.id!r} is {run.status}. Cancel it first, or delete it with force.")


def _has_coordinator(session: Session, graph: str) -> bool:
    return graph in (session.served or ()) or any(
        member.role == "coordinator" and graph in member.graphs for member in session.store.members()
    )


def _has_begun(session: Session, run: RunRecord) -> bool:
    text = session.store.records(run.id, ["head"]).get("head")
    return text is not None and read(Head, text, skip_unknown=True).begun


def _end(session: Session, run_id: str, by: str | None = None) -> Status:
    """Cancel a run in the store, unless it is over. Gives its final status."""
    while not (run := session.record(run_id)).status.finished:
        if session.store.cancel(run, _cancellation(run, by)):
            return Status.CANCELLED
    return run.status


def _cancellation(run: RunRecord, by: str | None) -> Cancellation:
    try:
        summary = read(Summary, run.summary) if run.summary else Summary()
    except UnreadableRecord as error:
        if error.newer:
            raise
        summary = Summary()
    summary.error = error_to_json(RunCancelled(f"Run {run.id!r} was cancelled."))
    # A coordinator sets the real retention. To expire before then would lose a turn's input, or a follow-up.
    retention = DEFAULT_RETENTION_SECONDS if run.thread is None and not _has_followers(run) else None
    entry, message = EventRecord("run_cancelled").text(), write(Request("cancelled", by=by))
    return Cancellation(write(summary), entry, message, retention)
