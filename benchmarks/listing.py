"""What a page of runs costs among very many, for filters that are rare, common, or both."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import redis

from orchestrator import Client
from orchestrator.cli.local_redis import free_port, start_redis
from orchestrator.cli.process_group import ProcessGroup
from orchestrator.protocol.attributes import Attributes
from orchestrator.protocol.records import Member, Submission
from orchestrator.protocol.tenants import scoped
from orchestrator.store.redis import RedisStore

from .figures import REPEATS, Figure, seconds

RUNS, PAGE, RARE = 100_000, 100, 500
"""One run in `RARE` has the rare tenant. The same runs are the only ones that are both red and round."""


def _attributes(number: int) -> Attributes:
    if number % RARE == 0:
        return Attributes("rare", {"color": "red", "shape": "round"})
    color, shape = ("red", "square") if number % 2 else ("blue", "round")
    return Attributes(f"tenant-{number % 7}", {"color": color, "shape": shape})


def _ids(client: Client, filters: dict[str, Any]) -> list[str]:
    return [run.id for run in client.runs(limit=PAGE, **filters)]


def listing() -> Iterator[Figure]:
    with ExitStack() as cleanup:
        url = start_redis(cleanup.enter_context(closing(ProcessGroup())), cleanup, free_port(), None)
        store = cleanup.enter_context(closing(RedisStore(url)))
        client = cleanup.enter_context(Client(url, namespace="orchestrator", min_replicas=0))
        server = cleanup.enter_context(redis.Redis.from_url(url))
        store.register(Member("absent", "coordinator", ["idle"]))
        ids = []
        for number in range(RUNS):
            attributes = _attributes(number)
            ids.append(scoped(attributes.tenant, f"run-{number}"))
            store.submit(Submission(ids[-1], "idle", "digest", "input", attributes=attributes))
        since, until = (client.run(ids[place]).summary().created for place in (RUNS // 4, RUNS // 2))
        red = [run_id for number, run_id in enumerate(ids) if number % 2 or number % RARE == 0]
        cases: dict[str, tuple[dict[str, Any], list[str]]] = {
            "no filter": ({}, ids),
            "a rare tenant": ({"tenant": "rare"}, ids[::RARE]),
            "a common label": ({"labels": {"color": "red"}}, red),
            "a rare tenant, a common label and a status": (
                {"tenant": "rare", "labels": {"color": "red"}, "status": "pending"},
                ids[::RARE],
            ),
            "two common labels that rarely meet": (
                {"labels": {"color": "red", "shape": "round"}},
                ids[::RARE],
            ),
            "a time span": ({"since": since, "until": until}, ids[RUNS // 4 : RUNS // 2]),
        }
        for name, (filters, matches) in cases.items():
            times, commands = [], []
            for _ in range(REPEATS + 1):
                before = server.info("stats")["total_commands_processed"]
                times.append(1000 * seconds(partial(_ids, client, filters), matches[::-1][:PAGE]))
                commands.append(server.info("stats")["total_commands_processed"] - before - 1)
            work = f"A page of {PAGE} among {RUNS:,} runs, {name}"
            yield Figure(work, "Orchestrator", "ms", times[1:])
            yield Figure(work, "Orchestrator", "Redis commands", commands[1:])
