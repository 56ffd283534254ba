"""The threads that a process shares: a pool that grows on demand, a timer, and an event loop.

All are daemons, start on first use, and start afresh after a fork.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from ..logs import log

Job = Callable[[], object]

IDLE_SECONDS = 2.0
"""How long a thread of the pool waits for another job before it ends."""


class _Pool:
    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Job]] = []

    def spawn(self, job: Job) -> None:
        try:
            self._idle.pop().put(job)
        except IndexError:
            jobs: SimpleQueue[Job] = SimpleQueue()
            jobs.put(job)
            threading.Thread(target=self._serve, args=(jobs,), name="orchestrator", daemon=True).start()

    def _serve(self, jobs: SimpleQueue[Job]) -> None:
        while True:
            try:
                job = jobs.get(timeout=IDLE_SECONDS)
            except Empty:
                try:
                    return self._idle.remove(jobs)
                except ValueError:  # Somebody has just picked this thread.
                    continue
            try:
                job()
            except Exception:
                log.exception("background call raised")
            del job
            self._idle.append(jobs)


class Alarm:
    def __init__(self, job: Job) -> None:
        self.job: Job | None = job

    def cancel(self) -> None:
        self.job = None


class _Timer:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._alarms: list[tuple[float, int, Alarm]] = []
        self._numbers = itertools.count()
        self._tidy_at = 64
        self._wakes_at: float | None = None

    def after(self, seconds: float, job: Job) -> Alarm:
        alarm, due = Alarm(job), time.monotonic() + seconds
        with self._changed:
            if len(self._alarms) >= self._tidy_at:
                self._alarms = sorted(entry for entry in self._alarms if entry[2].job)
                self._tidy_at = 2 * len(self._alarms) + 64
            heapq.heappush(self._alarms, (due, next(self._numbers), alarm))
            if self._wakes_at is None:
                self._wakes_at = due
                threading.Thread(target=self._serve, name="orchestrator-timer", daemon=True).start()
            elif due < self._wakes_at:
                self._changed.notify()
        return alarm

    def _serve(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                while self._alarms and (self._alarms[0][0] <= now or not self._alarms[0][2].job):
                    if job := heapq.heappop(self._alarms)[2].job:
                        spawn(job)
                    del job
                self._wakes_at = min(self._alarms[0][0] if self._alarms else now + 3600, now + 3600)
                self._changed.wait(self._wakes_at - now)


class _Shared:
    def __init__(self) -> None:
        self.pool, self.timer, self.lock = _Pool(), _Timer(), threading.Lock()
        self.loops: list[asyncio.AbstractEventLoop] = []


_shared = _Shared()
os.register_at_fork(after_in_child=lambda: globals().update(_shared=_Shared()))


def spawn(job: Job) -> None:
    """Run a job on another thread, at once."""
    _shared.pool.spawn(job)


def after(seconds: float, job: Job) -> Alarm:
    """Run a job on another thread, later. It may still run if it is cancelled as it falls due."""
    return _shared.timer.after(seconds, job)


def event_loop(blocked: asyncio.AbstractEventLoop | None = None) -> asyncio.AbstractEventLoop:
    """The process's event loop, or another if the caller is on that one and about to block it."""
    with _shared.lock:
        loops = _shared.loops
        depth = loops.index(blocked) + 1 if blocked in loops else 0
        if depth == len(loops):
            loops.append(asyncio.new_event_loop())
            threading.Thread(target=loops[-1].run_forever, name="orchestrator-loop", daemon=True).start()
        return loops[depth]
