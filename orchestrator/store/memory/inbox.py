"""Inbox messages, and the leases under which a run consumes them."""

from __future__ import annotations

from collections.abc import Sequence

from ...protocol.records import HOT_RECORDS, MAX_LEASE_MESSAGES, InboxMessage, Lease
from .rows import ONLY, InboxRow, MessageRow, RunEntity
from .state import StoreState

WOKEN = InboxRow(woken=True)


def wake(state: StoreState, run: RunEntity) -> None:
    inbox = run.inbox.get(ONLY)
    if inbox is None:
        state.put(run, "inbox", ONLY, WOKEN)
    elif not inbox.woken:
        state.put(run, "inbox", ONLY, inbox._replace(woken=True))


def add_message(state: StoreState, run: RunEntity, message: MessageRow, *, quiet: bool = False) -> None:
    state.put(run, "news", run.head.cleared + len(run.news), message)
    if not quiet:
        wake(state, run)


def take(state: StoreState, graphs: Sequence[str], most: int, holder: str) -> list[Lease]:
    """Lease runs of each graph in turn, the oldest first."""
    leases: list[Lease] = []
    taken: dict[str, int] = {}
    while len(leases) < most:
        firsts = {graph: next(iter(line.items())) for graph in graphs if (line := state.offered.get(graph))}
        if not firsts:
            break
        graph = min(firsts, key=lambda graph: (taken.get(graph, 0), firsts[graph][1]))
        taken[graph] = taken.get(graph, 0) + 1
        run = state.runs[firsts[graph][0]]
        if _is_suspect(run):
            return leases or [_lease(state, run, holder)]
        leases.append(_lease(state, run, holder))
    return leases


def _is_suspect(run: RunEntity) -> bool:
    """A run that is on offer still has a token only if its lease ran out."""
    return run.inbox[ONLY].token is not None or bool(run.head.notes)


def _lease(state: StoreState, run: RunEntity, holder: str) -> Lease:
    token, suspect = holder + state.token(), _is_suspect(run)
    state.put(run, "inbox", ONLY, InboxRow(False, state.now + state.lease_seconds, token, state.owner))

    first, consumed = run.head.cleared, min(len(run.news), MAX_LEASE_MESSAGES)
    messages = []
    for key in range(first, first + consumed):
        message = run.news[key]
        if message.task is None:
            messages.append(InboxMessage(message.kind, message.text))
        elif (task := run.tasks.get(message.task)) and task.started_version == message.started_version:
            messages.append(InboxMessage(message.kind, message.text, task.spec, message.token))
    records = {name: run.records[name] for name in HOT_RECORDS if name in run.records}
    thread = None if run.thread is None else state.threads.get((run.space, run.thread))
    return Lease(
        run.record(),
        token,
        state.now,
        messages,
        consumed,
        records,
        len(run.running),
        thread.record() if thread else None,
        suspect=suspect,
        notes=[text for _, text in run.head.notes],
    )


def holds(run: RunEntity, lease: Lease) -> bool:
    inbox = run.inbox.get(ONLY)
    return inbox is not None and inbox.token == lease.token


def extend(state: StoreState, run: RunEntity, lease: Lease) -> None:
    if holds(run, lease):
        until = state.now + state.lease_seconds
        state.put(run, "inbox", ONLY, run.inbox[ONLY]._replace(until=until, owner=state.owner))


def release(state: StoreState, run: RunEntity, lease: Lease, delay: float) -> None:
    if holds(run, lease):
        until = state.now + delay if delay > 0 else None
        state.put(run, "inbox", ONLY, InboxRow(run.inbox[ONLY].woken, until))


def release_all(state: StoreState, holder: str) -> None:
    for run in list(state.runs.values()):
        if (row := run.inbox.get(ONLY)) and row.until is not None and (row.token or "").startswith(holder):
            state.put(run, "inbox", ONLY, InboxRow(row.woken, None))


def note(state: StoreState, run: RunEntity, lease: Lease, text: str | None) -> None:
    if holds(run, lease) or lease.token in run.lease_tokens:
        others = tuple(note for note in run.head.notes if note[0] != lease.token)
        notes = others if text is None else (*others, (lease.token, text))
        state.put(run, "heads", ONLY, run.head._replace(notes=notes))


def end_lease(state: StoreState, run: RunEntity, again: bool) -> None:
    """End whichever lease the run is under. After a commit, no earlier lease can commit."""
    inbox = run.inbox.get(ONLY)
    again = again or bool(run.news) or (inbox is not None and inbox.woken)
    state.put(run, "inbox", ONLY, WOKEN if again else None)
