"""Stands in for a coordinator and its workers inside one process, with the same planner and task runner."""

from __future__ import annotations

import contextvars
import os
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..errors import OrchestratorError, StoreUnavailable
from ..execution.runner import TaskRunner
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..logs import log
from ..protocol.records import DEFAULT_RETENTION_SECONDS, Dispatch, Member
from ..protocol.schedules import Definition
from ..store.blobs.location import Locator
from ..store.cache import ValueCache
from ..store.memory import MemoryStore
from ..streams import background, django_orm
from ..streams.isolation import copy_context
from ..streams.routines import Routine, run_detached, within
from ..values.codec import Codec
from .clock import Clock
from .run_contexts import RunContexts
from .schedules import Ticker
from .stepper import RunStepper
from .task_queue import TaskQueue

SLOTS = 256
TICK_SECONDS = 0.1
"""How often the driver sweeps a store that other processes may also write to."""

STAND_BY_SECONDS = 0.0001
"""How long a further routine waits to see whether the others keep taking tasks."""

MAX_CAUSES = 16
"""How many runs keep their node's original exception, which the client chains to the error it raises."""


class Driver:
    """Runs transitions and tasks in detached routines, which hold no thread while an async node waits.

    A routine that finishes a task goes on to the next transition and the next task, and ends when there is
    none. A further routine starts only if there is work and no routine is about to look for it. A store is
    `private` if only this driver uses it, and then it is swept only when a timer is due.
    """

    def __init__(
        self,
        store: MemoryStore,
        plans: Mapping[str, Plan],
        runtime: Runtime,
        *,
        slots: int = SLOTS,
        private: bool = False,
        callback_seconds: float | None = None,
        retention_seconds: float = DEFAULT_RETENTION_SECONDS,
        context: contextvars.Context | None = None,
        schedules: Sequence[Definition] = (),
        locator: Locator | None = None,
    ) -> None:
        self.plans = {name: _keeping_objects(plan, store) for name, plan in plans.items()}
        self.causes: dict[str, BaseException] = {}
        self._store, self._graphs, self._free_slots, self._private = store, list(plans), slots, private
        self._id = f"local-{os.getpid()}-{secrets.token_hex(2)}"
        cache = ValueCache()
        self._stepper = RunStepper(
            store,
            self.plans,
            callback_seconds=callback_seconds,
            retention_seconds=retention_seconds,
            runtime=runtime,
            cache=cache,
            locator=locator,
        )
        self._runner = TaskRunner(
            store, self.plans, worker=self._id, runtime=runtime, cache=cache, locator=locator
        )
        self.contexts = RunContexts(store, copy_context(context))
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._tasks = TaskQueue()
        self._woken = self._closed = False
        self._idle_routines = self._advancing = self._taken = self._wakes = 0
        self._next_sweep: background.ScheduledCall | None = None
        self._slots, self._ticker, self._listed_at = slots, Ticker(store, schedules), 0.0
        self._member = Member(self._id, "coordinator", self._graphs, schedules=self._ticker.digests)
        store.register(self._member)
        self._ticker.declare(starting=True)
        self._unsubscribers = [store.watch_inbox(self._wake), store.watch_due(partial(self._sweep_in, 0))]
        if isinstance(store.clock, Clock):
            self._unsubscribers.append(store.clock._watch(self._settle))
        if not private:
            self._wake()
            self._sweep_in(0)

    def close(self) -> None:
        """Stop. Unfinished runs stay in the store, for whoever opens it next."""
        with self._lock:
            self._closed = True
            self._changed.wait_for(lambda: not self._advancing)
            if self._next_sweep:
                self._next_sweep.cancel()
            tasks, self._tasks = self._tasks, TaskQueue()
        for unsubscribe in self._unsubscribers:
            unsubscribe()
        for task in tasks:
            self._runner.hand_back(task)
        self._runner.close()
        self._store.retire(self._id)

    def _wake(self) -> None:
        with self._lock:
            self._woken = True
            self._wakes += 1
            self._start_routine_if_needed()

    def _start_routine_if_needed(self) -> None:
        if (
            not self._idle_routines
            and not self._closed
            and (self._woken or (self._tasks and self._free_slots))
        ):
            self._idle_routines += 1
            run_detached(self._work(self._taken))

    def _work(self, taken: int) -> Routine[None]:
        # While others keep taking tasks, none of them is blocked. A further thread would only fight them for
        # the interpreter's lock and the store's.
        while self._tasks and taken != self._taken:
            taken = self._taken
            time.sleep(STAND_BY_SECONDS)
        while True:
            with self._lock:
                self._idle_routines -= 1
                task = None
                if self._woken and not self._closed:
                    self._woken = False
                    self._advancing += 1
                elif self._tasks and self._free_slots and not self._closed:
                    task = self._tasks.pop()
                    self._free_slots -= 1
                    self._taken += 1
                else:
                    self._changed.notify_all()
                    break
                self._start_routine_if_needed()
            if task:
                yield from self._run(task)
            else:
                self._advance()
        if self._private:
            self._runner.release_if_idle()

    def _advance(self) -> None:
        background.about_to_block()  # A condition, a merge or a hook may be slow.
        sent: list[Dispatch] = []
        try:
            if lease := self._store.lease(self._graphs, 0):
                if not self._private:  # Other runs must not wait for this transition, which may be slow.
                    self._wake()
                sent = self.contexts.of(lease.run.id).copy().run(self._stepper.advance, lease)
        except StoreUnavailable as error:
            log.warning("run is waiting for the store", error=str(error))
        except Exception:  # If this routine died while counted as idle, no other would start.
            log.exception("run could not be advanced")
        finally:
            with self._lock:
                self._idle_routines += 1
                self._advancing -= 1
                self._tasks.extend(sent)
                if self._closed:
                    self._changed.notify_all()

    def _run(self, task: Dispatch) -> Routine[None]:
        slot_freed = False

        def finishing(failure: OrchestratorError | None = None) -> None:
            nonlocal slot_freed
            with self._lock:
                if failure:
                    self.causes[task.run_id] = failure
                    if len(self.causes) > MAX_CAUSES:
                        del self.causes[next(iter(self.causes))]
                if not slot_freed:
                    slot_freed = True
                    self._idle_routines += 1
                    self._free_slots += 1

        try:
            context = copy_context(self.contexts.of(task.run_id))
            yield from within(context, self._runner.running(task, finishing))
        except Exception:
            log.exception("task could not be run", run=task.run_id, task=task.task_id)
        django_orm.close_connections()
        if not slot_freed:
            finishing()

    def _sweep_in(self, seconds: float) -> None:
        with self._lock:
            if self._next_sweep:
                if seconds and self._next_sweep.callback:
                    return
                self._next_sweep.cancel()
            self._next_sweep = None if self._closed else background.after(seconds, self._sweep)

    def _settle(self, timeout: float) -> float | None:
        """Wait until nothing runs and nothing is due. Gives the seconds until something may be."""

        def idle() -> bool:
            return self._closed or (
                self._free_slots == self._slots and not self._idle_routines and not self._advancing
            )

        deadline = time.monotonic() + timeout
        while True:
            with self._lock:
                if not self._changed.wait_for(idle, deadline - time.monotonic()):
                    raise TimeoutError(
                        f"The clock cannot go on, since nodes are still running after {timeout:g} s."
                    )
                wakes = self._wakes
            due = self._sweep()
            with self._lock:
                if idle() and wakes == self._wakes and due != 0:
                    return due

    def _sweep(self) -> float | None:
        with self._lock:
            if self._closed:
                return None
            if self._next_sweep:
                self._next_sweep.cancel()
            self._advancing += 1
        sent: list[Dispatch] = []
        due: float | None = TICK_SECONDS
        try:
            sweep = self._store.sweep()
            due = sweep.next_due
            if (
                self._member.schedules
                and (now := self._store.now()) > self._listed_at + self._store.lease_seconds
            ):
                self._store.register(self._member)
                self._listed_at = now
            self._ticker.serve(sweep)
            if not self._tasks:  # Otherwise the overdue tasks may simply be waiting for a slot here.
                sent = [task for queue in sweep.stale_queues for task in self._store.resend(queue, None)]
        except StoreUnavailable as error:
            log.warning("timers are waiting for the store", error=str(error))
        finally:
            with self._lock:
                self._advancing -= 1
                self._tasks.extend(sent)
                self._start_routine_if_needed()
                self._changed.notify_all()
        if not self._private:
            self._sweep_in(TICK_SECONDS if due is None else min(max(due, 0.001), TICK_SECONDS))
        elif due is not None and due < self._store.lease_seconds / 2:
            self._sweep_in(max(due, 0.001))
        return due


def _keeping_objects(plan: Plan, store: MemoryStore) -> Plan:
    """Let a graph with a `cloner` pass unencodable values by reference, if the store is in memory."""
    if plan.has_cloner and type(store) is MemoryStore:
        return replace(plan, codec=Codec(plan.codec.types, opaque=True))
    return plan
