"""A schedule of faults for what is kept beside runs: blobs, the cache, memory and a thread's versions."""

import json
import random
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial

from simulation.blob_store import BlobStore
from simulation.fleet import LEASE, Fleet
from simulation.schedule import Schedule
from simulation.scheduler import Scheduler
from simulation.storage_graphs import GRACE, THRESHOLD, Chat, Graphs, data, replied, texts
from support.promise import audit

import orchestrator as o
from orchestrator.client.directory import ThreadHandle
from orchestrator.client.submitting import submit
from orchestrator.execution.memory import MEMORY
from orchestrator.protocol.format import read
from orchestrator.protocol.messages import TaskSpec
from orchestrator.protocol.tenants import prefix_of, scoped
from orchestrator.store.blobs.access import HOLDS
from orchestrator.store.blobs.location import SETTINGS, Location, publish
from orchestrator.values.blobs import NAME_PATTERN

LONGEST_SECONDS = 600
COLLECTED_WITHIN = 12 * GRACE
"""A mark, the grace period and a pass, and then room for the faults that are left."""

PAUSES = [0, 0, 1, 2 * GRACE]
ALL = 10_000


class StorageSchedule(Schedule):
    """Tenants run batches one after another, while a chat goes on and is pruned."""

    kind, blobs = "storage", True

    def __init__(self, seed, make_store):
        self.seed, self.rng = seed, random.Random(seed)
        self.scheduler = scheduler = Scheduler(self.rng)
        self.graphs = Graphs(scheduler)
        self.plans = {name: graph.plan for name, graph in self.graphs.compiled.items()}
        self.store = make_store(clock=lambda: scheduler.now, lease_seconds=LEASE, window=32)
        self.blob_store = BlobStore(self._noting(self._check_reader), self._noting(self._check_unneeded))
        self._broken = None
        self.busy, self.streams, self._value_ids, self._turns = 0, {}, defaultdict(set), {}

    def _play(self):
        with self.blob_store.installed():
            publish(self.store, Location("simulated", THRESHOLD, GRACE), "")
            self.fleet = Fleet(self.scheduler, self.store, self.plans, self._meddle, blobs=True)
            self.blob_store.fleet, self.fleet.client_faults = self.fleet, ["cut off"]
            self.fleet.observers.append(self._noting(self._check_write))
            for tenant in self.rng.sample([None, "a"], self.rng.randint(1, 2)):
                self._client(partial(self._run_batches, tenant), "")
            self._client(self._chat, "")
            self._run_until(self._is_quiet, LONGEST_SECONDS, self._stuck)
            self._delete_everything()
            self._run_until(
                lambda: not self._left(), COLLECTED_WITHIN, lambda: f"Not collected: {self._left()}"
            )

    def _run_until(self, condition, seconds, complaint):
        deadline = self.scheduler.now + seconds
        while not condition():
            assert self.scheduler.now < deadline, complaint()
            look_at = self.scheduler.now + 0.5
            while self.scheduler.now < look_at:
                try:
                    self.scheduler.step(self.fleet.actions)
                finally:
                    if self._broken:  # It is the cause of anything that the step has raised since.
                        raise self._broken

    def _is_quiet(self):
        return not (self.busy or self.fleet.late_writes or self._unfinished())

    def _unfinished(self):
        return [run.id for run in self.store.runs(limit=ALL) if not run.status.finished]

    def _stuck(self):
        return f"Stuck: {[self._describe(run_id) for run_id in self._unfinished()]}"

    def _delete_everything(self):
        assert self.store.delete_thread("chat", "thread") and not self.store.runs()
        for table in set(self.store.tables()) - {HOLDS, SETTINGS}:
            self.store.clear_entries(table)

    def _left(self):
        return [*self.blob_store.files, *self.store.entries(HOLDS)]

    # Clients

    def _meddle(self):
        if self.streams:
            super()._meddle()

    def _run_batches(self, tenant, _run, session):
        """Each run is deleted, so that what the next finds in the cache has no other holder."""
        for number in range(2):
            options = {"run_id": f"run-{number}", "tenant": tenant, "stream": self.rng.random() < 0.5}
            run = self._handle(session, scoped(tenant, options["run_id"]))
            self._retrying(partial(submit, session, "batch", None, data(number), **options))
            self.streams[run.id] = options["stream"]
            self._check_batch(run, tenant, number)
            if self.rng.random() < 0.4:
                with suppress(o.RunConflict):  # An earlier try got through.
                    self._retrying(partial(run.fork, 1, run_id=f"fork-{number}"))
                self._delete(run)
                self._check_batch(
                    run := self._handle(session, scoped(tenant, f"fork-{number}")), tenant, number
                )
                self.fleet.tally["forks"] += 1
            self.scheduler.sleep(self.rng.choice(PAUSES))
            self._delete(run)
            self.scheduler.sleep(self.rng.choice(PAUSES))

    def _delete(self, run):
        while self.fleet.late_writes:  # A late submission would rightly bring the run back.
            self.scheduler.sleep(0.5)
        with suppress(o.UnknownRun):
            self._retrying(run.delete)

    def _chat(self, _run, session):
        thread, messages = o.Thread(ThreadHandle(session, "chat", "thread", None)), []
        self._client(partial(self._prune, self.rng.choice([0, 1, 2])), "")
        for number in range(4):
            said = self.rng.choice([f"small {number}", data(number), texts(3 * number)[0]])
            options = {"run_id": f"turn-{number}", "thread": "thread", "if_busy": "enqueue"}
            self._retrying(partial(submit, session, "chat", None, {"messages": [said]}, **options))
            with suppress(o.ThreadPruned):
                self._finish(self._handle(session, options["run_id"]))
            self._turns[options["run_id"]] = messages = replied([*messages, said])
            self.scheduler.sleep(self.rng.choice(PAUSES[:3]))
            assert self._retrying(thread.state) == Chat(messages), "The thread's state is wrong"

    def _prune(self, keep, _run, session):
        thread = o.Thread(ThreadHandle(session, "chat", "thread", None))
        while len(self._turns) < 4:
            self.scheduler.sleep(self.rng.uniform(0, 3))
            self.fleet.tally["pruned versions"] += self._retrying(partial(thread.prune, keep), o.ThreadBusy)
            turns = [run.id for run in self.store.runs(graph="chat", thread="thread") if "turn" in run.id]
            for turn in self._turns.keys() & turns[:keep]:
                assert self._is_whole(self._version_of(turn)), f"A kept turn was pruned: {turn}"

    # Checks

    def _noting(self, check):
        """For a check that is called from the product's code, which might catch its error."""

        def noting(*args):
            try:
                check(*args)
            except Exception as error:
                self._broken = self._broken or error

        return noting

    def _check_batch(self, run, tenant, number):
        parts, kept, attempt, remembered = self._finish(run)
        assert kept == data(number)
        assert remembered == [attempt, data(number)], "Memory has another attempt's write"
        for text, part in zip(texts(number), parts, strict=True):
            encoded, _, call = part.decode().partition("|")
            assert encoded == text and call, "A call that did not finish gave a result"
            assert self.graphs.encodings[int(call)] == (tenant, text), "Another tenant's result was served"
        events = self._retrying(lambda: list(run.events()))
        audit(events, self.fleet.calls[run.id])
        self.fleet.tally.update(event.kind for event in events)
        self.fleet.tally["cache hits"] += sum(event.data == {"cache": "hit"} for event in events)

    def _check_write(self, name, args, options, result):
        """Look at each write that the store has accepted."""
        if name == "submit":
            self._value_ids[args[0].run_id].update(args[0].values or ())
        elif name == "report" and result:
            self._value_ids[args[0].run_id].update(options["values"] or ())
            self._check_present(options)
        elif name == "commit" and result is not None:
            self._value_ids[args[0].run.id].update(args[1].values)
            for new, *_ in args[1].outbox:
                self._value_ids[new.run_id].update(new.values)
            self._check_present([args[1].values, args[1].outbox])
        elif name == "put_entries" and args[0] not in (HOLDS, SETTINGS):
            self.fleet.tally["refused writes of entries"] += not result
            if result:
                self._check_present(args[1])
            if result and args[0] == prefix_of(args[0]) + MEMORY:
                self._check_writer(*next(iter(args[1].items())))
        elif name == "delete_thread_values" and (thread := self.store.thread("chat", "thread")):
            assert self._is_whole(thread.state), "The latest state was pruned"

    def _check_writer(self, run_id, text):
        specs = [read(TaskSpec, task.spec) for task in self.store.tasks(run_id) if task.state == "running"]
        current = [spec.attempt for spec in specs if spec.path == ["split"]]
        assert current == json.loads(text)[:1], "An attempt that was over wrote to memory"

    def _version_of(self, turn):
        return json.loads(self.store.run(turn).summary)["state"]

    def _is_whole(self, version):
        bases = self.store.thread_bases("chat", "thread")
        while version in bases:
            version = bases[version]
        return version is None

    def _check_present(self, written):
        present = {path.partition("/")[2] for path in self.blob_store.files}
        missing = set(re.findall(NAME_PATTERN, repr(written))) - present
        assert not missing, f"A reference was stored to a blob that is gone: {missing}"

    def _check_reader(self, path):
        assert "coordinator" not in self.scheduler.process.name, f"A coordinator read the blob {path}"

    def _check_unneeded(self, path):
        name = path.partition("/")[2]
        needing = [place for place, found in self._stored() if name in repr(found)]
        assert not needing, f"A blob was collected that is needed by {needing}"

    def _stored(self):
        """All that the store has, read without the help of holds."""
        store = self.store
        for run in store.runs(limit=ALL):
            yield f"a value of {run.id}", store.values(run.id, sorted(self._value_ids[run.id]), ())
            yield f"the log of {run.id}", [store.log(run.id, 0, ALL), store.records(run.id)]
        yield "the thread", store.thread_values("chat", "thread", list(store.thread_bases("chat", "thread")))
        for table in set(store.tables()) - {HOLDS}:
            yield f"the table {table}", store.entries(table, limit=ALL)
