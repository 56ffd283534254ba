"""Makes, lists and steers schedules. These write to the store, and so need no live coordinator."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Self

from .. import limits
from ..engine import ticks
from ..engine.schedules import live_declarations, put, save
from ..errors import GraphError, LimitExceeded, ScheduleConflict, UnknownSchedule, UnreadableRecord
from ..graph.plan import Plan
from ..process.webhooks import check_allowed
from ..protocol.expressions import Inline
from ..protocol.format import read, write
from ..protocol.records import ScheduleRecord, Submission
from ..protocol.schedules import Definition, Schedule, ScheduleState, check_name, timing_of
from ..protocol.tenants import scoped
from ..values.codec import loads
from .directory import check_limit, checked_cursor
from .handle import Handle
from .runs import AsyncRun, Run
from .session import Session, checked_tenant, off_loop
from .submissions import SubmitOptions, checked_labels, name_of, prepare
from .submitting import check_followers, check_registered
from .views import ScheduleSummary

PAGE = 50


def define(schedule: Schedule, plans: Mapping[str, Plan]) -> Definition:
    """Equal schedules give equal definitions, in any process."""
    if not isinstance(schedule, Schedule):
        raise TypeError(f"Pass a Schedule, not a {type(schedule).__name__}.")
    graph, plan = name_of(schedule.graph)
    given: Any = {
        name: getattr(schedule, name) for name in SubmitOptions.__annotations__ if hasattr(schedule, name)
    }
    given["labels"] = {**checked_labels(schedule.labels), "schedule": schedule.name}

    def defined(uid: str) -> Definition:
        spec, run = prepare(graph, plans.get(graph, plan), schedule.input, uid, given)
        policies = timing_of(schedule), schedule.overlap, schedule.missed
        values = {value_id: value.text for value_id, value in run.values.items()}
        return Definition(
            schedule.name,
            graph,
            *policies,
            run.thread,
            run.attributes,
            spec,
            values,
            schedule.if_busy or "enqueue",
        )

    # The ids of the values come from `uid`, and a thread's turns must not use one id for two values.
    definition = defined(defined("").digest())
    if (size := len(write(definition))) > limits.MAX_SCHEDULE_BYTES:
        raise LimitExceeded(
            f"The schedule {schedule.name!r} takes {size:,} bytes, and the limit is "
            f"{limits.MAX_SCHEDULE_BYTES:,}. Let a node load large data."
        )
    return definition


def declarations(
    schedules: Iterable[Schedule], plans: Mapping[str, Plan], webhook_prefixes: Sequence[str]
) -> list[Definition]:
    """The definitions of the schedules in an app's code."""
    found: dict[str, Definition] = {}
    for definition in (define(schedule, plans) for schedule in schedules):
        if found.setdefault(definition.id, definition) != definition:
            raise GraphError(f"Two schedules are named {definition.name!r}. Rename one of them.")
        if definition.attributes.webhook is not None:
            check_allowed(definition.attributes.webhook, webhook_prefixes)
    return list(found.values())


def records(session: Session, tenant: str | None, after: str | None = None) -> Iterator[ScheduleRecord]:
    prefix = scoped(checked_tenant(tenant))
    after = max(prefix, checked_cursor(after)) or None
    while page := [
        each for each in session.store.schedules(after=after, limit=PAGE) if each.id.startswith(prefix)
    ]:
        yield from page
        after = page[-1].id


def summaries(
    session: Session, tenant: str | None, after: str | None, limit: int | None
) -> list[ScheduleSummary]:
    check_limit(limit)
    live = live_declarations(session.store)

    def found() -> Iterator[ScheduleSummary]:
        for record in records(session, tenant, after):
            with suppress(UnreadableRecord):  # One bad schedule must not hide the others.
                yield _summarize(read(ScheduleState, record.text, skip_unknown=True), live)

    return list(islice(found(), limit))


def store_schedule(session: Session, schedule: Schedule) -> None:
    definition = define(schedule, session.served or {})
    check_registered(session, definition.graph)
    check_followers(session, definition.attributes)

    def replaces(state: ScheduleState) -> bool:
        _refuse_if_declared(session, state)
        return True

    put(session.store, definition, False, replaces)


def _refuse_if_declared(session: Session, state: ScheduleState) -> None:
    if state.declared in live_declarations(session.store):
        raise ScheduleConflict(
            f"A live coordinator's code declares the schedule {state.definition.name!r}. "
            "Change or remove it there, or pause it."
        )


def _summarize(state: ScheduleState, live: set[str]) -> ScheduleSummary:
    definition, timing = state.definition, state.definition.timing
    undeclared = state.declared is not None and state.declared not in live
    return ScheduleSummary(
        name=definition.name,
        tenant=definition.attributes.tenant,
        graph=definition.graph,
        cron=timing.cron,
        zone=timing.zone,
        every=timing.every,
        overlap=definition.overlap,
        missed=definition.missed,
        declared=state.declared is not None,
        status="paused" if state.next is None else "undeclared" if undeclared else "active",
        next=None if undeclared else state.next,
        queued=len(state.queued),
        last_run=state.last_run,
        last_tick=state.last_tick,
        last_skipped=state.last_skipped,
    )


