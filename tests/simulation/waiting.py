"""A schedule of faults for runs that wait: sleeps, delays, signals, follow-up runs, tenants and ticks."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from simulation.fleet import LEASE, Fleet
from simulation.schedule import Schedule
from simulation.scheduler import Scheduler
from simulation.waiting_graphs import SECONDS, SLACK, Graphs, draw_scripts
from support.promise import audit
from support.redis_dump import contents
from support.wait_promise import audit_signals, audit_ticks, endings_of

import orchestrator as o
from orchestrator.client import erasing, schedules
from orchestrator.client.session import Session
from orchestrator.client.submitting import submit
from orchestrator.protocol.attributes import tag
from orchestrator.protocol.format import read
from orchestrator.protocol.schedules import ScheduleState
from orchestrator.protocol.tenants import scoped
from orchestrator.store.redis.connection import connect

LONGEST_SECONDS = 600
TICKS = 4
DOOMED = "doomed"
"""A tenant that is erased while its runs and its schedule go on."""

LASTING_KEYS = {"graphs", "members", "alive", "inboxes", "queues", "bell", "totals"}
"""The kinds of key that belong to the fleet, and to no run."""


class WaitingSchedule(Schedule):
    """Each tenant has a run, all with the same run id and thread id."""

    kind = "waiting"

    def __init__(self, seed, make_store):
        self.seed, self.rng = seed, (rng := random.Random(seed))
        self.scheduler = scheduler = Scheduler(rng)
        self.graphs = Graphs(scheduler)
        self.plans = {name: graph.plan for name, graph in self.graphs.compiled.items()}
        self.store = make_store(clock=lambda: scheduler.now, lease_seconds=LEASE, window=rng.choice([2, 32]))
        self.tenants = {
            scoped(each, "run"): each for each in rng.sample([None, "a", "b c"], rng.randint(1, 2))
        }
        self.streams = dict.fromkeys(self.tenants, False)
        self.busy, self.accepted = 0, defaultdict(Counter)
        self.ticking = o.Schedule(
            "often",
            self.graphs.compiled["ticking"],
            every=rng.choice([0.7, 2]),
            input=rng.choice([0, 1, 3]),
            overlap=rng.choice(["allow", "allow", "queue", "skip", "cancel"]),
            missed=rng.choice(["all", "all", "latest", "skip"]),
            tenant=rng.choice([None, "a"]),
        )
        self._first_tick, self._tick_runs = None, {}

    def _play(self):
        rng, definition = self.rng, schedules.define(self.ticking, self.plans)
        origin = rng.choice(["declared", "client", None])
        declared = [definition] if origin == "declared" else []
        self.fleet = Fleet(self.scheduler, self.store, self.plans, self._meddle, declared)
        self._direct = Session(self.store, o.Run, self.plans, self.scheduler.spawn)
        for run_id in self.tenants:
            self._client(self._submit_and_finish, run_id)
        if origin:
            self._client(partial(self._watch_ticks, definition.id, origin), "")
        if rng.random() < 0.3:
            self._client(self._erase_midway, "")
        if rng.random() < 0.4:
            self._client(self._dismiss_turns, "")
        self._run_until(lambda: not self.busy and self._is_quiet())
        for run_id in self.tenants:
            self._client(self._audit, run_id)
        self._run_until(lambda: not self.busy)
        if origin:
            self._audit_ticks()
        assert not self.store.runs(tags=[tag("tenant", DOOMED)]), "An erased tenant has a run"
        self._audit_leftovers(definition.id)

    def _run_until(self, condition):
        while not condition():
            self.scheduler.step(self.fleet.actions)
            if self.scheduler.now > 1000 + LONGEST_SECONDS:
                unfinished = [run.id for run in self.store.runs() if not run.status.finished]
                raise AssertionError(f"Stuck: {[self._describe(run_id) for run_id in unfinished]}")

    def _is_quiet(self):
        counts = self.store.counts()
        return not self.fleet.late_writes and not any(counts[each] for each in counts if not each.finished)

    # Clients

    def _submit_and_finish(self, run, session):
        rng, scripts = self.rng, draw_scripts(self.rng)
        options = {
            "run_id": "run",
            "tenant": self.tenants[run.id],
            "thread": rng.choice([None, "thread"]),
            "delay": (delay := rng.choice([None, None, 0.5, 4])),
            "priority": rng.choice([0, 0, 5]),
            "then": "follower",
        }
        began = self.scheduler.now
        self._retrying(partial(submit, session, "waiting", None, scripts, **options))
        names = Counter(name for script in scripts for kind, name, _ in script if kind == "receive")
        for name, count in names.items():
            self._client(partial(self._send, name, count + rng.choice([0, 0, 1])), run.id)
        for _ in range(rng.choice([0, 1, 2])):
            self._client(self._meddle_later, run.id)
        result = self._finish(run)
        assert sorted(result) == sorted(self.graphs.received[run.id].values())
        started, *_ = self._retrying(lambda: list(run.events(kinds="node_started")))
        assert started.time >= began + (delay or 0) - SLACK, "A delay ended early"

    def _send(self, name, count, run, _session):
        """Send 0, 1, 2 and so on, each until it is accepted. Some are sent again, with another value."""
        for number in range(count):
            self.scheduler.sleep(self.rng.choice([0, 0, *SECONDS]))
            while not self._retrying(partial(self._signal, run, name, number, number)):
                if self.store.run(run.id).status is o.Status.SUCCEEDED:
                    # An earlier try may have got through, and its id says so even now.
                    self.accepted[run.id][name] += self._retrying(
                        partial(self._signal, run, name, -1, number)
                    )
                    return
                self.scheduler.sleep(0.3)
            self.accepted[run.id][name] += 1
            if self.rng.random() < 0.3:
                self.fleet.tally["repeated signals"] += 1
                assert self._retrying(partial(self._signal, run, name, -1, self.rng.randint(0, number))), (
                    "A repeat was refused"
                )

    def _signal(self, run, name, value, number):
        with suppress(o.AlreadyFinished):
            return bool(run.signal(name, value, id=str(number)))
        return False

    def _request(self, action, run, session):
        if action != "signal":  # Only `_send` does that, because it counts them.
            super()._request(action, run, session)

    def _meddle_later(self, _run, _session):
        self.scheduler.sleep(self.rng.uniform(0, 5))
        self._meddle()

    def _watch_ticks(self, schedule_id, origin, _run, session):
        """Let the schedule tick a few times. Finished runs are deleted, so their ids guard no tick."""
        name, tenant = self.ticking.name, self.ticking.tenant
        if origin == "client":
            self._retrying(partial(schedules.store_schedule, session, self.ticking))
        while len(self._tick_runs) < TICKS:
            self.scheduler.sleep(0.5)
            for run in self._note_tick_runs():
                if run.status.finished:
                    self.store.delete(run.id)
        self._first_tick = read(ScheduleState, self.fleet.first_schedules[schedule_id].text).next
        self._retrying(schedules.ScheduleHandle(session, name, tenant).pause)

    def _note_tick_runs(self):
        runs = self.store.runs(tags=[tag("label", "schedule", self.ticking.name)], limit=1000)
        self._tick_runs |= {(run.id, run.created): run for run in runs}
        return runs

    def _erase_midway(self, _run, session):
        """The tenant's data is stored without faults, since a late write of it would rightly come back."""
        options = {"tenant": DOOMED, "then": "follower"}
        schedules.store_schedule(self._direct, o.Schedule("doomed", "ticking", every=0.7, input=1, **options))
        for thread, delay in [(None, None), ("thread", None), ("thread", None), ("thread", 1)]:
            script = [["sleep", "", self.rng.choice(SECONDS)]]
            submit(self._direct, "waiting", None, [script], thread=thread, delay=delay, **options)
        self.scheduler.sleep(self.rng.uniform(0, 4))
        self._retrying(partial(erasing.erase, session, DOOMED))
        self.fleet.tally["erased tenants"] += 1

    def _dismiss_turns(self, _run, session):
        """Nobody answers these turns, so they end only if the last turn's dismissal reaches them."""
        rng, runs = self.rng, []
        for number, if_busy in enumerate([*rng.choices(["enqueue", "dismiss"], k=3), "dismiss"]):
            options = {"run_id": f"turn-{number}", "thread": "thread", "if_busy": if_busy}
            options["delay"] = rng.choice([None, 1]) if number == 3 else None
            self._retrying(partial(submit, session, "asking", None, number < 3, **options))
            runs.append(self._handle(session, options["run_id"]))
            self.scheduler.sleep(rng.choice(SECONDS))
        assert [self._retrying(run.result, o.Interrupted) for run in runs] == ["default"] * 3 + [None]
        self.fleet.tally["dismissed turns"] += 3

    # Checks

    def _audit(self, run, session):
        events = self._retrying(lambda: list(run.events()))
        self.fleet.tally.update(event.kind for event in events)
        self.fleet.tally["receives that timed out"] += sum(
            event.kind == "wait_ended" and bool(event.data["name"]) and event.data["expired"]
            for event in events
        )
        audit(events, self.fleet.calls[run.id])
        audit_signals(events, self.accepted[run.id], self.graphs.received[run.id])
        followers = [self._handle(session, each.id) for each in self.store.runs(tags=[tag("parent", run.id)])]
        results = sorted(self._retrying(each.result) for each in followers)
        expected = sorted([run.id, status, self.tenants[run.id]] for status in endings_of(events))
        assert results == expected, f"The follow-up runs were for {results}, and the endings {expected}"
        self.fleet.tally["follow-up runs"] += len(results)
        links = [name for name in self.store.records(run.id) if name.startswith("link:")]
        assert not links or any(event.kind == "signals_unread" for event in events), "A wait was left behind"

    def _audit_ticks(self):
        self._note_tick_runs()
        overlap, missed = self.ticking.overlap, self.ticking.missed
        audit_ticks(
            self._tick_runs.values(),
            self._first_tick,
            self.ticking.every,
            overlaps=overlap in ("allow", "cancel"),
            skips=overlap in ("skip", "cancel") or missed != "all",
        )
        self.fleet.tally["ticks"] += len(self._tick_runs)

    def _audit_leftovers(self, schedule_id):
        store = self.store
        assert not store.backlog() and not any(
            store.tasks(run.id) for run in store.runs(status=o.Status.SUCCEEDED)
        )
        store.delete_schedule(schedule_id)
        for tenant in self.tenants.values():
            store.delete_thread(scoped(tenant, "waiting"), "thread")
        store.delete_thread("asking", "thread")
        assert all(store.delete(run.id) for run in store.runs(limit=1000))
        assert not store.schedules() and not store.threads(scoped(DOOMED, "waiting")), "Data was left behind"
        if not isinstance(store, o.MemoryStore):
            with connect(*store.place) as client:
                left = contents(client, f"{store.place[1]}:*")
            left = {key: left[key] for key in left if key.decode().split(":")[2] not in LASTING_KEYS}
            assert not left, f"Keys were left behind: {left}"
