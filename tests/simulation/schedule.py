"""One schedule: a random graph, its runs and their clients, on a fleet that fails. A seed decides it all."""

import random
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from simulation import graphs
from simulation.fleet import LEASE, Fleet
from simulation.scheduler import Scheduler
from support.clocked_store import ClockedRedisStore, clocked_lua
from support.promise import audit, without_fencing
from support.random_graphs import joined

import orchestrator as o
from orchestrator.client import cancelling
from orchestrator.client.handle import Handle
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.coordinator import outage, sweeper
from orchestrator.engine import schedules, stepper
from orchestrator.execution import attempt
from orchestrator.planner import offloading, pipelining
from orchestrator.protocol import answers
from orchestrator.store.blobs import collector
from orchestrator.values.blobs import BlobNeeded

STUCK_SECONDS = 120
"""Simulated seconds without a new event, after which a run is stuck. A re-send waits for 64 at most."""

REFUSALS = (o.StoreUnavailable, o.AlreadyFinished, o.NotPaused, o.UnknownInterrupt, o.RunConflict)
"""What a request may meet when it races with another, or with the run."""


@contextmanager
def patched(redis_url=None, fencing=True):
    """Apply the patches that `play` needs, and yield a function that makes a store."""

    def fail(*args, **_):
        raise AssertionError(f"An error was logged: {args}")

    log = SimpleNamespace(error=fail, exception=fail, warning=lambda *_, **__: None, info=lambda *_: None)
    with ExitStack() as patches:
        for module in (stepper, schedules, attempt, outage, sweeper, collector, o.client.session):
            patches.enter_context(patch.object(module, "log", log))
        patches.enter_context(clocked_lua())
        if not fencing:
            assert redis_url, "Fencing is taken out of the Lua scripts"
            patches.enter_context(without_fencing())

        def store(**options):
            if redis_url is None:
                return o.MemoryStore(**options)
            return ClockedRedisStore(redis_url, namespace=random.randbytes(6).hex(), **options)

        yield store


