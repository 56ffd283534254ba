"""A run that streams ends as one that does not, although its nodes fail, ask, hang and act on early chunks.

Each attempt of a node gives other chunks, as a model's would, so anything that survives of a void attempt
changes the result. For a longer search: PROPERTY_SEEDS=5000 pytest tests/property
"""

import os
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import pytest
from simulation.fleet import LEASE, Fleet
from simulation.schedule import patched
from simulation.scheduler import Scheduler
from support.random_graphs import build, digest, joined, random_shape

import orchestrator as o
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit

SEEDS = int(os.environ.get("PROPERTY_SEEDS", 40))
BATCH = 20
TIMEOUT = 3
USES = ["once", "key", "transaction", "state", "ask", None]
TROUBLES = ["flaky", "flaky", "again", "hangs", None, None]
LIMITS = [[]] * 4 + [[o.Limit("one", concurrency=1)]]


class Broken(Exception):
    """No retry mends it."""


class World:
    """Builds nodes, and keeps what they do outside their run."""

    def __init__(self, rng, scheduler):
        self._rng, self._scheduler = rng, scheduler
        self._may_break = rng.random() < 0.15
        self.effects, self._service = Counter(), {}

        @o.resource(scope="task")
        def transaction():
            yield (written := [])
            self.effects.update(written)

        self._transaction = transaction

    def node(self, function):
        """A producer with up to two consumers behind it."""
        chain = o.Chain(Any, Any)
        for _ in range(self._rng.choice([1, 1, 2, 3])):
            retry = o.Retry(attempts=2, delay=0.1, on=(ConnectionError, TimeoutError))
            chain.append(self._stage(function), retry=retry, timeout=TIMEOUT, limits=self._rng.choice(LIMITS))
        return chain

    def _stage(self, function):
        rng = self._rng
        use, trouble, place = rng.choice(USES), rng.choice(TROUBLES), rng.randrange(3)
        hasty, seconds = rng.random() < 0.2, rng.choice([0, 0.1, 0.1, 2])
        if self._may_break and rng.random() < 0.3:
            trouble, self._may_break = "broken", False

        def stage(chunks: Iterator[Any], ctx):
            reach = partial(self._reach, ctx, trouble, place)
            yield {function.name: str(ctx.attempt)}
            reach(0)
            first = next(chunks)
            kept = self._use(use, ctx, digest(first))
            reach(1)
            read = [first] if hasty else [first, *chunks]  # A hasty node may end before its producer fails.
            seen = [ctx.step, ctx.carry, *([] if hasty else [joined(read), kept in map(digest, read)])]
            yield function(seen, ctx.state if function.uses_state else None)
            self._scheduler.sleep(seconds)
            reach(2)

        return stage

    def _use(self, use, ctx, text):
        """Do something with `text` that outlasts the attempt. Gives the text with which it was first done."""
        if use == "once":
            return ctx.once("act", lambda: self.effects.update([ctx.node]) or text)
        if use == "key":
            return self._service.setdefault(ctx.idempotency_key, text)
        if use == "ask":
            return ctx.interrupt(text, key="check")
        if use == "transaction":
            ctx.resource(self._transaction).append(ctx.node)
        elif use == "state":
            ctx.state.add(f"{ctx.node} {ctx.attempt}")
        return text

    def _reach(self, ctx, trouble, place, here):
        if here != place or ctx.attempt > 1:
            return
        self._scheduler.sleep(TIMEOUT + 1 if trouble == "hangs" else 0.05)
        if trouble == "flaky":
            raise ConnectionError
        if trouble == "again":
            raise o.RetryTask(0.1, "carried")
        if trouble == "broken":
            raise Broken


def play(seed, stream, make_store):
    """Gives what came of one run, and counts of its events."""
    rng, scheduler = random.Random(seed), Scheduler(random.Random(f"{seed} {stream}"))
    world, ended = World(rng, scheduler), []
    plans = {"random": build(random_shape(rng, depth=rng.choice([0, 1, 1])), "random", world.node).plan}
    store = make_store(clock=lambda: scheduler.now, lease_seconds=LEASE)

    def client(session):
        run, questions = o.Run(submit(session, "random", None, {"input": "x"}, stream=stream)), []
        while True:
            try:
                outcome = run.result(), run.state(), sorted(questions), world.effects
                break
            except o.Interrupted as pause:
                questions += [question.node for question in pause.interrupts]
                run.resume(answers={question.id: question.info for question in pause.interrupts})
            except o.RunFailed as error:
                outcome = type(error), getattr(error, "type", None)
                break
        ended.append((outcome, Counter(event.kind for event in run.events())))

    with scheduler.controlling():
        fleet = Fleet(scheduler, store, plans, None)
        fleet._faults_left = 0  # A lost worker would change the attempts, and with them the chunks.
        process = fleet.process("client")
        scheduler.spawn(partial(client, Session(process.store, o.Run, plans, scheduler.spawn)), process)
        deadline = scheduler.now + 2000
        while not ended:
            assert scheduler.now < deadline, "The run is stuck"
            scheduler.step(fleet.actions)
    outcome, events = ended[0]
    return outcome, events + fleet.tally


@pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")  # A worker may lack the graph.
@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_streaming_changes_no_outcome(first):
    seen = Counter()
    with patched() as make_store:
        for seed in range(first, first + BATCH):
            try:
                (whole, _), (streamed, events) = (play(seed, stream, make_store) for stream in (False, True))
                assert streamed == whole
            except BaseException as error:
                error.add_note(f"Seed {seed}")
                raise
            seen += events
    assert seen["run_succeeded"] > BATCH / 2
    assert all(seen[kind] > BATCH for kind in ("provisional attempts", "attempt_retracted", "node_failed"))
