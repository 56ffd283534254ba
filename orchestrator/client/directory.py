"""Finds runs, open questions and threads, and works on a thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from ..errors import InvalidInput, UnknownRun, UnreadableRecord
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import Plan
from ..protocol.records import RunRecord, Status
from ..store.cache import StoredValues
from ..streams.routines import Routine
from .handle import open_interrupts, summarize
from .session import Session, checked_id, codec_of
from .submitting import checked_thread, name_of, submit, thread_busy
from .views import Interrupt, RunSummary

PAGE = 500


def runs(
    session: Session,
    status: str | None,
    graph: Any,
    thread: str | None,
    before: str | None,
    limit: int | None,
) -> list[RunSummary]:
    if thread is not None and graph is None:
        raise InvalidInput("A thread belongs to a graph. Pass graph= with thread=.")
    if status is not None and status not in tuple(Status):
        raise InvalidInput(f"There is no status {status!r}. Use {', '.join(Status)}.")
    _check_limit(limit)
    page = partial(
        session.store.runs,
        status=None if status is None else Status(status),
        graph=None if graph is None else name_of(graph)[0],
        thread=thread,
        limit=PAGE if limit is None else min(limit, PAGE),
    )

    def records() -> Iterator[RunRecord]:
        last = None if before is None else session.record(checked_id(before))
        while found := page(before=last):
            yield from found
            last = found[-1]

    return [summarize(run) for run in islice(records(), limit)]


def interrupts(session: Session, graph: Any, limit: int | None) -> list[Interrupt]:
    _check_limit(limit)
    name, plan = (None, None) if graph is None else name_of(graph)

    def found() -> Iterator[Interrupt]:
        for run_id in _paged(session.store.interrupted_runs):
            with suppress(UnknownRun, UnreadableRecord):  # One bad run must not hide the others' questions.
                run = session.record(run_id)
                if name in (None, run.graph):
                    yield from open_interrupts(session, run_id, session.plan(run.graph, plan))

    return list(islice(found(), limit))


def threads(session: Session, graph: Any, limit: int | None) -> list[str]:
    _check_limit(limit)
    return list(islice(_paged(partial(session.store.threads, name_of(graph)[0])), limit))


def _check_limit(limit: int | None) -> None:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidInput(f"limit must be a whole number, 0 or more, or None for all, not {limit!r:.80}.")


def _paged(page: Callable[..., list[str]]) -> Iterator[str]:
    after = None
    while ids := page(after=after, limit=PAGE):
        yield from ids
        after = ids[-1]


class ThreadHandle:
    def __init__(self, session: Session, graph: Any, thread: str) -> None:
        self.session, self.id = session, checked_thread(thread)
        self.graph, plan = name_of(graph)
        self._plan: Plan | None = session.plan(self.graph, plan)

    def state(self) -> Any:
        store = self.session.store
        thread = store.thread(self.graph, self.id)
        if thread is None or thread.state is None:
            return None
        values = StoredValues(lambda ids, _: store.thread_values(self.graph, self.id, ids))
        return codec_of(self._plan).decode(values.tree(thread.state)[ROOT_LAYER], lenient=True)

    def update(self, changes: Any, replace: bool) -> Routine[Any]:
        turn = submit(
            self.session, self.graph, self._plan, changes, "replace" if replace else "merge", thread=self.id
        )
        return (yield from turn.result(None))

    def runs(self, limit: int | None) -> list[RunSummary]:
        return runs(self.session, None, self.graph, self.id, None, limit)

    def delete(self) -> None:
        while not self.session.store.delete_thread(self.graph, self.id):
            thread = self.session.store.thread(self.graph, self.id)
            if thread and thread.turn:
                raise thread_busy(self.session, self.graph, self._plan, self.id, thread.turn)
