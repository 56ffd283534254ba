"""The three workloads as bare Celery tasks, and as Celery's `chain` and `chord`."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import redis
from celery import Celery, chain, chord

from orchestrator.cli.process_group import ProcessGroup

from .graphs import increment, total

OUR_TRANSPORT = {"ack_emulation": False, "priority_steps": [0, 1]}


class Bare:
    """A task replies through a Redis list, which is the least that a round trip needs."""

    def __init__(self, url: str, name: str) -> None:
        self.app = app = Celery(name, broker=url, backend=url, set_as_current=False)
        app.conf.update(
            task_default_queue=name,
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            broker_transport_options={"global_keyprefix": name} | (OUR_TRANSPORT if name == "tuned" else {}),
        )
        self._redis, self._replies = redis.Redis.from_url(url, socket_timeout=60), f"{name}:replies"

        @app.task(name="reply", ignore_result=True, shared=False)
        def reply(number: int) -> None:
            self._redis.rpush(self._replies, number + 1)

        self._reply = reply
        self._increment = app.task(increment, name="increment", shared=False)
        self._total = app.task(total, name="total", shared=False)

    def _next(self) -> int:
        return int(self._redis.blpop(self._replies)[1])

    def runs(self, count: int, steps: int) -> list[int]:
        results = []
        for _ in range(count):
            self._reply.delay(0)
        while len(results) < count:
            number = self._next()
            results.append(number) if number == steps else self._reply.delay(number)
        return results

    def fan_out(self, width: int) -> int:
        for number in range(width):
            self._reply.delay(number)
        return sum(self._next() for _ in range(width))

    def chains(self, count: int, steps: int) -> list[int]:
        step = self._increment.s
        started = [chain(step(0), *[step() for _ in range(steps - 1)]).delay() for _ in range(count)]
        return [result.get(60) for result in started]

    def chord(self, width: int) -> int:
        return chord([self._increment.s(number) for number in range(width)], app=self.app)(
            self._total.s()
        ).get(60)


@contextmanager
def bare_celery(url: str, name: str, slots: int, task_events: bool) -> Iterator[Bare]:
    """`name` is "default" for Celery's own transport options, or "tuned" for Orchestrator's."""
    flags = ["-P", "threads", "-c", str(slots), "-l", "error", "--without-mingle", "--without-gossip"]
    command = [sys.executable, "-m", __name__, url, name, *flags, *(["-E"] if task_events else [])]
    with closing(ProcessGroup()) as group:
        group.start(command, env=os.environ | {"PYTHONWARNINGS": "ignore"})
        yield Bare(url, name)


if __name__ == "__main__":
    Bare(*sys.argv[1:3]).app.start(["--quiet", "worker", *sys.argv[3:]])
