"""Code that waits, written once for threads and event loops.

A script is a generator. It calls the store directly, and yields a `Wait` where it would block on something
else, or a list of items for its reader. A thread runs its steps itself. An event loop has them run
elsewhere, and no thread is held during a `Wait`.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar, cast

from . import background, sources
from .sources import END, PENDING, Cleanups, Failed, Poller
from .stream import Stream

T = TypeVar("T")


class Bell:
    """Any thread rings it. A ring that comes before the wait is not lost."""

    rung = False
    wake: Callable[[], None] | None = None

    def ring(self, *_: object) -> None:
        self.rung = True
        if wake := self.wake:
            wake()


class Wait(NamedTuple):
    bell: Bell
    seconds: float | None = None


Script = Generator[Wait | list[Any], None, T]
Spawn = Callable[[background.Job], object]


class _Running:
    """A script as the source of a stream."""

    def __init__(self, script: Script[Any], spawn: Spawn) -> None:
        self._script, self._spawn = script, spawn
        self._lock = threading.RLock()
        self._items: deque[Any] = deque()
        self._bell: Bell | None = None
        self._alarm: background.Alarm | None = None
        self._wake: Callable[[], None] = lambda: None
        self._stepping = self._over = False
        self.result: Any = None

    def poll(self, poller: Poller) -> Any:
        self._wake = poller.wake
        while not self._stepping:
            if self._items:
                return self._items.popleft()
            if self._bell and not self._over:
                self._bell.wake = poller.wake
                if not self._bell.rung:
                    return PENDING
                self._bell.rung = False
                self._stop_waiting()
            with self._lock:
                if self._over:
                    return END
                self._stepping = True
            if poller.may_block:
                self._step()
            else:
                self._spawn(self._step_and_wake)
        return PENDING

    def _step(self) -> None:
        try:
            step = next(self._script)
        except StopIteration as end:
            self.result, self._over = end.value, True
        except BaseException as error:
            self._items.append(Failed(error))
            self._over = True
        else:
            if isinstance(step, Wait):
                self._bell = step.bell
                if step.seconds is not None:
                    self._alarm = background.after(step.seconds, step.bell.ring)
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
        alarm, self._bell, self._alarm = self._alarm, None, None
        if alarm:
            alarm.cancel()

    def close(self) -> Cleanups:
        with self._lock:
            self._over = True
            if not self._stepping:
                if self._alarm:
                    self._alarm.cancel()
                self._script.close()
        return []


def stream_of(script: Script[Any], spawn: Spawn = background.spawn) -> Stream[Any]:
    """A script's items. It starts at the first read, and closing the stream closes it."""
    return Stream._of(_Running(script, spawn))


def finish(script: Script[T]) -> T:
    """Run a script that has no items, and give what it returns."""
    running = _Running(script, background.spawn)
    try:
        return cast(T, _outcome(sources.wait(running.poll), running))
    finally:
        running.close()


async def afinish(script: Script[T], spawn: Spawn = background.spawn) -> T:
    running = _Running(script, spawn)
    try:
        return cast(T, _outcome(await sources.await_(running.poll), running))
    finally:
        running.close()


def at_once(call: Callable[[], T]) -> Script[T]:
    """A script that never waits."""
    yield from ()
    return call()


def _outcome(item: Any, running: _Running) -> Any:
    if type(item) is Failed:
        raise item.error
    return running.result
