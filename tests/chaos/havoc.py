"""A fleet of real processes on its own Redis, and the faults that befall it."""

import asyncio
import json
import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from functools import wraps

from orchestrator import StoreUnavailable
from orchestrator.cli.commands import UNAVAILABLE
from orchestrator.process.broker import queue_key
from orchestrator.store.redis.connection import connect
from orchestrator.store.redis.primary import primary_of

SLOTS = 12


async def until(condition, seconds):
    """Gives what the condition last gave, which is false if the time ran out."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return result


async def insist(call, *args, **options):
    while True:
        with suppress(StoreUnavailable):
            return await call(*args, **options)
        await asyncio.sleep(0.2)


def _found_redis_down(record):
    return "Cannot use Redis" in record["event"] or record.get("cause") == f"the exit code {UNAVAILABLE}"


class Ledger:
    """The calls of nodes, as the nodes themselves noted them outside Redis."""

    def __init__(self, file):
        self._file, self._rest = file, ""
        self._by_run, self._by_process = defaultdict(list), defaultdict(list)

    def calls(self, run_id):
        self._read()
        return self._by_run[run_id]

    def under_way(self, node):
        """The run, task and attempt of each call that a worker is in the middle of."""
        self._read()
        now = time.time()
        return [call for *call, end in self._by_process[node.pid][-4 * SLOTS :] if end > now]

    def _read(self):
        *lines, self._rest = (self._rest + self._file.read()).split("\n")
        for run_id, task, attempt, pid, end in map(json.loads, lines):
            self._by_run[run_id].append((task, attempt))
            self._by_process[pid].append((run_id, task, attempt, end))


class Havoc:
    """Each fault ends once the fleet is whole again. Several may be under way at once."""

    def __init__(self, cluster, server, ledger, rng):
        self._cluster, self._ledger, self._rng = cluster, ledger, rng
        self._lease = cluster.settings.lease_seconds
        self._well = {"coordinator": [], "worker": []}
        self._redis_fault = asyncio.Lock()
        self._killed_children = set()
        first, *others = map(self._alone, server.faults)
        self.faults = [
            self.freeze_a_worker,
            self.kill_a_worker,
            first,
            self.kill_a_coordinator,
            self.freeze_a_coordinator,
            *others,
            self._alone(self.cut_every_connection),
            self._alone(self.delete_the_queue),
            self.kill_every_coordinator,
            self.freeze_a_worker,
            self.drain_a_worker,
            self.kill_a_coordinators_child,
        ]

    async def add(self, role):
        """Start a process, and start it again if it found Redis down, as a supervisor would."""
        while True:
            if role == "worker":
                node = self._cluster.add_worker(SLOTS, wait=False)
            else:
                node = self._cluster.add_coordinator(wait=False)
            await until(lambda node=node: not node.alive or node.logs(f"{role} ready"), 120)
            if node.alive:
                return self._well[role].append(node)
            assert "Cannot use Redis" in node.output(), f"{node.id} did not start:\n{node.output()}"

    def complaints(self):
        """Processes that ended unasked, and errors in any log that no fault or hostile graph explains."""
        dead = [f"{node.id} died" for nodes in self._well.values() for node in nodes if not node.alive]
        errors = [
            (node, record)
            for node in self._cluster.nodes
            for record in node.logs()
            if record["level"] in ("error", "critical") and not _found_redis_down(record)
        ]
        hostile = [record for _, record in errors if record.get("graph", "").startswith("hostile")]
        # Every run that was being planned is logged when a process dies.
        explained = self._killed_children | {record["pid"] for record in hostile if "pid" in record}
        return dead + [
            f"{node.id} logged {record}"
            for node, record in errors
            if record not in hostile and record.get("pid") not in explained
        ]

    async def kill_a_worker(self):
        (await self._victim("worker")).kill()
        await self.add("worker")

    async def drain_a_worker(self):
        (node := await self._victim("worker")).terminate()
        await self.add("worker")
        await until(lambda: not node.alive, 120)
        assert node.process.poll() == 0, f"{node.id} did not drain:\n{node.output()}"

    async def freeze_a_worker(self):
        """It thaws at the worst moment: while another worker runs what it had begun."""
        (node := await self._victim("worker")).freeze()
        begun = self._ledger.under_way(node)

        def overtaken():
            return any((task, attempt + 1) in self._ledger.calls(run) for run, task, attempt in begun)

        await asyncio.sleep(self._lease * 2 / 3)
        await until(overtaken, 10 * self._lease if begun else 0)
        node.thaw()
        self._well["worker"].append(node)

    async def kill_a_coordinator(self):
        (await self._victim("coordinator")).kill()
        await self.add("coordinator")

    async def kill_a_coordinators_child(self):
        node = await self._victim("coordinator")
        self._killed_children.add(pid := self._rng.choice(await until(node.children, 120)))
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self._well["coordinator"].append(node)

    async def kill_every_coordinator(self):
        nodes = [await self._victim("coordinator"), *self._well["coordinator"]]
        self._well["coordinator"].clear()
        for node in nodes:
            node.kill()
        await asyncio.gather(*(self.add("coordinator") for _ in nodes))

    async def freeze_a_coordinator(self):
        (node := await self._victim("coordinator")).freeze()
        await asyncio.sleep(self._lease * self._rng.uniform(0.8, 1.5))
        node.thaw()
        self._well["coordinator"].append(node)

    async def cut_every_connection(self):
        with connect(self._cluster.url, self._cluster.namespace) as server:
            server.client_kill_filter(_type="normal")
            server.client_kill_filter(_type="pubsub")

    async def delete_the_queue(self):
        place = self._cluster.url, self._cluster.namespace
        with connect(*place) as server:
            server.ping()
            await until(lambda: server.delete(queue_key(primary_of(*place).prefix, "default")), 1)

    def _alone(self, fault):
        """Redis has one fault at a time, because it has only one replica to fall back on."""

        @wraps(fault)
        async def strike():
            async with self._redis_fault:
                await fault()

        return strike

    async def _victim(self, role):
        """Take a process out of reach of other faults. Of workers, the busiest, at a busy moment."""
        nodes, load = self._well[role], lambda node: len(self._ledger.under_way(node))
        if role == "worker":
            await until(lambda: any(load(node) >= 3 for node in nodes), 2)
        await until(lambda: nodes, 120)
        nodes.remove(node := max(self._rng.sample(nodes, len(nodes)), key=load))
        assert node.alive, f"{node.id} died:\n{node.output()}"
        return node