class Schedule:
    kind, blobs = "graphs", False

    def __init__(self, seed, make_store):
        self.seed, self.rng = seed, random.Random(seed)
        self.scheduler = scheduler = Scheduler(self.rng)
        shape, self.result, self.state = graphs.draw(self.rng)
        self.plans = {"random": graphs.build(shape, scheduler, "random").plan}
        self.store = make_store(
            clock=lambda: scheduler.now, lease_seconds=LEASE, window=self.rng.choice([2, 32])
        )
        self.streams = {f"run-{n}": self.rng.random() < 0.6 for n in range(self.rng.choice([1, 1, 1, 2]))}
        self.busy, self.events = 0, {}

    def play(self):
        """Check the promise, and give counts of what happened."""
        # With no patience, a client's own cancel races with the request that it has just posted.
        patience = patch.object(cancelling, "COORDINATOR_SECONDS", self.seed % 2 * LEASE)
        # Every third schedule keeps its previews, as a run with many open streams does.
        many = patch.object(pipelining, "MANY_STREAMS", pipelining.MANY_STREAMS if self.seed % 3 else 0)
        # Two in five store a task's answers apart from the first, as for a task that has many.
        apart = patch.object(answers, "MAX_IN_SPEC", answers.MAX_IN_SPEC if self.seed % 5 > 1 else 0)
        try:
            with closing(self.store), self.scheduler.controlling(), patience, many, apart:
                self._play()
        except BaseException as error:
            arguments = f"--kind {self.kind} --first {self.seed} -n 1"
            error.add_note(f"Seed {self.seed}. Play it again: make simulate ARGS='{arguments}'")
            raise
        return self.fleet.tally

    def _play(self):
        self.fleet = Fleet(self.scheduler, self.store, self.plans, self._meddle, blobs=self.blobs)
        for run_id in self.streams:
            self._client(self._submit_and_finish, run_id)
        self._run_until_clients_finish()
        for run_id, events in self.events.items():
            counted = self.store.counters(run_id).get("attempts", 0)
            assert self.fleet.charges_made[run_id] <= counted <= self.fleet.charges_begun[run_id]
            audit(events, self.fleet.calls[run_id])
            self.fleet.tally.update(event.kind for event in events)

    def _run_until_clients_finish(self):
        scheduler, lengths, look_at = self.scheduler, None, 0
        while self.busy:
            scheduler.step(self.fleet.actions)
            if scheduler.now > look_at:
                before, lengths = lengths, [len(self.store.log(run_id, 0, 10_000)) for run_id in self.streams]
                assert before != lengths, f"Stuck: {[self._describe(run_id) for run_id in self.streams]}"
                look_at = scheduler.now + STUCK_SECONDS
        assert not self.store.backlog() and not any(map(self.store.tasks, self.streams))

    def _describe(self, run_id):
        return self.store.run(run_id), self.store.records(run_id), self.store.tasks(run_id)

    # Clients

    def _client(self, script, run_id):
        process = self.fleet.process("client")

        def run():
            script(self._handle(session, run_id), session)
            self.busy -= 1

        session = Session(process.store, o.Run, self.plans, self.scheduler.spawn, locator=process.locator)
        self.busy += 1
        self.scheduler.spawn(run, process)

    def _handle(self, session, run_id):
        return o.Run(Handle(session, run_id, self.plans.get("random")))

    def _retrying(self, call, *expected):
        while True:
            with suppress(o.StoreUnavailable, *expected):
                return call()
            self.scheduler.sleep(0.3)

    def _submit_and_finish(self, run, session):
        """Submit a run, and do whatever it takes to get its result."""
        options = {"run_id": run.id, "stream": self.streams[run.id]}
        self._retrying(partial(submit, session, "random", None, graphs.INPUT, **options))
        self._client(self._read, run.id)
        assert self._finish(run) == self.result
        assert self._retrying(run.state) == self.state
        self.events[run.id] = self._retrying(lambda: list(run.events()))
        if self._count_failures(run):
            self._fork_failed(run, self._handle(session, f"{run.id}-fork"))

    def _count_failures(self, run):
        counts = self._retrying(run.summary).progress or o.Progress(0, 0, 0)
        assert counts.succeeded + counts.failed == counts.total, counts
        assert len(self._retrying(partial(run.failures, limit=None))) == counts.failed
        return counts.failed

    def _fork_failed(self, run, fork):
        """The same items fail again, so the fork ends as the run did."""
        with suppress(o.RunConflict):  # An earlier try got through.
            self._retrying(partial(run.fork, failed=True, run_id=fork.id))
        self.streams[fork.id] = self.streams[run.id]
        assert (self._finish(fork), self._retrying(fork.state)) == (self.result, self.state)
        assert self._count_failures(fork)
        self.fleet.tally["forks of failed items"] += 1

    def _finish(self, run):
        while True:
            with suppress(*REFUSALS):
                try:
                    return run.result()
                except o.Interrupted as pause:
                    self._answer(run, pause.interrupts)
                except (o.RunCancelled, o.NodeFailed) as error:
                    assert isinstance(error, o.RunCancelled) or error.type == "Broken", error
                    run.retry()
                continue
            self.scheduler.sleep(0.3)

    def _answer(self, run, questions):
        chosen = self.rng.sample(questions, self.rng.randint(1, len(questions))) if questions else []
        answers = {question.id: f"answer to {question.info}" for question in chosen}
        run.resume(answers=answers or None)

    def _read(self, run, _session):
        """Follow the output live, and start again whenever it is void or ends in an error."""
        errors = (o.StreamRetracted, o.Interrupted, o.RunCancelled, o.NodeFailed)
        assert joined(self._retrying(lambda: list(run.stream()), *errors)) == self.result

    def _meddle(self):
        run_id = self.rng.choice(list(self.streams))
        for action in self.rng.choice(
            [["pause"], ["pause"], ["cancel"], ["cancel", "retry"], ["answer"], ["signal"]]
        ):
            self._client(partial(self._request, action), run_id)

    def _request(self, action, run, _session):
        with suppress(o.UnknownRun, *REFUSALS):
            if action == "answer":
                self._answer(run, run.interrupts())
            elif action == "signal":
                run.signal("news", "news")
            elif action == "pause":
                run.pause(self.rng.choice([None, 0, 0.5]))
            else:
                getattr(run, action)()


class OffloadingSchedule(Schedule):
    """The same graphs, in which any of the planner's offloadable calls may seem to need a blob."""

    kind, blobs = "offloading", True

    def _play(self):
        odds = self.rng.choice([0.3, 1])

        def refusing(call, **_):
            if self.rng.random() < odds:
                raise BlobNeeded
            return call()

        with patch.object(offloading, "Blobs", SimpleNamespace(refusing=refusing)):
            super()._play()
