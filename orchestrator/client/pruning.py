"""Frees the old versions of a thread's state.

Only values that were listed before a turn stored the state whole are deleted. Every later turn builds on that
whole version, and every earlier one has ended by then, so no lock is needed and any step may be the last.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from ..errors import InvalidInput
from ..protocol.ids import record_id
from ..protocol.records import THREAD_VALUE, RunRecord
from ..protocol.summaries import stored_summary
from ..protocol.tenants import scoped
from ..store.roles import Store
from ..streams.routines import Routine
from .directory import PAGE, ThreadHandle
from .submitting import submit

LABELS = {"orchestrator": "prune"}
"""Those of the turn that a prune submits. Such a turn is not one of the `keep` latest."""

_VERSION = re.compile(rf'"({THREAD_VALUE}[^"\\]+)"')


def prune(thread: ThreadHandle, keep: int) -> Routine[int]:
    if type(keep) is not int or keep < 0:
        raise InvalidInput(f"keep must be a whole number of turns, 0 or more, not {keep!r:.80}.")
    store, space = thread.session.store, scoped(thread.tenant, thread.graph)
    before = list(_turns(store, space, thread.id))
    latest = {run.id for run in islice((run for run in before if run.attributes.labels != LABELS), keep)}
    old = {
        (run.id, run.created, run.version) for run in before if run.status.finished and run.id not in latest
    }
    listed, record = store.thread_bases(space, thread.id), store.thread(space, thread.id)
    if not listed or record is None or record.state is None:
        return 0

    turn = submit(
        thread.session,
        thread.graph,
        None,
        None,
        "compact",
        thread=thread.id,
        tenant=thread.tenant,
        labels=LABELS,
    )
    yield from turn.result(None)
    if (whole := stored_summary(turn.record()).state) is None:  # The thread was deleted meanwhile.
        return 0

    needed = [
        version
        for run in _turns(store, space, thread.id)
        if (run.id, run.created, run.version) not in old
        for version in _versions(store, run)
    ]
    bases, unneeded = store.thread_bases(space, thread.id), set(listed)
    unneeded -= {name for name in listed if name.startswith(record_id("", of_thread=True))}
    while needed:
        unneeded.discard(version := needed.pop())
        if base := bases.pop(version, None):
            needed.append(base)
    order = [version for version in _patches_first(listed) if version in unneeded]
    return store.delete_thread_values(space, thread.id, order, whole)


def _turns(store: Store, space: str, thread: str) -> Iterator[RunRecord]:
    last = None
    while page := store.runs(graph=space, thread=thread, before=last, limit=PAGE):
        yield from page
        last = page[-1]


def _versions(store: Store, run: RunRecord) -> list[str]:
    """The versions that a turn names. A user's text that looks like an id can only keep too much."""
    texts = [run.summary or "", *store.history(run.id), *store.records(run.id).values()]
    return [version for text in texts for version in _VERSION.findall(text)]


def _patches_first(bases: Mapping[str, str | None]) -> list[str]:
    """The ids, each before its base, so that a prune that is cut short leaves no broken chain."""
    bases_first: dict[str, None] = {}
    for version in bases:
        chain: dict[str, None] = {}
        name: str | None = version
        while name is not None and name in bases and name not in bases_first and name not in chain:
            chain[name], name = None, bases[name]
        bases_first.update(dict.fromkeys(reversed(chain)))
    return list(reversed(bases_first))
