"""Graphs that sleep and receive signals. Their nodes check each wait against the simulation's own clock."""

from collections import defaultdict
from typing import Any

from simulation.graphs import POLICIES, WORK_SECONDS, Broken

from orchestrator import Chain, Each, Limit, RetryTask

NAMES = ["paid", "news"]
SECONDS = [0, 0.02, 0.5, 3, 7]
SLACK = 0.002
"""A store keeps times to a millisecond."""

LIMITS = [[], [], [Limit("one", concurrency=1)], [Limit("each", concurrency=1, per_tenant=True)]]


def draw_scripts(rng):
    """For each item of a run, the calls that its node makes: [kind, a signal's name, seconds]."""

    def call():
        kind = rng.choice(["sleep"] * 3 + ["receive"] * 6 + ["ask", "flaky", "again", "broken"])
        seconds = None if kind == "receive" and rng.random() < 0.5 else rng.choice(SECONDS)
        return [kind, rng.choice(NAMES), seconds]

    return [[call() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 3))]


class Graphs:
    def __init__(self, scheduler):
        self._scheduler, self._first_calls, self._given = scheduler, {}, {}
        self.received = defaultdict(dict)
        """By run and task, the name and value of each receive that did not time out."""
        rng = scheduler.rng
        item = Chain(Any, Any).append(self.act, key="act", limits=rng.choice(LIMITS), **POLICIES)
        chains = {
            "waiting": Chain(list, list).append(Each(item, max_concurrency=rng.choice([None, None, 1]))),
            "follower": Chain(Any, Any).append(self.follow, key="follow"),
            "ticking": Chain(Any, Any).append(self.tick, key="tick"),
            "asking": Chain(Any, Any).append(self.ask, key="ask", **POLICIES),
        }
        self.compiled = {name: chain.compile(name) for name, chain in chains.items()}

    def act(self, script, ctx):
        self._work()
        received = []
        for place, (kind, name, seconds) in enumerate(script):
            call = ctx.run_id, ctx._spec.task, place
            is_first = call not in self._first_calls
            began = self._first_calls.setdefault(call, self._scheduler.now)
            if kind == "sleep":
                ctx.sleep(seconds)
                assert self._scheduler.now >= began + seconds - SLACK, "A sleep ended early"
            elif kind == "receive":
                value = ctx.receive(name, type=int, timeout=seconds, default=None)
                assert self._given.setdefault(call, value) == value, "A replay got another signal"
                if value is None:
                    assert self._scheduler.now >= began + seconds - SLACK, "A receive timed out early"
                else:
                    received.append([name, value])
            elif kind == "ask":
                while ctx.interrupt(place) is None:  # A resume() that was meant for a pause.
                    pass
            elif is_first:
                raise {"flaky": ConnectionError(), "again": RetryTask(0.2), "broken": Broken()}[kind]
        self.received[ctx.run_id][ctx._spec.task] = received
        return received

    def follow(self, ended, ctx):
        self._work()
        return [ended.id, ended.status, ctx.tenant]

    def tick(self, seconds, ctx):
        ctx.sleep(seconds)

    def ask(self, asks, ctx):
        self._work()
        return ctx.interrupt(default="default") if asks else None

    def _work(self):
        self._scheduler.sleep(self._scheduler.rng.choice(WORK_SECONDS))
