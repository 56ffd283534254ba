"""Simulated processes, whose threads run one at a time, on a clock that moves only when it is told to."""

import heapq
import itertools
import os
import secrets
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch

from support.simulation import Fiber

from orchestrator.client import session
from orchestrator.coordinator import sweeper
from orchestrator.engine import reads, schedules, stepper
from orchestrator.execution import attempt, time_limit
from orchestrator.store import tail
from orchestrator.store.blobs import access, location
from orchestrator.streams import background, sources
from orchestrator.streams.routines import Wakeup

TICK = 0.001


class Killed(BaseException):
    """Unwinds the threads of a process that is dead."""


class Process:
    def __init__(self, name, speed=1):
        self.name, self.speed = name, speed
        self.dead = False
        self.frozen_until = self.cut_off_until = 0


class Scheduler:
    def __init__(self, rng):
        self.rng, self.now = rng, 1000.0
        self.process = None
        self._fibers, self._alarms, self._order = {}, [], itertools.count()

    def awake(self, process):
        return not process.dead and process.frozen_until <= self.now

    # For the code that runs in a process

    def spawn(self, job, process=None):
        process = process or self.process

        def run():
            with suppress(Killed):
                if not process.dead:
                    job()

        self._fibers[Fiber(run)] = process

    def at(self, seconds, action):
        """Call `action` later, outside any process. It must not wait."""
        heapq.heappush(self._alarms, (self.now + seconds, next(self._order), action))

    def after(self, seconds, job):
        alarm, process = background.ScheduledCall(job), self.process
        # Setting a `Wakeup` never blocks, so it gets no thread. Threads are most of a schedule's cost.
        is_wakeup = isinstance(getattr(job, "__self__", None), Wakeup)
        self.at(seconds, lambda: alarm.callback and (job() if is_wakeup else self.spawn(job, process)))
        return alarm

    def give_way(self):
        if not self.process.dead:
            threading.current_thread().park()
        if self.process.dead:
            raise Killed

    def block(self, waiters=None, seconds=None):
        """Block until woken through `waiters`, or for `seconds`. It may return early."""
        fiber = threading.current_thread()
        fiber.runnable = False
        if waiters is not None:
            waiters.append(fiber.wake)
        if seconds is not None:
            self.at(seconds, fiber.wake)
        self.give_way()

    def sleep(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.block(seconds=max(until - self.now, TICK))

    def wait(self, poll):
        poller = sources.Poller(threading.current_thread().wake, None, True)
        while (item := poll(poller)) is sources.PENDING:
            self.block()
        return item

    # For whoever runs the simulation

    def freeze(self, process, seconds):
        process.frozen_until = self.now + seconds
        self.at(seconds, lambda: None)

    def step(self, actions):
        """Do one thing: run a thread until it gives way, or take one of the (process, action) pairs."""
        self.now += TICK
        while self._alarms and self._alarms[0][0] <= self.now:
            heapq.heappop(self._alarms)[2]()
        choices = [(process, action) for process, action in actions() if self.awake(process)]
        for fiber, process in self._fibers.items():
            if process.dead or (fiber.runnable and process.frozen_until <= self.now):
                choices.append((process, fiber))
        if not choices:
            self.now = self._alarms[0][0]
            return
        ((self.process, choice),) = self.rng.choices(choices, [process.speed for process, _ in choices])
        if isinstance(choice, Fiber):
            choice.step()
            if choice.done:
                del self._fibers[choice]
        else:
            choice()

    @contextmanager
    def controlling(self):
        """Route the product's threads, timers, locks, clocks and random ids through this scheduler."""
        clock = SimpleNamespace(**vars(time) | {"monotonic": lambda: self.now, "sleep": self.sleep})
        locks = SimpleNamespace(Lock=lambda: Lock(self), Condition=lambda: Condition(self))
        replacements = [
            (background, "spawn", self.spawn),
            (background, "soon", self.spawn),
            (background, "after", self.after),
            (sources, "wait", self.wait),
            (secrets, "token_hex", lambda size: self.rng.randbytes(size).hex()),
            *((module, "time", clock) for module in (stepper, schedules, sweeper, tail, session, time_limit)),
            *((module, "time", clock) for module in (reads, access, location)),
            *((module, "threading", locks) for module in (attempt, sweeper)),
        ]
        with ExitStack() as patches:
            if hasattr(os, "sched_setaffinity"):  # Handing over to a thread on another core is far slower.
                patches.callback(os.sched_setaffinity, 0, cores := os.sched_getaffinity(0))
                os.sched_setaffinity(0, [sorted(cores)[os.getpid() % len(cores)]])
            for replacement in replacements:
                patches.enter_context(patch.object(*replacement))
            try:
                yield
            finally:
                while self._fibers:
                    fiber, self.process = self._fibers.popitem()
                    self.process.dead = True
                    if not fiber.done:
                        fiber.step()


class Lock:
    def __init__(self, scheduler):
        self._scheduler, self._held, self._waiters = scheduler, False, []

    def __enter__(self):
        while self._held:
            self._scheduler.block(self._waiters)
        self._held = True

    def __exit__(self, *_):
        self._held = False
        self.notify()

    def notify(self):
        while self._waiters:
            self._waiters.pop()()


class Condition(Lock):
    """Its holder gives way only in `wait`, so there is nothing to lock."""

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    def wait(self, seconds):
        self._scheduler.block(self._waiters, seconds)
