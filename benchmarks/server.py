"""What one HTTP server spends on thousands of open streams, and what it adds to a chunk's delay."""

import json
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from orchestrator import Run

from .figures import REPEATS, Figure, check
from .rig import Rig, cpu_seconds, megabytes, rig

STREAMS, CHUNKS, BATCH = 2000, 400, 100
MOST_MEGABYTES, MOST_CONNECTIONS, MOST_ADDED_MS = 300, 20, 5
SETTLING_SECONDS, IDLE_SECONDS = 15, 10
SYSTEM, WORK = "orchestrator serve", f"{STREAMS:,} open streams"


def server() -> Iterator[Figure]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * STREAMS), hard))
    with rig(workers=1) as ours, ExitStack() as opened:
        api = _Api(ours, opened)
        process = ours.processes()["serve"]
        streams, sizes, connections = [], [], []

        def sample() -> None:
            sizes.append(megabytes(process))
            connections.append(sum(each["user"] == "server" for each in ours.redis.client_list()))

        runs = [ours.client.submit("listens", None) for _ in range(STREAMS)]
        for first in range(0, STREAMS, BATCH):
            asked = [api.ask(run, "events") for run in runs[first : first + BATCH]]
            streams += [_data(each.getresponse()) for each in asked]
            sample()
        time.sleep(SETTLING_SECONDS)  # A stream that has just begun asks Redis more often.

        used, began = cpu_seconds(process), time.monotonic()
        for _ in range(IDLE_SECONDS):
            time.sleep(1)
            sample()
        share = 100 * (cpu_seconds(process) - used) / (time.monotonic() - began)
        yield Figure(f"{WORK}: idle CPU", SYSTEM, "% of a core", [share])

        rounds = []
        for _ in range(REPEATS):
            rounds.append(_delays(ours, api))
            sample()

        with ThreadPoolExecutor(16) as pool:  # Every stream must still be live.
            list(pool.map(lambda run: run.signal("word", run.id), runs))
        sample()
        check({[*stream][-1]["kind"] for stream in streams}, {"run_succeeded"})
        sample()

    limited = [
        (Figure(f"{WORK}: most memory", SYSTEM, "MB", [max(sizes)]), MOST_MEGABYTES),
        (Figure(f"{WORK}: most Redis connections", SYSTEM, "", [max(connections)]), MOST_CONNECTIONS + 1),
    ]
    for name, percentile in (("median", 50), ("p99", 99)):
        direct, served = (
            [statistics.quantiles(each, n=100)[percentile - 1] for each in side]
            for side in zip(*rounds, strict=True)
        )
        yield Figure(f"{WORK}: a chunk's {name} delay, read in Python", "Client", "ms", direct)
        yield Figure(f"{WORK}: a chunk's {name} delay, read over HTTP", SYSTEM, "ms", served)
        added = [over - under for over, under in zip(served, direct, strict=True)]
        limited.append((Figure(f"{WORK}: added to the {name} delay", SYSTEM, "ms", added), MOST_ADDED_MS))
    yield from (figure for figure, _ in limited)
    check(min(connections) > 0, True)
    if over := [f"{each.work} must be under {most}." for each, most in limited if each.median >= most]:
        raise SystemExit(" ".join(over))


class _Api:
    """A server that has a Redis user of its own, by which its connections are counted, and a key to it."""

    def __init__(self, ours: Rig, opened: ExitStack) -> None:
        self._opened = opened
        self._headers = {"Authorization": f"Bearer {ours.client.keys.create('bench', role='viewer')}"}
        ours.redis.execute_command("ACL SETUSER server on nopass ~* &* +@all")
        settings = ours.cluster.settings
        url = ours.cluster.url.replace("//", "//server:any@")
        ours.cluster.settings = settings.model_copy(update={"redis_url": url})
        self._address = urlsplit(ours.cluster.start_server()).netloc
        ours.cluster.settings = settings

    def ask(self, run: Run[Any], path: str) -> HTTPConnection:
        connection = self._opened.enter_context(closing(HTTPConnection(self._address, timeout=60)))
        connection.request("GET", f"/v1/runs/{run.id}/{path}", headers=self._headers)
        return connection


def _data(response: HTTPResponse) -> Iterator[Any]:
    check(response.status, 200)
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def _delays(ours: Rig, api: _Api) -> tuple[list[float], list[float]]:
    """The milliseconds that each chunk of one run takes to a Python client, and to a reader over HTTP."""

    def timed(chunks: Iterator[float]) -> list[float]:
        delays = [1000 * (time.time() - made) for made in chunks]
        check(len(delays), CHUNKS)
        return delays

    run = ours.client.submit("drips", [CHUNKS, 0.005], stream=True, delay=0.3)  # Both readers come first.
    events = _data(api.ask(run, "events?output=true").getresponse())
    with ThreadPoolExecutor(1) as other:
        direct = other.submit(timed, run.stream())
        served = timed(event["data"] for event in events if event["kind"] == "chunk")
    return direct.result(), served
