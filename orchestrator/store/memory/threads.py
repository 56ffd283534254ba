"""Threads: which run holds each, and the values that outlive a run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...protocol.records import THREAD_VALUE, Status, Submission, Value
from ...protocol.tenants import space_of
from .inbox import add_message
from .rows import ONLY, MessageRow, RunEntity, ThreadEntity, ThreadRow
from .state import StoreState


def thread_of(state: StoreState, run: RunEntity) -> ThreadEntity | None:
    return None if run.thread is None else state.threads.get((run.space, run.thread))


def refused_by(state: StoreState, submission: Submission) -> str | None:
    """The run that keeps a submission off its thread."""
    space = space_of(submission.run_id, submission.graph)
    thread = None if submission.thread is None else state.thread(space, submission.thread)
    holder = state.run(thread.head.turn) if thread and thread.head.turn is not None else None
    if holder is None or submission.delayed:
        return None
    paused = holder.head.status is Status.PAUSED
    return holder.id if submission.if_busy == "reject" or (submission.if_busy is None and paused) else None


def create(state: StoreState, run: RunEntity, thread_id: str) -> None:
    thread = thread_of(state, run) or ThreadEntity(run.space, thread_id)
    _admit(state, thread, thread.turns.get(ONLY) or ThreadRow(state.now))


def has_place(state: StoreState, run: RunEntity) -> bool:
    thread = thread_of(state, run)
    return thread is not None and run.id in (thread.head.turn, *thread.head.queued)


def join(state: StoreState, run: RunEntity, if_busy: str | None) -> None:
    """Take a place on the run's thread, if it has one."""
    if (thread := thread_of(state, run)) is None:
        return
    head = thread.head
    ahead, undismissed = (head.turn, *head.queued), head.undismissed and head.undismissed + 1
    if if_busy == "dismiss":
        ahead, undismissed = ahead[-(head.undismissed or 0) :], 1
    for earlier in ahead if if_busy in ("cancel", "dismiss") else ():
        if earlier is not None and earlier in state.runs:
            add_message(
                state, state.runs[earlier], MessageRow("superseded" if if_busy == "cancel" else "dismissed")
            )
    _admit(state, thread, head._replace(queued=(*head.queued, run.id), undismissed=undismissed))


def leave(state: StoreState, run: RunEntity, *, for_good: bool = False) -> None:
    """Let go of the thread, or of a place in its queue."""
    if thread := thread_of(state, run):
        head = thread.head
        left = head._replace(
            turn=None if head.turn == run.id else head.turn,
            last_turn=None if for_good and head.last_turn == run.id else head.last_turn,
            queued=tuple(other for other in head.queued if other != run.id),
        )
        if run.id in (head.turn, *head.queued):
            _admit(state, thread, left)
        elif left != head:
            state.put(thread, "turns", ONLY, left)


def _admit(state: StoreState, thread: ThreadEntity, head: ThreadRow) -> None:
    # A run is missing only if its file was damaged or removed.
    while head.turn not in state.runs and head.queued:
        turn = head.queued[0]
        head = head._replace(turn=turn, last_turn=turn, queued=head.queued[1:])
        if turn in state.runs:
            add_message(state, state.runs[turn], MessageRow("admitted"))
    if head.turn not in state.runs:
        head = head._replace(turn=None)
    state.put(thread, "turns", ONLY, head._replace(updated=state.now))


def take_back(state: StoreState, run: RunEntity) -> bool:
    thread = thread_of(state, run)
    if thread is None or thread.head.turn == run.id:
        return True
    if thread.head.turn is not None or thread.head.last_turn != run.id:
        return False
    state.put(thread, "turns", ONLY, thread.head._replace(turn=run.id, updated=state.now))
    return True


def set_state(state: StoreState, run: RunEntity, value_id: str) -> None:
    if (thread := thread_of(state, run)) and thread.head.turn == run.id:
        state.put(thread, "turns", ONLY, thread.head._replace(state=value_id, updated=state.now))


def write_values(state: StoreState, run: RunEntity, values: Mapping[str, Value]) -> None:
    thread = thread_of(state, run)
    for value_id, value in values.items():
        state.put(thread if thread and value_id.startswith(THREAD_VALUE) else run, "values", value_id, value)


def delete_values(state: StoreState, thread: ThreadEntity | None, ids: Sequence[str], successor: str) -> int:
    if thread is None or successor not in thread.values:
        return 0
    before = len(thread.values)
    for value_id in ids:
        state.put(thread, "values", value_id, None)
    return before - len(thread.values)


def read_values(
    run: RunEntity | None, thread: ThreadEntity | None, ids: Sequence[str], known: Collection[str] = ()
) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for wanted in ids:
        value_id: str | None = wanted
        while value_id is not None and value_id not in found:
            entity = thread if thread and value_id.startswith(THREAD_VALUE) else run
            value = entity.values.get(value_id) if entity else None
            if value is None:
                break
            found[value_id] = value
            value_id = None if value.base in known else value.base
    return found
