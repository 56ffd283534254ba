"""Code that waits, written once for threads and event loops.

A routine is a generator. It calls the store directly. It yields a `Wait` where it would block on anything
else, and a list when it has items for its reader. A sync caller runs the code between two yields on its own
thread. An async caller has that code run on a background thread, with the caller's context variables, and
holds no thread during a `Wait`. Nor does a routine that runs detached, with no caller at all.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from . import background, sources
from .isolation import copy_context
from .sources import END, PENDING, Cleanups, Failed, Poller
from .stream import Stream

T = TypeVar("T")


class Wakeup:
    """A flag that a routine waits for. Any thread may set it, even before the wait has begun."""

    is_set = False
    wake: Callable[[], None] | None = None

    def set(self, *_: object) -> None:
        self.is_set = True
        if wake := self.wake:
            wake()

    def poll(self, poller: Poller) -> Any:
        """Clear the flag if it is set. Otherwise answer `PENDING`, and wake the poller once it is."""
        self.wake = poller.wake
        if not self.is_set:
            return PENDING
        self.is_set = False
        return None


class Wait(NamedTuple):
    """Yielded by a routine to wait until `wakeup` is set, or until `seconds` have passed."""

    wakeup: Wakeup
    seconds: float | None = None


Routine = Generator[Wait | list[Any], None, T]
Spawn = Callable[[background.Callback], object]


class _Running:
    """Drives a routine, as the source of a stream of its items."""

    def __init__(self, routine: Routine[Any], spawn: Spawn) -> None:
        self._routine, self._spawn = routine, spawn
        self._lock = threading.RLock()
        self._items: deque[Any] = deque()
        self._wakeup: Wakeup | None = None
        self._alarm: background.ScheduledCall | None = None
        self._wake: Callable[[], None] = lambda: None
        self._stepping = self._over = False
        self.result: Any = None

    def poll(self, poller: Poller) -> Any:
        self._wake = poller.wake
        while not self._stepping:
            if self._items:
                return self._items.popleft()
            if self._wakeup and not self._over:
                if self._wakeup.poll(poller) is PENDING:
                    return PENDING
                self._stop_waiting()
            with self._lock:
                if self._over:
                    return END
                self._stepping = True
            if poller.may_block:
                self._step()
            else:
                self._spawn(partial(copy_context().run, self._step_and_wake))
        return PENDING

    def _step(self) -> None:
        try:
            # It may have been closed while the step waited for a thread, as many do in an outage.
            step = [] if self._over else next(self._routine)
        except StopIteration as end:
            self.result, self._over = end.value, True
        except BaseException as error:
            self._items.append(Failed(error))
            self._over = True
        else:
            if isinstance(step, Wait):
                self._wakeup, self._alarm = step.wakeup, _alarm_for(step)
            else:
                self._items.extend(step)
        with self._lock:
            self._stepping = False
        if self._over:
            self.close()

    def _step_and_wake(self) -> None:
        self._step()
        self._wake()

    def _stop_waiting(self) -> None:
        alarm, self._wakeup, self._alarm = self._alarm, None, None
        if alarm:
            alarm.cancel()

    def close(self) -> Cleanups:
        with self._lock:
            self._over = True
            if not self._stepping:
                if self._alarm:
                    self._alarm.cancel()
                self._routine.close()
        return []


def stream_of(routine: Routine[Any], spawn: Spawn = background.spawn) -> Stream[Any]:
    """A routine's items. The routine starts at the first read, and is closed with the stream."""
    return Stream._of(_Running(routine, spawn))


def run_sync(routine: Routine[T]) -> T:
    """Run a routine that yields no items on this thread, and return its result."""
    alarm = None
    try:
        while True:
            try:
                wait = next(routine)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(wait, Wait):
                alarm = _alarm_for(wait)
                sources.wait(wait.wakeup.poll)
                if alarm:
                    alarm.cancel()
    except BaseException:
        if alarm:
            alarm.cancel()
        routine.close()
        raise


def run_detached(routine: Routine[object]) -> None:
    """Start a routine that yields no items, with context variables of its own, and return at once."""
    background.soon(partial(_advance, routine, Context()))


def within(context: Context, routine: Routine[object]) -> Routine[None]:
    """Run a routine with the context variables of `context`, whichever threads it goes on to."""
    while (step := context.run(next, routine, None)) is not None:
        yield step


def _advance(routine: Routine[object], context: Context) -> None:
    """Run a detached routine up to its next wait, and arrange for the rest."""
    wait = context.run(next, routine, None)
    if wait is None:
        return
    assert isinstance(wait, Wait)
    wakeup, alarm = wait.wakeup, _alarm_for(wait)
    once = threading.Lock()  # The wakeup, the alarm and the check below may all call `resume`.

    def resume() -> None:
        if once.acquire(blocking=False):
            wakeup.is_set, wakeup.wake = False, None
            if alarm:
                alarm.cancel()
            background.soon(partial(_advance, routine, context))

    wakeup.wake = resume
    if wakeup.is_set:
        resume()


def _alarm_for(wait: Wait) -> background.ScheduledCall | None:
    return None if wait.seconds is None else background.after(wait.seconds, wait.wakeup.set)


async def run_async(routine: Routine[T], spawn: Spawn = background.spawn) -> T:
    """`run_sync` for an event loop. `spawn` runs the routine's code on some other thread."""
    running = _Running(routine, spawn)
    try:
        return cast(T, _outcome(await sources.await_(running.poll), running))
    finally:
        running.close()


def at_once(call: Callable[[], T]) -> Routine[T]:
    """A routine that returns `call()` and never waits."""
    yield from ()
    return call()


def _outcome(item: Any, running: _Running) -> Any:
    if type(item) is Failed:
        raise item.error
    return running.result
