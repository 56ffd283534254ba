"""Keeps schedules in a store, and starts their runs.

Every change is one compare-and-set that also creates the runs. So of any number of processes that see a tick,
one starts its run, and a crash either starts the run and moves past the tick or does neither.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..errors import ScheduleConflict, StoreUnavailable, UnreadableRecord
from ..logs import log
from ..protocol.format import read, write
from ..protocol.messages import Request
from ..protocol.records import ScheduleRecord, Submission, Sweep
from ..protocol.schedules import Definition, ScheduleState
from ..store.roles import Store
from . import ticks

BATCH = 50
"""How many due schedules one sweep handles."""


def save(
    store: Store,
    old: ScheduleRecord | None,
    state: ScheduleState,
    now: float,
    runs: Sequence[Submission] = (),
) -> bool:
    """False if the schedule has changed since `old` was read."""
    if runs:
        state.last_run, state.last_tick = runs[-1].run_id, runs[-1].attributes.tick
    record = ScheduleRecord(
        state.definition.id, secrets.token_hex(8), write(state), ticks.due_time(state, now)
    )
    return store.put_schedule(record, old.version if old else None, runs)


def put(
    store: Store, definition: Definition, declared: bool, replaces: Callable[[ScheduleState], bool]
) -> None:
    """Store a definition, unless `replaces` says to leave the one that is there. Its ticks so far stand."""
    while True:
        old, now = store.schedule(definition.id), store.now()
        state = read(ScheduleState, old.text) if old else ScheduleState()
        if old and not replaces(state):
            return
        if not old or (state.next is not None and state.definition.timing != definition.timing):
            state.next = definition.timing.first(now)
        state.definition, state.declared = definition, definition.digest() if declared else None
        if save(store, old, state, now):
            return


def live_declarations(store: Store) -> set[str]:
    return {declared for member in store.members() for declared in member.schedules}


class Ticker:
    """One process's part in schedules. It may tick any of them, but only while someone stands behind it."""

    def __init__(self, store: Store, declared: Sequence[Definition] = ()) -> None:
        self._store, self._declared = store, {each.digest(): each for each in declared}
        self._reported: set[str] = set()
        self._declare_at = 0.0
        self.digests = tuple(self._declared)
        """For this process's `Member`."""

    def serve(self, sweep: Sweep) -> None:
        """Call after each sweep."""
        if self._declared and time.monotonic() >= self._declare_at:
            self.declare()
        if sweep.schedules_due:
            self.tick()

    def declare(self, *, starting: bool = False) -> None:
        """Store what this process's code declares.

        In a deploy the newest process has its way. A later call only takes the place of a declaration that no
        live process makes any more, as after a rollback, or of one that was lost or erased.
        """
        if not self._declared:
            return
        self._declare_at = time.monotonic() + self._store.lease_seconds
        live, graphs = live_declarations(self._store), self._store.graphs()
        for own, definition in self._declared.items():

            def replaces(state: ScheduleState, own: str = own, graph: str = definition.graph) -> bool:
                in_use = state.declared is None or state.declared in live
                if in_use and state.definition.graph != graph:
                    raise ScheduleConflict(f"a schedule of the graph {state.definition.graph!r} has its name")
                return state.declared != own and (starting or state.declared not in live)

            try:
                for graph in filter(None, (definition.graph, definition.attributes.then)):
                    if graph not in graphs:
                        raise ScheduleConflict(f"no coordinator has registered the graph {graph!r}")
                put(self._store, definition, True, replaces)
            except (ScheduleConflict, UnreadableRecord) as error:
                if own not in self._reported:
                    log.error("schedule cannot be declared", schedule=definition.id, reason=str(error))
                self._reported.add(own)

    def tick(self) -> None:
        """Deal with a batch of the schedules that are due."""
        store, live = self._store, None
        for record in store.due_schedules(BATCH):
            now = store.now()
            try:
                state = read(ScheduleState, record.text)
                if state.declared and state.declared not in self._declared:
                    live = live_declarations(store) if live is None else live
                    if state.declared not in live:
                        self._put_off(record, now)
                        continue
                self._tick(record, state, now)
            except StoreUnavailable:
                raise
            except Exception as error:  # Or it would stay first in line, and hold up every other schedule.
                if record.id not in self._reported:
                    log.error("schedule cannot tick", schedule=record.id, error=str(error))
                self._reported.add(record.id)
                self._put_off(record, now)

    def _put_off(self, record: ScheduleRecord, now: float) -> None:
        """Its ticks wait, as they would in an outage."""
        later = record._replace(version=secrets.token_hex(8), due=now + self._store.lease_seconds)
        self._store.put_schedule(later, record.version)

    def _tick(self, record: ScheduleRecord, state: ScheduleState, now: float) -> None:
        definition, skipped, last = state.definition, state.last_skipped, None
        if state.last_run and definition.overlap != "allow":
            with suppress(UnreadableRecord):  # A damaged run never ends, and must not stop its schedule.
                last = self._store.run(state.last_run)
        busy = last is not None and not last.status.finished
        starting = ticks.take_due(state, now, busy)
        if last and busy and starting:  # Before the write, since nobody would repeat it after a crash.
            request_id = f"overlap-{starting[0]}"
            self._store.post(last.id, request_id, write(Request("cancel", request_id)))
        runs = [ticks.submission_for(definition, tick) for tick in starting]
        if save(self._store, record, state, now, runs) and state.last_skipped != skipped:
            log.warning("schedule skipped ticks", schedule=record.id, previous_run_unfinished=busy)
