"""The threads that a process shares: a pool that grows on demand, a queue of jobs, a timer and an event loop.

All are daemons, start on first use, and start afresh after a fork. Each callback starts with no context
variables set.
"""

from __future__ import annotations

import asyncio
import contextvars
import heapq
import itertools
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from ..logs import log
from . import django_orm
from .greenlets import start_thread
from .isolation import isolated

Callback = Callable[[], object]

IDLE_SECONDS = 2.0
"""How long a thread of the pool waits for another callback before it ends."""


class _Pool:
    """Threads without a limit on their number. A callback never waits for a free thread."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callback]] = []

    def spawn(self, callback: Callback) -> None:
        try:
            self._idle.pop().put(callback)
        except IndexError:
            # Looked up at each use, since gevent may patch `queue` after this module was imported.
            callbacks: queue.SimpleQueue[Callback] = queue.SimpleQueue()
            callbacks.put(callback)
            start_thread(partial(self._serve, callbacks), "orchestrator")

    def _serve(self, callbacks: queue.SimpleQueue[Callback]) -> None:
        while True:
            try:
                callback = callbacks.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                try:
                    return self._idle.remove(callbacks)
                except ValueError:  # `spawn` has just taken this thread from the idle list.
                    continue
            try:
                isolated(callback, contextvars.Context())
            except Exception:
                log.exception("background call raised")
            del callback
            self._idle.append(callbacks)


class ScheduledCall:
    """What `after` returns. Its `callback` is None once it is cancelled."""

    urgent = False
    """Whether it gets a thread at once, and does not queue behind the other calls that are due."""

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class _Timer:
    """One thread that passes each callback to other threads when it falls due."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls: list[tuple[float, int, ScheduledCall]] = []
        self._numbers = itertools.count()
        self._due = _JobQueue(16, 0.05)
        self._tidy_at = 64
        self._wakes_at: float | None = None

    def after(self, seconds: float, callback: Callback, *, urgent: bool = False) -> ScheduledCall:
        call, due = ScheduledCall(callback), time.monotonic() + seconds
        call.urgent = urgent
        with self._changed:
            if len(self._calls) >= self._tidy_at:  # Drop the cancelled calls, which would pile up.
                self._calls = sorted(entry for entry in self._calls if entry[2].callback)
                self._tidy_at = 2 * len(self._calls) + 64
            heapq.heappush(self._calls, (due, next(self._numbers), call))
            if self._wakes_at is None:
                self._wakes_at = due
                start_thread(self._serve, "orchestrator-timer")
            elif due < self._wakes_at:
                self._changed.notify()
        return call

    def _serve(self) -> None:
        while True:
            self._hand_over(self._next_due())

    def _hand_over(self, call: ScheduledCall) -> None:
        if callback := call.callback:
            spawn(callback) if call.urgent else self._due.submit(callback)

    def _next_due(self) -> ScheduledCall:
        with self._changed:
            while True:
                now = time.monotonic()
                if self._calls and (self._calls[0][0] <= now or not self._calls[0][2].callback):
                    return heapq.heappop(self._calls)[2]
                self._wakes_at = min(self._calls[0][0] if self._calls else now + 3600, now + 3600)
                self._changed.wait(self._wakes_at - now)


class _JobQueue:
    """Runs jobs in order on about `size` threads of the pool.

    Thousands of threads that wake together fight over the interpreter's lock, until even leases are renewed
    too late. But a job may block, so one that has taken `patience` seconds stops counting towards the size.
    """

    def __init__(self, size: int, patience: float) -> None:
        self._size, self._patience = size, patience
        self._lock = threading.Lock()
        self.jobs: deque[Callback] = deque()
        self._counted: dict[int, float] = {}
        """By thread, when its job began."""
        self._thread_coming = self._check_coming = False

    def submit(self, job: Callback) -> None:
        self.jobs.append(job)
        self._add_thread_if_needed()

    def stop_counting_this_thread(self) -> None:
        if (thread := threading.get_ident()) in self._counted:
            with self._lock:
                self._counted.pop(thread, None)
            self._add_thread_if_needed()

    def _add_thread_if_needed(self) -> None:
        with self._lock:
            if not self.jobs or self._thread_coming:
                return
            if len(self._counted) >= self._size:
                if not self._check_coming:
                    self._check_coming = True
                    check = partial(self._stop_counting_slow_jobs, time.monotonic() + self._patience)
                    _shared().timer.after(self._patience, check, urgent=True)
                return
            self._thread_coming = True
        spawn(self._serve)

    def _stop_counting_slow_jobs(self, due: float) -> None:
        # If this call is late, the jobs are waiting for the processor too, and more threads would not help.
        now = time.monotonic()
        since = now - self._patience - min(20 * (now - due), 2)
        with self._lock:
            self._check_coming = False
            self._counted = {thread: began for thread, began in self._counted.items() if began > since}
        self._add_thread_if_needed()

    def _serve(self) -> None:
        thread, self._thread_coming = threading.get_ident(), False
        while True:
            with self._lock:
                self._counted.pop(thread, None)
                job = self.jobs.popleft() if self.jobs and len(self._counted) < self._size else None
                if job:
                    self._counted[thread] = time.monotonic()
            if self.jobs:
                self._add_thread_if_needed()
            if job is None:
                return
            try:
                contextvars.Context().run(job)
            except Exception:
                log.exception("background call raised")
            del job
            django_orm.close_connections()


class _LoopExecutor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread` and `run_in_executor` for the nodes of all runs.

    In asyncio's own executor, a few calls that hang would take every thread, and block the process's exit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._queue = _JobQueue(32, 0.25)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(isolated(partial(fn, *args, **kwargs)))
                except BaseException as error:
                    future.set_exception(error)

        self._queue.submit(call)
        return future


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Run the loop for good, even if users' code stops it or one of its tasks raises `SystemExit`."""
    loop.set_default_executor(_LoopExecutor())
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


class _Shared:
    def __init__(self) -> None:
        self.pool, self.timer, self.lock = _Pool(), _Timer(), threading.Lock()
        self.queue = _JobQueue(8, 0.05)
        self.loops: list[asyncio.AbstractEventLoop] = []


_instance: dict[None, _Shared] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_instance.clear)


def _shared() -> _Shared:
    """Made at the first use, so that its locks are gevent's if gevent has patched the process by then."""
    return _instance.get(None) or _instance.setdefault(None, _Shared())


def spawn(callback: Callback) -> None:
    """Call `callback` on another thread, at once."""
    _shared().pool.spawn(callback)


def soon(callback: Callback) -> None:
    """Like `spawn`, for short jobs that may come in thousands. They take turns on a few threads."""
    _shared().queue.submit(callback)


def about_to_block() -> None:
    """If this thread is running a job of `soon`, let another thread take the jobs behind it."""
    _shared().queue.stop_counting_this_thread()


def backlog() -> int:
    """How many jobs of `soon` have not begun."""
    return len(_shared().queue.jobs)


def after(seconds: float, callback: Callback) -> ScheduledCall:
    """Call `callback` on another thread, later. It may still run if it is cancelled as it falls due."""
    return _shared().timer.after(seconds, callback)


def event_loop(blocked: asyncio.AbstractEventLoop | None = None) -> asyncio.AbstractEventLoop:
    """The process's shared event loop. A caller that is blocking that loop names it, and gets another."""
    with _shared().lock:
        loops = _shared().loops
        depth = loops.index(blocked) + 1 if blocked in loops else 0
        if depth == len(loops):
            loops.append(asyncio.new_event_loop())
            start_thread(partial(_run_loop, loops[-1]), "orchestrator-loop")
        return loops[depth]