class _ScheduleHandle:
    """What `ScheduleHandle` and `AsyncScheduleHandle` have in common."""

    def __init__(self, session: Session, name: str, tenant: str | None) -> None:
        check_name(name)
        self._session, self._id = session, scoped(checked_tenant(tenant), name)
        self.name = name
        """The schedule's name."""
        self.tenant = tenant
        """The schedule's tenant, or None."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._id}>"

    def _record(self) -> ScheduleRecord:
        if (record := self._session.store.schedule(self._id)) is None:
            whose = "" if self.tenant is None else f" of the tenant {self.tenant!r}"
            raise UnknownSchedule(f"There is no schedule {self.name!r}{whose}.")
        return record

    def _summary(self) -> ScheduleSummary:
        state = read(ScheduleState, self._record().text, skip_unknown=True)
        return _summarize(state, live_declarations(self._session.store))

    def _definition(self) -> Schedule:
        stored = read(ScheduleState, self._record().text, skip_unknown=True).definition
        spec, own, timing = stored.spec, stored.attributes, stored.timing
        codec = self._session.codec(self._session.plan(stored.graph), self._id)
        input = spec.input.tree if isinstance(spec.input, Inline) else loads(stored.values[spec.uid])
        options = [spec.options, spec.node_options]
        options = loads(stored.values[spec.stored_options]) if spec.stored_options else options
        return Schedule(
            stored.name,
            stored.graph,
            cron=timing.cron,
            zone=timing.zone,
            every=timing.every,
            until=None if timing.until is None else datetime.fromtimestamp(timing.until, UTC),
            input=codec.decode(input, lenient=True),
            overlap=stored.overlap,
            missed=stored.missed,
            tenant=own.tenant,
            labels={key: text for key, text in own.labels.items() if key != "schedule"},
            priority=own.priority,
            thread=stored.thread,
            if_busy=None if stored.thread is None else stored.if_busy,
            options=codec.decode(options[0], lenient=True),
            node_options={path: codec.decode(each, lenient=True) for path, each in options[1].items()},
            max_steps=spec.max_steps,
            timeout=spec.timeout,
            then=own.then,
            webhook=own.webhook,
        )

    def _change(self, change: Callable[[ScheduleState, float], list[Submission] | None]) -> list[Submission]:
        store = self._session.store
        while True:
            record, now = self._record(), store.now()
            runs = change(state := read(ScheduleState, record.text), now) or []
            if save(store, record, state, now, runs):
                return runs

    def _pause(self) -> None:
        def pause(state: ScheduleState, now: float) -> None:
            state.next, state.queued = None, []

        self._change(pause)

    def _resume(self) -> None:
        def resume(state: ScheduleState, now: float) -> None:
            state.next = state.next or state.definition.timing.first(now)

        self._change(resume)

    def _trigger(self) -> Handle:
        self._session.check_open()
        asked, suffix = (
            self._session.store.now(),
            f"-{secrets.token_hex(3)}",
        )  # So a repeat gives the same id.
        [run] = self._change(lambda state, _: [ticks.submission_for(state.definition, asked, suffix)])
        return Handle(self._session, run.run_id).of(run.graph, run.thread)

    def _delete(self) -> None:
        with suppress(UnreadableRecord):
            _refuse_if_declared(self._session, read(ScheduleState, self._record().text, skip_unknown=True))
        self._session.store.delete_schedule(self._id)


class ScheduleHandle(_ScheduleHandle):
    """A handle on one schedule. Each method raises `UnknownSchedule` if there is no such schedule."""

    def summary(self) -> ScheduleSummary:
        """The schedule's definition, its status, and its next and last ticks."""
        return self._summary()

    def definition(self) -> Schedule:
        """The schedule as it is stored, with its input, options and webhook. Graphs are given by name."""
        return self._definition()

    def pause(self) -> Self:
        """Start no run until `resume()`, whatever is deployed meanwhile. Runs that have started go on."""
        self._pause()
        return self

    def resume(self) -> Self:
        """Go on from the next tick. The ticks of the pause do not count as missed."""
        self._resume()
        return self

    def trigger(self) -> Run[Any]:
        """Start one extra run now, even if the schedule is paused or its previous run is unfinished."""
        return Run(self._trigger())

    def delete(self) -> None:
        """Remove the schedule, and leave its runs. Raises `ScheduleConflict` while live code declares it."""
        self._delete()


class AsyncScheduleHandle(_ScheduleHandle):
    """A `ScheduleHandle` for an event loop."""

    async def summary(self) -> ScheduleSummary:
        """The schedule's definition, its status, and its next and last ticks."""
        return await off_loop(self._session, self._summary)

    async def definition(self) -> Schedule:
        """The schedule as it is stored. See `ScheduleHandle.definition`."""
        return await off_loop(self._session, self._definition)

    async def pause(self) -> Self:
        """Start no run until `resume()`. See `ScheduleHandle.pause`."""
        await off_loop(self._session, self._pause)
        return self

    async def resume(self) -> Self:
        """Go on from the next tick. See `ScheduleHandle.resume`."""
        await off_loop(self._session, self._resume)
        return self

    async def trigger(self) -> AsyncRun[Any]:
        """Start one extra run now. See `ScheduleHandle.trigger`."""
        return AsyncRun(await off_loop(self._session, self._trigger))

    async def delete(self) -> None:
        """Remove the schedule, and leave its runs. See `ScheduleHandle.delete`."""
        await off_loop(self._session, self._delete)
