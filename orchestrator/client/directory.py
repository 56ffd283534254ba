"""Finds runs, open questions and threads, and works on a thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from hashlib import sha256
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from ..errors import InvalidInput, UnknownRun, UnreadableRecord
from ..execution.memory import check_key
from ..execution.records import Records, reading
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import Plan
from ..protocol.attributes import Attributes, tag
from ..protocol.records import Status
from ..protocol.summaries import RunSummary, summarize
from ..protocol.tenants import scoped
from ..store.cache import StoredValues
from ..streams.routines import Routine
from .cancelling import delete_tagged
from .handle import open_interrupts
from .session import Session, checked_id, checked_tenant
from .submissions import checked_labels, checked_thread, name_of
from .submitting import submit, thread_busy
from .views import Interrupt

PAGE = 500


class RunFilters(NamedTuple):
    """The arguments by which `client.runs` narrows its list."""

    status: Status | str | None = None
    graph: Any = None
    thread: str | None = None
    tenant: str | None = None
    labels: Mapping[str, str] | None = None
    parent: str | None = None
    since: float | datetime | None = None
    until: float | datetime | None = None


def runs(
    session: Session, filters: RunFilters, before: str | None, limit: int | None, tags: Sequence[str] = ()
) -> list[RunSummary]:
    status, thread, parent = filters.status, filters.thread, filters.parent
    graph = None if filters.graph is None else name_of(filters.graph)[0]
    if thread is not None and graph is None:
        raise InvalidInput("A thread belongs to a graph. Pass graph= with thread=.")
    if status is not None and status not in tuple(Status):
        raise InvalidInput(f"There is no status {status!r}. Use {', '.join(Status)}.")
    check_limit(limit)
    tenant = checked_tenant(filters.tenant)
    parent = None if parent is None else checked_id(parent, tenant)
    page = partial(
        session.store.runs,
        status=None if status is None else Status(status),
        graph=graph if thread is None else scoped(tenant, graph or ""),
        thread=thread,
        tags=[*tags, *Attributes(tenant, checked_labels(filters.labels), parent=parent).tags()],
        since=_time(filters.since, "since"),
        until=_time(filters.until, "until"),
    )
    found: list[RunSummary] = []
    last = None if before is None else session.record(checked_id(before, tenant))
    while (size := PAGE if limit is None else min(limit - len(found), PAGE)) > 0:
        found += map(summarize, records := page(before=last, limit=size))
        if len(records) < size:
            break
        last = records[-1]
    return found


def _time(moment: object, name: str) -> float | None:
    if isinstance(moment, datetime) and moment.utcoffset() is not None:
        return moment.timestamp()
    if moment is None or (isinstance(moment, int | float) and math.isfinite(moment)):
        return moment
    raise InvalidInput(
        f"{name}= takes a datetime with a time zone, or seconds since the epoch, not {moment!r:.80}."
    )


def interrupts(
    session: Session, graph: Any, tenant: str | None, after: str | None, limit: int | None
) -> list[Interrupt]:
    check_limit(limit)
    name, plan = (None, None) if graph is None else name_of(graph)

    prefix = scoped(checked_tenant(tenant))
    last_run, _, last_id = checked_cursor(after).partition("/")
    rest_of = [last_run] if last_run and last_run.startswith(prefix) else []

    def found() -> Iterator[Interrupt]:
        for run_id in chain(rest_of, _paged(session.store.interrupted_runs, prefix, last_run)):
            with suppress(UnknownRun, UnreadableRecord):  # One bad run must not hide the others' questions.
                run = session.record(run_id)
                if name in (None, run.graph) and not run.status.finished:
                    opened = open_interrupts(session, run, session.plan(run.graph, plan))
                    ids = [each.id for each in opened]
                    yield from opened[ids.index(last_id) + 1 if last_id in ids else 0 :]

    return list(islice(found(), limit))


def threads(
    session: Session, graph: Any, tenant: str | None, after: str | None, limit: int | None
) -> list[str]:
    check_limit(limit)
    space = scoped(checked_tenant(tenant), name_of(graph)[0])
    checked_cursor(after)
    return list(islice(_paged(partial(session.store.threads, space), after=after), limit))


def check_limit(limit: int | None) -> None:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidInput(f"limit must be a whole number, 0 or more, or None for all, not {limit!r:.80}.")


def check_after(after: int | None, what: str) -> None:
    if after is not None and (type(after) is not int or after < 0):
        raise InvalidInput(f"after= takes {what}, not {after!r:.80}.")


def checked_cursor(after: str | None) -> str:
    if not isinstance(after, str | None):
        raise InvalidInput(f"after= takes a text, not {after!r:.80}.")
    return after or ""


def _paged(page: Callable[..., list[str]], prefix: str = "", after: str | None = None) -> Iterator[str]:
    after = max(prefix, after or "") or after
    while ids := [each for each in page(after=after, limit=PAGE) if each.startswith(prefix)]:
        yield from ids
        after = ids[-1]


class ThreadHandle:
    def __init__(self, session: Session, graph: Any, thread: str, tenant: str | None) -> None:
        self.session, self.id, self.tenant = session, checked_thread(thread), checked_tenant(tenant)
        self.graph, plan = name_of(graph)
        self._plan: Plan | None = session.plan(self.graph, plan)
        self._space = scoped(tenant, self.graph)
        self._forks = tag("thread", self._space, self.id)
        self._owned = "orchestrator/owned/" + sha256(ascii((self.graph, self.id)).encode()).hexdigest()
        """The key in memory that lists the keys which the thread owns."""

    def state(self) -> Any:
        store = self.session.store
        thread = store.thread(self._space, self.id)
        while thread and (version := thread.state):
            try:
                return self._decoded(version)
            except UnreadableRecord:
                # A prune may have replaced the version since it was named.
                if (thread := store.thread(self._space, self.id)) and thread.state == version:
                    raise
        return None

    def _decoded(self, version: str) -> Any:
        store = self.session.store
        codec = self.session.codec(self._plan, self._space)
        values = StoredValues(
            lambda ids, _: store.thread_values(self._space, self.id, ids), blobs=codec.blobs
        )
        return codec.decode(values.tree(version)[ROOT_LAYER], lenient=True)

    def records(self) -> Records:
        session = self.session
        read = reading(partial(session.store.thread_values, self._space, self.id))
        return Records(True, read, partial(session.codec, self._plan, self._space), session.spawn)

    def update(self, changes: Any, replace: bool, by: str | None) -> Routine[Any]:
        update: Literal["replace", "merge"] = "replace" if replace else "merge"
        turn = submit(
            self.session, self.graph, self._plan, changes, update, thread=self.id, tenant=self.tenant, by=by
        )
        return (yield from turn.result(None))

    def runs(self, limit: int | None) -> list[RunSummary]:
        return runs(self.session, RunFilters(None, self.graph, self.id, self.tenant), None, limit)

    def forks(self, limit: int | None, before: str | None) -> list[RunSummary]:
        return runs(self.session, RunFilters(tenant=self.tenant), before, limit, [self._forks])

    def delete(self, forks: bool) -> None:
        while not self.session.store.delete_thread(self._space, self.id):
            thread = self.session.store.thread(self._space, self.id)
            if thread and thread.turn:
                raise thread_busy(self.session, self.graph, self._plan, self.id, thread.turn)
        memory = self.session.memory(self.tenant)
        for key in [*(owned := memory.get(self._owned, [])), *([self._owned] if owned else [])]:
            memory.delete(key)
        if forks:
            delete_tagged(self.session, self._forks)

    def own(self, keys: Collection[str]) -> None:
        if isinstance(keys, str):
            raise InvalidInput("own() takes a list of keys, not one key.")
        for key in keys:
            check_key(key)
        memory = self.session.memory(self.tenant)
        memory.put(self._owned, list(keys)) if keys else memory.delete(self._owned)
