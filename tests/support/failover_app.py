"""A graph whose nodes note each of their calls outside the store, and a load of its runs."""

import os
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from support.cluster import wait_until
from support.promise import audit

from orchestrator import Chain, Context, StoreUnavailable

APP = "support.failover_app"


def step(number: int, ctx: Context) -> int:
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(f"{ctx.run_id} {ctx.attempt} {ctx.node}\n")
    return number + 1


thrice = (
    Chain(int, int).append(step, key="a").append(step, key="b").append(step, key="c").compile(name="thrice")
)


class Load:
    """Users who each submit one run after another, until the block ends and their runs have finished."""

    def __init__(self, client, name, users=3):
        self.results, self._errors = {}, []
        self._client, self._name, self._numbers, self._stop = client, name, count(), threading.Event()
        self._threads = [threading.Thread(target=self._use, daemon=True) for _ in range(users)]

    def _use(self):
        try:
            while not self._stop.wait(0.01):
                number, run = next(self._numbers), None
                while run is None:
                    with suppress(StoreUnavailable):
                        run = self._client.submit("thrice", number, run_id=f"{self._name}-{number}")
                    time.sleep(0 if run else 0.05)
                assert run.result(timeout=90) == number + 3
                self.results[run.id] = number + 3
        except BaseException as error:
            self._errors.append(error)

    def goes_on(self, runs=10):
        wanted = len(self.results) + runs
        wait_until(lambda: self._errors or len(self.results) >= wanted, 90, "more runs to finish")

    def check(self, client, calls_file):
        """Every result that was returned is still there, and none was computed again."""
        calls = [line.split(" ", 2) for line in Path(calls_file).read_text().splitlines()]
        for run_id, result in self.results.items():
            run = client.run(run_id)
            assert run.result(timeout=0) == result
            events = list(run.events())
            tasks = {event.node: event.task for event in events}
            audit(events, [(tasks[node], int(attempt)) for id, attempt, node in calls if id == run_id])

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.goes_on()
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        for thread in self._threads if kind is None else ():
            thread.join(100)
            assert not thread.is_alive(), "A user still waits."
        if self._errors:
            raise self._errors[0]
