"""The kinds of Redis that a fleet runs on, and the faults that only one kind can have."""

import asyncio
import signal
from contextlib import contextmanager

from support.redis_server import DURABLE, RedisServer
from support.redis_setups import RedisCluster, Sentinels

NAMESPACE = "chaos"


class SingleRedis:
    """One server, which writes everything to disk before it answers."""

    min_replicas = 0

    def __init__(self, server, rng):
        self._server, self._rng, self.url = server, rng, server.url
        self.faults = [self.restart_redis, self.freeze_redis]

    async def restart_redis(self):
        self._server.kill()
        await asyncio.sleep(self._rng.choice([0, 1, 4]))  # A call gives up after 3 s.
        await asyncio.to_thread(self._server.restart)

    async def freeze_redis(self):
        """To every process this is a network that swallows packets. A call times out after 2 to 5 s."""
        self._server.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(self._rng.choice([2, 6]))
        self._server.process.send_signal(signal.SIGCONT)


class ReplicatedRedis:
    """Sentinel or cluster mode. No server has an append-only file, so only the replica keeps a write."""

    min_replicas = 1

    def __init__(self, setup):
        self._setup, self.url = setup, setup.url
        self.faults = [self.kill_the_primary, self.fail_over, self.freeze_the_primary]
        if isinstance(setup, RedisCluster):
            self.faults.append(self.move_the_slot)

    async def kill_the_primary(self):
        await asyncio.to_thread(self._setup.crash)

    async def fail_over(self):
        await asyncio.to_thread(self._setup.fail_over)

    async def freeze_the_primary(self):
        await asyncio.to_thread(self._setup.hang)

    async def move_the_slot(self):
        await asyncio.to_thread(self._setup.migrate)


KINDS = ("single", "sentinel", "cluster")


@contextmanager
def started(kind, rng):
    if kind == "single":
        with RedisServer(*DURABLE) as server:
            yield SingleRedis(server, rng)
    else:
        with Sentinels() if kind == "sentinel" else RedisCluster(NAMESPACE) as setup:
            yield ReplicatedRedis(setup)
