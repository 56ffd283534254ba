"""Mixed runs on a fleet that keeps failing, each compared with the same run in this process."""

import asyncio
import random
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from chaos import blobs, servers, waiting
from chaos.bulky_app import THRESHOLD
from chaos.havoc import Havoc, Ledger, insist, until
from chaos.hostile_app import DEEDS
from chaos.mixed_app import GRAPHS
from support.cluster import Cluster
from support.promise import audit
from support.receiver import SECRET, receiving

import orchestrator as o

PATIENCE = 180
"""Seconds after which a run is stuck."""

RUNS_AT_ONCE, FAULTS_AT_ONCE, RUNS_PER_HOSTILE_RUN, RUNS_PER_WAITING_RUN = 60, 2, 35, 5
RUNS_PER_CHAT = 15
TOO_LATE = (o.AlreadyFinished, o.NotPaused, o.UnknownInterrupt)
"""What a request meets if it was sent again after an outage, and the first got through."""


class Trial:
    """A fault strikes each batch of runs, so a faster machine meets no fewer faults."""

    def __init__(self, runs, seed, *, redis="single", batch=20, workers=3, lease=3, fencing=True, say=print):
        self.tally, self.problems = Counter(), []
        self._events, self._redis = {}, redis
        self._runs, self._batch, self._workers, self._lease = runs, batch, workers, lease
        self._rng, self._fencing, self._say = random.Random(seed), fencing, say

    def play(self):
        with (
            servers.started(self._redis, self._rng) as server,
            tempfile.NamedTemporaryFile("r") as file,
            tempfile.TemporaryDirectory() as folder,
            receiving() as self._receiver,
        ):
            self._blobs = Path(folder)
            env = {"CHAOS_LEDGER": file.name, "CHAOS_FENCING": self._fencing}
            settings = {
                "lease_seconds": self._lease,
                "callback_seconds": 2,
                "min_replicas": server.min_replicas,
                "webhook_prefixes": self._receiver.prefix,
                "webhook_secret": SECRET,
                "blob_url": self._blobs.as_uri(),
                "blob_threshold": THRESHOLD,
                "blob_grace_seconds": blobs.GRACE_SECONDS,
            }
            with Cluster("chaos.bulky_app", server.url, servers.NAMESPACE, env=env, **settings) as cluster:
                self._ledger = Ledger(file)
                asyncio.run(self._play(cluster, Havoc(cluster, server, self._ledger, self._rng)))

    async def _play(self, cluster, havoc):
        await asyncio.gather(*map(havoc.add, ["coordinator"] * 2 + ["worker"] * self._workers))
        run_room, fault_room = asyncio.Semaphore(RUNS_AT_ONCE), asyncio.Semaphore(FAULTS_AT_ONCE)
        async with (
            o.AsyncClient(
                cluster.url, namespace=cluster.namespace, min_replicas=cluster.settings.min_replicas
            ) as self._remote,
            o.AsyncClient.local(*GRAPHS) as self._local,
            asyncio.TaskGroup() as tasks,
        ):
            for first, fault in zip(range(0, self._runs, self._batch), self._faults(havoc), strict=False):
                await fault_room.acquire()
                for number in range(first, min(first + self._batch, self._runs)):
                    await run_room.acquire()
                    tasks.create_task(self._check(number)).add_done_callback(lambda _: run_room.release())
                    if number % RUNS_PER_WAITING_RUN == 0:
                        tasks.create_task(self._check_waiting(number // RUNS_PER_WAITING_RUN))
                        tasks.create_task(self._check_bulky(number // RUNS_PER_WAITING_RUN))
                    if number % RUNS_PER_CHAT == 0:
                        tasks.create_task(self._check_chat(number // RUNS_PER_CHAT))
                        tasks.create_task(self._check_dismissal(number // RUNS_PER_CHAT))
                    if (number + 1) % RUNS_PER_HOSTILE_RUN == 0:
                        graph, how = DEEDS[number // RUNS_PER_HOSTILE_RUN % len(DEEDS)]
                        for place, given in enumerate(["fine", how, "fine"]):
                            tasks.create_task(self._check_hostile(graph, given, f"hostile-{number}-{place}"))
                strike = self._strike(fault, f"run-{number}")
                tasks.create_task(strike).add_done_callback(lambda _: fault_room.release())
        await self._check_ticks(cluster)
        with self._noting("the blobs"):
            await blobs.check_none_is_left(self._blobs, cluster.store, PATIENCE)
        for run_id, events in self._events.items():  # Only now has every frozen worker had its say.
            self.tally.update(event.kind for event in events)
            try:
                audit(events, self._ledger.calls(run_id))
            except AssertionError as error:
                self.problems.append(f"{run_id}: {error}")
                print(f"--- {run_id} made the calls {self._ledger.calls(run_id)}", *events, sep="\n")
        self.problems += havoc.complaints()
        if not self.problems and (left := cluster.store.backlog()):
            self.problems.append(f"Tasks were left over: {left}")

    def _faults(self, havoc):
        yield from havoc.faults
        while True:
            yield from self._rng.sample(havoc.faults, len(havoc.faults))

    async def _check_hostile(self, graph, how, run_id):
        """A run that misbehaves fails, and its graph's other runs succeed."""
        try:
            async with asyncio.timeout(PATIENCE):
                run = await insist(self._remote.submit, graph, how, run_id=run_id)
                outcome = await insist(run.result)
        except Exception as error:
            outcome = error
        if not (outcome == how if how == "fine" else isinstance(outcome, o.RunFailed)):
            self.problems.append(f"{run_id} of {graph.name}, given {how!r}: {outcome!r}")
            self._say(self.problems[-1])
        self.tally["healthy runs of hostile graphs" if how == "fine" else "hostile runs"] += 1

    async def _check_waiting(self, number):
        with self._noting(f"waiting run {number}"):
            async with asyncio.timeout(PATIENCE):
                run_id, events = await waiting.check_waiting_run(self._remote, self._receiver, number)
            self._events[run_id] = events
        self.tally["waiting runs"] += 1

    async def _check_bulky(self, number):
        with self._noting(f"bulky run {number}"):
            async with asyncio.timeout(PATIENCE):
                hits = await blobs.check_bulky_run(self._remote, number)
            self.tally["cache hits"] += hits
        self.tally["runs with blobs"] += 1

    async def _check_chat(self, number):
        with self._noting(f"chat {number}"):
            async with asyncio.timeout(PATIENCE):
                freed = await blobs.check_pruned_chat(self._remote, number)
            self.tally["pruned versions"] += freed

    async def _check_dismissal(self, number):
        with self._noting(f"the turns of dismissing-{number}"):
            async with asyncio.timeout(PATIENCE):
                dismissed = await waiting.check_dismissed_turns(self._remote, number)
            self.tally["dismissed turns"] += dismissed

    async def _check_ticks(self, cluster):
        with self._noting("the schedule"):
            self.tally["ticks"] += await waiting.check_ticks(cluster.client(), cluster.store, PATIENCE)

    @contextmanager
    def _noting(self, subject):
        try:
            yield
        except Exception as error:
            self.problems.append(
                f"{subject}: {'It is stuck' if isinstance(error, TimeoutError) else repr(error)}"
            )
            self._say(self.problems[-1])

    async def _strike(self, fault, run_id):
        await until(lambda: self._ledger.calls(run_id), PATIENCE)
        await asyncio.sleep(self._rng.uniform(0, 0.6))
        self.tally[name := fault.__name__.replace("_", " ")] += 1
        self._say(f"{self.tally['runs']:>6,} runs done: {name}")
        await fault()

    async def _check(self, number):
        graph, run_id = GRAPHS[number % len(GRAPHS)], f"run-{number}"
        with self._noting(f"{run_id} of {graph.name}"):
            async with asyncio.timeout(PATIENCE):
                run, outcome = await act_as_user(self._remote, graph, number, pauses=number % 7 == 0)
                self._events[run_id] = [event async for event in run.events()]
                counted = (await insist(run.usage)).calls
            called = sum(task.endswith(":tally") for task, _ in self._ledger.calls(run_id))
            assert min(called, 1) <= counted <= called, f"Its usage has {counted} of {called} calls"
            _, expected = await act_as_user(self._local, graph, number)
            assert outcome == expected, f"It gave {outcome}, and in this process {expected}"
        self.tally["runs"] += 1


async def act_as_user(client, graph, number, pauses=False):
    """Do what a user would. Gives the run, and its result, state and streamed text."""
    streams = graph.name == "stream"
    run = await insist(client.submit, graph, number, run_id=f"run-{number}", stream=streams)
    if pauses:
        await asyncio.sleep(0.3)
        with suppress(*TOO_LATE):
            await insist(run.pause)
    while True:
        try:
            text = "".join([chunk async for chunk in run.stream()]) if streams else None
            return run, (await run.result(), await insist(run.state), text)
        except o.StreamRetracted:
            pass
        except o.Interrupted as pause:
            answers = {question.id: f"yes to {question.info}" for question in pause.interrupts}
            with suppress(o.StoreUnavailable, *TOO_LATE):
                await run.resume(answers=answers or None)
