"""Runs the real planner and task runner in an order that a seed decides.

Each task has a thread, but only one thread runs at a time, until it waits for something or gives way. No
timer ever fires, so a missed wake-up is a deadlock here and not merely a delay.
"""

import threading
from functools import partial
from unittest.mock import patch

from orchestrator import MemoryStore, Run
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.engine.stepper import RunStepper
from orchestrator.execution.runner import TaskRunner
from orchestrator.protocol.format import read
from orchestrator.protocol.messages import TaskSpec
from orchestrator.protocol.records import Member
from orchestrator.streams import background, sources


class Fiber(threading.Thread):
    def __init__(self, job):
        super().__init__(daemon=True)
        self.runnable, self.done = True, False
        self._job, self._error = job, None
        self._go, self._parked = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._parked.acquire()
        self.start()

    def run(self):
        self._go.acquire()
        try:
            self._job()
        except BaseException as error:
            self._error = error
        self.done = True
        self._parked.release()

    def step(self):
        self._go.release()
        assert self._parked.acquire(timeout=30), "A task blocked where the simulation cannot see it"
        if self._error:
            raise self._error

    def park(self):
        self._parked.release()
        self._go.acquire()

    def wake(self):
        self.runnable = True


def give_way(*_):
    """Let anything else happen before this task goes on."""
    if isinstance(fiber := threading.current_thread(), Fiber):
        fiber.park()


def _wait(poll):
    fiber = threading.current_thread()
    poller = sources.Poller(getattr(fiber, "wake", lambda: None), None, True)
    while True:
        fiber.runnable = False
        if (item := poll(poller)) is not sources.PENDING:
            fiber.runnable = True
            return item
        fiber.park()


class Simulation:
    """One run. `early` counts the tasks that were sent before their producers had finished."""

    def __init__(self, graph, rng):
        self.early = 0
        self._graph, self._rng = graph, rng
        self._slots = rng.choice([1, 2, 100, 100])
        self._store = MemoryStore(lease_seconds=1e9, window=rng.choice([1, 3, 32]))
        self._plans = {graph.name: graph.plan}
        self._runner = TaskRunner(self._store, self._plans, worker="worker")
        self._sent, self._tasks, self._jobs = [], [], []
        self._woken = False

    def run(self, input, **options):
        """Gives the `Run` once it is over."""
        store, name = self._store, self._graph.name
        store.register(Member("coordinator", "coordinator", [name]))
        store.watch_inbox(partial(setattr, self, "_woken", True))
        run = Run(submit(Session(store, Run, self._plans), name, None, input, **options))
        # Uneven odds give runs in which one kind of actor is far behind the others.
        odds = [self._rng.choice([1, 3, 10]) for _ in range(4)]
        with (
            patch.object(sources, "wait", _wait),
            patch.object(background, "spawn", self._jobs.append),
            patch.object(background, "soon", self._jobs.append),
            patch.object(background, "after", lambda _, job: background.ScheduledCall(job)),
        ):
            while choices := [
                (kind, weight) for kind, weight in zip(self._actions(), odds, strict=True) if kind
            ]:
                self._rng.choice(self._rng.choices(*zip(*choices, strict=True))[0])()
        assert run.status().finished and not self._tasks, (
            f"Deadlock on {self._slots} slots: {store.tasks(run.id)}"
        )
        return run

    def _actions(self):
        self._tasks = [fiber for fiber in self._tasks if not fiber.done]
        has_room = len(self._tasks) < self._slots
        return (
            [self._advance] if self._woken else [],
            [partial(self._start, task) for task in self._sent if has_room],
            [fiber.step for fiber in self._tasks if fiber.runnable],
            [lambda: self._jobs.pop(self._rng.randrange(len(self._jobs)))()] if self._jobs else [],
        )

    def _advance(self):
        """A new coordinator makes every transition, so it knows only what the store does."""
        if (lease := self._store.lease(list(self._plans), 0)) is None:
            self._woken = False
            return
        sent = RunStepper(self._store, self._plans, callback_seconds=None).advance(lease)
        records = self._store.tasks(lease.run.id, [task.task_id for task in sent])
        self.early += sum(read(TaskSpec, record.spec).provisional for record in records)
        self._sent += sent + [task for task in sent if self._rng.random() < 0.1]

    def _start(self, task):
        self._sent.remove(task)
        self._tasks.append(Fiber(partial(self._runner.run, task, give_way)))
