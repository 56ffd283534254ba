"""Workers with many slots: async nodes by the thousand, a distant Redis, and streaming agents."""

import asyncio
import os
import resource
import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from unittest.mock import patch
from urllib.parse import urlsplit

from orchestrator import AsyncClient

from . import servers
from .chat import chat as agent
from .figures import Figure, check, race
from .rig import Rig, cpu_seconds, megabytes, rig

NODES, WAIT_SECONDS = 10_000, 30
AGENTS, AGENTS_PER_SECOND = 1000, 30
TOKENS, TOKEN_SECONDS = 50, 0.8
"""A reply lasts 40 s, so the first agents are still streaming when the last have begun.

That is 1,250 tokens a second, which two cores can carry along with the provider and the client.
"""


def async_nodes() -> Iterator[Figure]:
    work = f"{NODES:,} async nodes that wait {WAIT_SECONDS} s and end together"
    with rig(slots=NODES, task_events=True) as ours:
        worker, threads, memory = ours.processes()["worker"], 0, 0.0
        run = ours.client.submit("crowd", [[NODES, WAIT_SECONDS]] * NODES)
        while not run.status().finished:
            threads, memory = max(threads, worker.num_threads()), max(memory, megabytes(worker))
            time.sleep(0.02)
        check(run.result(), NODES)  # The sum of the nodes' attempt numbers.
        yield Figure(work, "worker", "threads at most", [threads])
        yield Figure(work, "worker", "MB at most", [memory])
        yield Figure(work, "worker", "s of CPU", [cpu_seconds(worker)])


def distance() -> Iterator[Figure]:
    with rig(workers=0) as near:
        address = urlsplit(near.cluster.url)
        assert address.port
        with servers.serving(partial(servers.slow_link, address.port, 0.05)) as port:
            url = near.cluster.url.replace(f":{address.port}", f":{port}")
            with rig(slots=200, window=200, task_events=True, redis_url=url, namespace="far") as far:
                job = {"map": lambda: far.client.submit("map_only", [0] * 200).result()}
                times = race(job, [1] * 200)["map"]
    yield Figure("A map of 200 on 200 slots, 50 ms from Redis", "Orchestrator", "s", times)


def streaming_agents() -> Iterator[Figure]:
    work = f"{AGENTS:,} streaming agents"
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * AGENTS), hard))
    with (
        servers.serving(partial(servers.provider, TOKENS, TOKEN_SECONDS)) as port,
        patch.dict(os.environ, OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="none"),
        rig(slots=AGENTS + 100, app="benchmarks.chat", task_events=True) as ours,
    ):
        processes = ours.processes()
        warm_up = ours.client.submit("chat", "Hello.", stream=True)
        with warm_up.events(kinds=["chunk"]) as events:
            next(event for event in events if event.node == "model")
        warm_up.cancel()
        before = {role: cpu_seconds(process) for role, process in processes.items()}
        chats, threads, memory = asyncio.run(_chat(ours))
        spent = {role: cpu_seconds(process) - before[role] for role, process in processes.items()}
    edges = sorted(edge for chat in chats for edge in [(chat.sent[0], 1), (chat.sent[-1], -1)])
    yield Figure(
        f"{work}, most replies at once", "provider", "", [max(accumulate(step for _, step in edges))]
    )
    firsts = [chat.read[0] - chat.submitted for chat in chats]
    delays = [read - sent for chat in chats for sent, read in zip(chat.sent, chat.read, strict=True)]
    for what, times in (("submit to first token", firsts), ("a token from provider to client", delays)):
        cuts = statistics.quantiles(times, n=100)
        yield Figure(f"{work}, {what}", "median", "ms", [1000 * cuts[49]])
        yield Figure(f"{work}, {what}", "99th percentile", "ms", [1000 * cuts[98]])
    for role, seconds in spent.items():
        yield Figure(f"{work}, CPU for each token", role, "ms", [1000 * seconds / len(delays)])
    yield Figure(work, "worker", "threads at most", [threads])
    yield Figure(work, "worker", "MB at most", [memory])


class _Chat:
    """When a run was submitted, and when each of its tokens was sent and read."""

    def __init__(self) -> None:
        self.submitted = time.time()
        self.sent: list[float] = []
        self.read: list[float] = []


async def _chat(ours: Rig) -> tuple[list[_Chat], int, float]:
    """Every agent's times, and the most threads and megabytes that the worker had."""
    async with AsyncClient(ours.cluster.url, namespace=ours.cluster.namespace) as client:

        async def follow(number: int) -> _Chat:
            await asyncio.sleep(number / AGENTS_PER_SECOND)
            chat = _Chat()
            run = await client.submit(agent, "Hello.", stream=True)
            async with run.events(kinds=["chunk"]) as events:
                async for event in events:
                    if event.node == "model" and event.data.text:
                        chat.sent.append(float(event.data.text))
                        chat.read.append(time.time())
            check((len(chat.sent), list(map(float, (await run.result()).text.split()))), (TOKENS, chat.sent))
            return chat

        worker, threads, memory = ours.processes()["worker"], 0, 0.0
        chats = asyncio.gather(*map(follow, range(AGENTS)))
        while not chats.done():
            threads, memory = max(threads, worker.num_threads()), max(memory, megabytes(worker))
            await asyncio.wait([chats], timeout=0.1)
        return chats.result(), threads, memory
