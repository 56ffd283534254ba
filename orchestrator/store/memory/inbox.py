"""News, and the leases under which a run consumes it."""

from __future__ import annotations

from collections.abc import Sequence

from ...protocol.records import HOT_RECORDS, MAX_LEASE_MESSAGES, InboxMessage, Lease
from .rows import ONLY, Inbox, Note, Run
from .state import State

WOKEN = Inbox(woken=True)


def wake(state: State, run: Run) -> None:
    inbox = run.inbox.get(ONLY)
    if inbox is None:
        state.put(run, "inbox", ONLY, WOKEN)
    elif not inbox.woken:
        state.put(run, "inbox", ONLY, inbox._replace(woken=True))


def tell(state: State, run: Run, note: Note, *, quiet: bool = False) -> None:
    state.put(run, "news", run.head.cleared + len(run.news), note)
    if not quiet:
        wake(state, run)


def take(state: State, graphs: Sequence[str]) -> Lease | None:
    """Lease the run that has been on offer for longest."""
    firsts = [next(iter(line.items())) for graph in graphs if (line := state.offered.get(graph))]
    if not firsts:
        return None
    run = state.runs[min(firsts, key=lambda first: first[1])[0]]
    token = state.token()
    state.put(run, "inbox", ONLY, Inbox(False, state.now + state.lease_seconds, token, state.owner))

    first, consumed = run.head.cleared, min(len(run.news), MAX_LEASE_MESSAGES)
    news = []
    for key in range(first, first + consumed):
        note = run.news[key]
        if note.task is None:
            news.append(InboxMessage(note.kind, note.text))
        elif (task := run.tasks.get(note.task)) and task.born == note.born:
            news.append(InboxMessage(note.kind, note.text, task.spec, note.token))
    records = {name: run.records[name] for name in HOT_RECORDS if name in run.records}
    thread = None if run.thread is None else state.threads.get((run.graph, run.thread))
    return Lease(
        run.record(),
        token,
        state.now,
        news,
        consumed,
        records,
        len(run.running),
        thread.record() if thread else None,
    )


def holds(run: Run, lease: Lease) -> bool:
    inbox = run.inbox.get(ONLY)
    return inbox is not None and inbox.token == lease.token


def extend(state: State, run: Run, lease: Lease) -> None:
    if holds(run, lease):
        state.put(run, "inbox", ONLY, run.inbox[ONLY]._replace(until=state.now + state.lease_seconds))


def release(state: State, run: Run, lease: Lease, delay: float) -> None:
    if holds(run, lease):
        state.put(run, "inbox", ONLY, Inbox(True, state.now + delay) if delay > 0 else WOKEN)


def settle(state: State, run: Run, again: bool) -> None:
    """End whichever lease the run is under. After a commit, no earlier lease can commit."""
    inbox = run.inbox.get(ONLY)
    again = again or bool(run.news) or (inbox is not None and inbox.woken)
    state.put(run, "inbox", ONLY, WOKEN if again else None)
