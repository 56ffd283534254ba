"""How fast chunks travel, and how many runs one client can follow."""

import asyncio
import statistics
import time
from collections.abc import Iterator

from orchestrator import AsyncClient

from .figures import REPEATS, Figure, check, race
from .on_celery import bare_celery
from .rig import Rig, rig


def streams() -> Iterator[Figure]:
    with rig(workers=3, slots=1) as ours:

        def chunks(graph: str, input: object) -> Iterator[float]:
            return ours.client.submit(graph, input, stream=True).stream()

        times = race({"flood": lambda: list(chunks("floods", 50_000))}, list(range(50_000)))["flood"]
        yield Figure("Chunks in one run", "Orchestrator", "chunks/s", [50_000 / took for took in times])
        delays = [
            statistics.median(1000 * (time.time() - made) for made in chunks("drips", [100, 0.005]))
            for _ in range(REPEATS)
        ]
        yield Figure("A chunk's median delay, node to client", "Orchestrator", "ms", delays)
        with bare_celery(ours.cluster.url, "default", 1, False) as bare:
            times = race({"trips": lambda: bare.runs(1, 100)}, [100])["trips"]
        yield Figure("One task's round trip", "bare Celery", "ms", [took * 10 for took in times])
        firsts = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            arrivals = [time.perf_counter() - began for _ in chunks("relays", [20, 0.1])]
            check(len(arrivals), 20)
            firsts.append(1000 * arrivals[0])
        yield Figure("First chunk of a 2 s stream through 3 workers", "Orchestrator", "ms", firsts)
    with rig(workers=2, slots=250) as ours:
        runs, connections = asyncio.run(_follow(ours, 500))
        yield Figure("Runs followed at once, of 500", "AsyncClient", "", [runs])
        yield Figure("Connections to follow 500 runs", "AsyncClient", "", [connections])


async def _follow(ours: Rig, count: int) -> tuple[int, int]:
    """The most runs that the client had subscribed to, and the most connections that it had."""
    ours.redis.execute_command("ACL SETUSER follower on nopass ~* &* +@all")
    url = ours.cluster.url.replace("//", "//follower:any@")
    async with AsyncClient(url, namespace=ours.cluster.namespace) as client:

        async def read() -> int:
            run = await client.submit("drips", [5, 1], stream=True)
            return len([chunk async for chunk in run.stream()])

        readers, runs, most = asyncio.gather(*[read() for _ in range(count)]), 0, 0
        while not readers.done():
            connections = [each for each in ours.redis.client_list() if each["user"] == "follower"]
            runs = max(runs, sum(int(each["sub"]) for each in connections))
            most = max(most, len(connections))
            await asyncio.wait([readers], timeout=0.5)
        check((readers.result(), most > 0), ([5] * count, True))
    return runs, most
