"""Notices when users' code holds up a worker: a blocked event loop, or nodes that will not stop."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any

from ..execution.attempt import Attempt
from ..execution.invocation import NodeInvocation
from ..execution.runtime import Runtime
from ..graph.plan import show_path
from ..logs import log
from ..streams import background
from ..streams.routines import run_detached

CHECKS_PER_LEASE = 4
_MOST_NAMES = 3

MOST_LAG_SECONDS, MANY_CALLS = 0.25, 64
"""An event loop is overloaded if a callback waits longer than this, and more calls than this are on it."""

SAMPLE_SECONDS = 0.05
"""How often the event loop is looked at while a node has a timeout. A shorter block may go unseen."""

STALL_SECONDS = 0.25
"""A longer gap between two samples means that a call held the GIL, or that the process was frozen."""


@dataclass(eq=False)
class _Watched:
    graph: str
    attempt: Attempt
    over: bool = False
    has_blocked: bool = False
    """Whether it has blocked the loop. It is then not evicted, or two could evict each other for ever."""
    evicted: bool = False
    held_up: float = 0
    """For how long others have kept the event loop from it."""

    def __str__(self) -> str:
        return f"the node {show_path(self.attempt.spec.path)!r} of the graph {self.graph!r}"

    def fields(self) -> dict[str, str | int]:
        return {"graph": self.graph, **self.attempt.log_fields()}


_current: ContextVar[_Watched | None] = ContextVar("attempt", default=None)


class Watchdog:
    """Whoever owns it calls `check` `CHECKS_PER_LEASE` times in each lease. Any thread may read it."""

    def __init__(self, runtime: Runtime, lease_seconds: float) -> None:
        self._runtime, self._lease_seconds = runtime, lease_seconds
        self._stopped_at: dict[_Watched, float] = {}
        self._held: list[_Watched] = []
        self._probe: _LoopProbe | None = None
        self._blocker: _Watched | None = None
        self._hold_ups: _HoldUps | None = None
        self.loop_is_blocked = False

    def start(self) -> None:
        """Begin to watch the event loop, in a process that runs nodes."""
        self._probe = _LoopProbe(background.event_loop())
        self._hold_ups = _HoldUps(self._runtime, self._probe)

    @contextmanager
    def watching(self, graph: str, attempt: Attempt) -> Iterator[None]:
        """Surround an attempt, in a context of its own."""
        _current.set(watched := _Watched(graph, attempt))
        attempt.on_stop(lambda: watched.over or self._stopped_at.setdefault(watched, time.monotonic()))
        if self._hold_ups:
            attempt.held_up = partial(self._hold_ups.of, watched)
        try:
            yield
        finally:
            watched.over = True
            self._stopped_at.pop(watched, None)
            if self._hold_ups:
                self._hold_ups.forget(watched)

    @property
    def held_slots(self) -> int:
        """How many attempts were stopped over a lease ago, and have still not returned."""
        return sum(not each.over for each in self._held)

    def loop_is_overloaded(self) -> bool:
        """Whether more async nodes would only slow the others, until their own timeouts strike."""
        probe = self._probe
        return probe is not None and len(self._runtime.calls) > MANY_CALLS and probe.lag() > MOST_LAG_SECONDS

    def trouble(self) -> str | None:
        if self.loop_is_blocked:
            return (
                f"Its event loop is blocked by {self._blocker or 'code outside any node'}, and its log says "
                "where. Restart the worker, and keep blocking calls out of async code."
            )
        if not (held := self._held):
            return None
        names = list(dict.fromkeys(map(str, held)))
        listed = ", ".join(names[:_MOST_NAMES]) + (" and others" if names[_MOST_NAMES:] else "")
        return (
            f"Attempts that were stopped and have not returned hold {len(held)} of its slots: {listed}. "
            "Restart the worker, and give the node's calls a timeout."
        )

    def check(self) -> None:
        if self._probe:
            self._check_loop(self._probe)
        before, overdue = set(self._held), time.monotonic() - self._lease_seconds
        stopped = self._stopped_at.copy()
        self._held = [each for each, since in stopped.items() if since < overdue and not each.over]
        for each in stopped:
            if each.over:  # It was stopped just as it ended.
                self._stopped_at.pop(each, None)
        for each in self._held:
            if each not in before and not each.evicted:
                log.warning("stopped node has not returned, and holds its slot", **each.fields())

    def _check_loop(self, probe: _LoopProbe) -> None:
        # Counting checks, and not seconds, leaves out the time for which the whole process was frozen.
        blocked = probe.check() >= CHECKS_PER_LEASE
        if blocked and not self.loop_is_blocked:
            self._blocker = probe.owner_of(probe.running_task())
            if self._blocker:
                self._blocker.has_blocked = True
            who = self._blocker.fields() if self._blocker else {}
            log.error("event loop is blocked, taking no tasks", **who, at=probe.running_lines())
        elif self.loop_is_blocked and not blocked:
            log.info("event loop is running again")
        self.loop_is_blocked = blocked
        for each in _bystanders(self._runtime) if blocked else ():
            if not each.evicted:
                each.evicted = True
                run_detached(each.attempt.evict())


def _bystanders(runtime: Runtime) -> set[_Watched]:
    """The attempts that need the event loop, and have never been found to block it for a lease."""
    on_loop = (call.context.get(_current) for call in runtime.calls.copy())
    return {each for each in on_loop if each and not (each.has_blocked or each.attempt.stopped)}


class _HoldUps:
    """Measures how long attempts wait for an event loop that another keeps, so that their timeouts can too.

    It takes samples, and only while an attempt that has asked is running.
    """

    def __init__(self, runtime: Runtime, probe: _LoopProbe) -> None:
        self._runtime, self._probe = runtime, probe
        self._lock = threading.Lock()
        self._asking: set[_Watched] = set()
        self._sampled_at: float | None = None
        self._seen: object = None

    def of(self, watched: _Watched) -> float:
        with self._lock:
            if not watched.over:
                self._asking.add(watched)
            if self._sampled_at is None:
                self._sampled_at, self._seen = time.monotonic(), None
                background.after(SAMPLE_SECONDS, self._tick)
            elif time.monotonic() > self._sampled_at + SAMPLE_SECONDS:  # After a stall, the tick may be late.
                self._sample(self._sampled_at)
            return watched.held_up

    def forget(self, watched: _Watched) -> None:
        with self._lock:
            self._asking.discard(watched)

    def _tick(self) -> None:
        with self._lock:
            if self._asking and self._sampled_at is not None:
                self._sample(self._sampled_at)
                background.after(SAMPLE_SECONDS, self._tick)
            else:
                self._sampled_at = None

    def _sample(self, since: float) -> None:
        now = self._sampled_at = time.monotonic()
        task = self._probe.running_task()
        before, self._seen = self._seen, (task, self._probe.ask())
        blocked, stalled = before == self._seen, now - since - STALL_SECONDS
        if not blocked and stalled <= 0:
            return
        # A block that has no owner may be any attempt's own, so it excuses none.
        owner = self._probe.owner_of(task)
        if (lost := now - since if blocked and owner else stalled) > 0:
            for each in _bystanders(self._runtime) - {owner}:
                each.held_up += lost


class _LoopProbe:
    """Finds out from another thread whether an event loop is stuck in one callback, and whose that is."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._thread = loop, 0
        self._owners: weakref.WeakKeyDictionary[asyncio.Task[Any], _Watched] = weakref.WeakKeyDictionary()
        self._task: asyncio.Task[Any] | None = None
        self._asked_at: float | None = None
        self._lag, self._answered, self._stuck_checks = 0.0, True, 0
        loop.call_soon_threadsafe(self._install)

    def check(self) -> int:
        """For how many checks in a row the loop has not moved. A loop that is only behind does move."""
        task = self.running_task()
        self._stuck_checks = 0 if self._answered or task is not self._task else self._stuck_checks + 1
        self._task, self._answered = task, False
        self.ask()
        return self._stuck_checks

    def lag(self) -> float:
        """How long a callback has lately had to wait."""
        return max(self._lag, time.monotonic() - self.ask())

    def ask(self) -> float:
        """Send the loop a callback, unless one is still waiting. Gives the time at which it was sent."""
        if (asked_at := self._asked_at) is None:
            asked_at = self._asked_at = time.monotonic()
            self._loop.call_soon_threadsafe(self._answer, asked_at)
        return asked_at

    def _answer(self, asked_at: float) -> None:
        self._lag, self._asked_at, self._answered = time.monotonic() - asked_at, None, True

    def running_task(self) -> asyncio.Task[Any] | None:
        return asyncio.current_task(self._loop)

    def owner_of(self, task: asyncio.Task[Any] | None) -> _Watched | None:
        """The attempt behind the running task, or else behind the running callback, as of `call_soon`."""
        if task and (owner := self._owners.get(task)):
            return owner
        for frame in self._frames():
            if frame.f_code is asyncio.Handle._run.__code__:
                context: Context = getattr(frame.f_locals.get("self"), "_context", None) or Context()
                return context.get(_current)
        return None

    def running_lines(self) -> list[str]:
        """Where the loop's thread is, from the innermost frame out to the node."""
        lines: list[str] = []
        for frame in islice(self._frames(), 20):
            if frame.f_globals.get("__name__") == NodeInvocation.__module__:
                break
            lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")
        return lines

    def _frames(self) -> Iterator[FrameType]:
        frame = sys._current_frames().get(self._thread)
        while frame:
            yield frame
            frame = frame.f_back

    def _install(self) -> None:
        """Note the attempt behind each new task, since Python 3.11 does not show a task's context."""
        self._thread, previous = threading.get_ident(), self._loop.get_task_factory()

        def create_task(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
            task: Any = (
                previous(loop, coro, **options) if previous else asyncio.Task(coro, loop=loop, **options)
            )
            context = options.get("context")
            if owner := _current.get() if context is None else context.get(_current):
                self._owners[task] = owner
            return task

        self._loop.set_task_factory(create_task)
