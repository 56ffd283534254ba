"""Real steppers, sweepers and task runners on one store, with a network and a broker that fail."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from simulation.scheduler import Process

from orchestrator import StoreUnavailable
from orchestrator.coordinator.sweeper import Sweeper
from orchestrator.engine.schedules import Ticker
from orchestrator.engine.stepper import RunStepper
from orchestrator.execution.attempt import Stopped, send_report
from orchestrator.execution.runner import TaskRunner
from orchestrator.protocol.format import read
from orchestrator.protocol.messages import Outcome, TaskSpec
from orchestrator.protocol.records import Charge, Member
from orchestrator.store.blobs.collector import Collector
from orchestrator.store.blobs.location import SETTINGS, Locator

LEASE = 2
MAX_FAULTS = 11
"""One fewer than the crashes after which a task is given up."""

WRITES = {
    "charge",
    "submit",
    "post",
    "cancel",
    "commit",
    "release",
    "claim",
    "report",
    "resend",
    "sweep",
    "renew",
    "put_schedule",
    "delete_schedule",
    "delete",
}
TABLE_WRITES = {"put_entries", "clear_entries", "delete_thread_values"}
PROCESS_FAULTS = ["kill", "kill", "freeze", "freeze until overtaken", "cut off", "outage", "meddle", "meddle"]
CALL_FAULTS = ["lost reply", "repeated write", "late write"]
MESSAGE_FAULTS = ["lost message", "duplicated message", "late message", "reordered queue", "deleted queue"]


class Fleet:
    """`meddle` is called at awkward moments, for a client to pause, cancel or retry something.

    Every coordinator declares the schedules in `declared`. With `blobs`, processes look for a blob store, and
    coordinators collect in it.
    """

    def __init__(self, scheduler, store, plans, meddle, declared=(), blobs=False):
        self.observers, self.client_faults, self._blobs = [], ["freeze", "cut off"], blobs
        self.scheduler, self.store, self.rng = scheduler, store, scheduler.rng
        self.tally, self.calls = Counter(), defaultdict(list)
        self.charges_begun, self.charges_made = Counter(), Counter()
        self.late_writes, self.first_schedules = 0, {}
        self._plans, self._meddle, self._declared = plans, meddle, declared
        self._faults_left = self.rng.randint(2, MAX_FAULTS)
        self._fault_odds = self.rng.choice([0.01, 0.03, 0.08])
        self._coordinators, self._workers, self._queue, self._frozen = [], [], [], []
        self._results, self._claimants, self._woken = set(), {}, True
        self.down_until = 0
        store.register(Member("coordinator", "coordinator", list(plans)))
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            self._add_coordinator()
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            self._add_worker(plans)
        if self.rng.random() < 0.1:
            self._add_worker({})  # A worker that was started before the graph was deployed.

    def process(self, role):
        self.tally["processes"] += 1
        process = Process(f"{role}-{self.tally['processes']}", self.rng.choice([1, 3, 10]))
        process.store, process.busy, process.replace = Connection(self, process), 0, None
        process.locator = Locator(process.store) if self._blobs else None
        return process

    def actions(self):
        reachable = self.down_until <= self.scheduler.now
        for process in self._coordinators if self._woken and reachable else ():
            if process.cut_off_until <= self.scheduler.now:
                yield process, partial(self._start_transition, process)
        for process in self._workers if self._queue and reachable else ():
            if process.busy < process.slots:
                yield process, partial(self._take_task, process)

    # Coordinators

    def _add_coordinator(self):
        self._coordinators.append(process := self.process("coordinator"))
        process.stepper = RunStepper(
            process.store, self._plans, callback_seconds=None, locator=process.locator
        )
        process.replace = self._add_coordinator
        stopping = SimpleNamespace(is_set=bool, wait=self.scheduler.sleep)
        sweeper = Sweeper(process.store, self, Ticker(process.store, self._declared), stopping)
        process.store.watch_due(lambda: sweeper.sweep_within(0))
        self.scheduler.spawn(sweeper.serve, process)
        if self._blobs:
            self.scheduler.spawn(partial(Collector(process.locator, None, "").serve, stopping), process)

    def _start_transition(self, process):
        def transition():
            self.risk(process)
            try:
                self.send(process.stepper.advance(lease))
            except StoreUnavailable:
                self.tally["abandoned transitions"] += 1

        self._woken = bool(lease := self.store.lease(list(self._plans), 0))
        if lease:
            self._thaw(self._claimants.get(lease.run.id))
            self._claimants[lease.run.id] = process
            self.scheduler.spawn(transition, process)

    # The broker

    def send(self, dispatches):
        for dispatch in dispatches:
            fault = self.fault(MESSAGE_FAULTS, 6)
            if fault in ("duplicated message", "late message"):
                self.scheduler.at(self.a_while(), partial(self._queue.append, dispatch))
            if fault not in ("lost message", "late message"):
                self._queue.insert(0 if dispatch.urgent else len(self._queue), dispatch)
            if fault == "reordered queue":
                self.rng.shuffle(self._queue)
            elif fault == "deleted queue":
                self._queue.clear()

    def oldest(self, _queue):
        return self._queue[0].sent_at if self._queue else None

    # Workers

    def _add_worker(self, plans):
        self._workers.append(process := self.process("worker"))
        process.slots, process.replace = self.rng.choice([1, 2, 8]), partial(self._add_worker, plans)
        process.runner = TaskRunner(
            process.store,
            plans,
            worker=process.name,
            supervisor=self._supervise,
            batched=self.rng.random() < 0.5,
            locator=process.locator,
        )

    def _take_task(self, process):
        def task(dispatch):
            process.runner.run(dispatch)
            process.busy -= 1

        process.busy += 1
        self.scheduler.spawn(partial(task, self._queue.pop(0)), process)

    def _supervise(self, _graph, attempt, perform):
        spec = attempt.spec
        self.tally["provisional attempts"] += spec.provisional
        self.tally["offloaded calls"] += bool(spec.offloaded)
        if spec.branch is None and not spec.offloaded:
            self.calls[attempt.claim.run_id].append((spec.task, spec.attempt))
        if self.rng.random() < 0.1:
            self._charge(attempt)
        self.risk(self.scheduler.process, ["freeze until overtaken"], 2)
        return perform

    def _charge(self, attempt):
        self.charges_begun[attempt.claim.run_id] += 1
        with suppress(Stopped):
            attempt.charge(Charge(attempt.claim.token, {"attempts": 1}))
            self.charges_made[attempt.claim.run_id] += 1

    # The store

    def apply(self, name, args, options):
        result = getattr(self.store, name)(*args, **options)
        self._woken |= name in WRITES
        for observe in self.observers:
            observe(name, args, options, result)
        if name == "claim" and result:
            self._thaw(self._claimants.get(args[0][:2]))
            self._claimants[args[0][:2]] = next(each for each in self._workers if each.name == args[1])
        if name == "cancel":
            self.tally["cancels without a coordinator"] += result
        elif name == "put_schedule":
            self.tally["refused changes of schedules"] += not result
            self.first_schedules.setdefault(args[0].id, args[0])
        elif name == "commit":
            self.tally["commits" if result is not None else "refused commits"] += 1
        elif name == "claim" and result:
            assert args[0][:2] not in self._results, f"A committed task was claimed again: {args[0]}"
        elif name == "report" and not result:
            self.tally["refused reports"] += 1
        elif name == "report" and options["final"] and read(Outcome, options["message"]).kind == "done":
            for task in self.store.tasks(args[0].run_id, [args[0].task_id]):
                # The next offloaded call of a node or a scope takes the same id.
                if not (spec := read(TaskSpec, task.spec)).provisional and not spec.offloaded:
                    self._results.add(args[0][:2])
        return result

    def apply_late(self, *call):
        def arrive():
            self.late_writes -= 1
            self.apply(*call)

        self.late_writes += 1
        self.scheduler.at(self.a_while(), arrive)

    # Faults

    def fault(self, kinds, weight=1):
        if not self._faults_left or self.rng.random() > weight * self._fault_odds:
            return None
        self._faults_left -= 1
        self.tally[kind := self.rng.choice(kinds)] += 1
        return kind

    def risk(self, process, kinds=PROCESS_FAULTS, weight=1):
        """A place where a process may be overtaken, killed, frozen or cut off."""
        scheduler = self.scheduler
        fault = self.fault(kinds if process.replace else self.client_faults, weight)
        if fault == "kill":
            process.dead = True
            scheduler.at(self.a_while(), process.replace)
        elif fault == "freeze":
            scheduler.freeze(process, self.a_while())
        elif fault == "freeze until overtaken":
            scheduler.freeze(process, 4 * LEASE)
            self._frozen.append(process)
        elif fault == "cut off":
            process.cut_off_until = scheduler.now + self.a_while()
        elif fault == "outage":
            self.down_until = scheduler.now + self.a_while()
        elif fault == "meddle":
            self._meddle()
        if fault or self.rng.random() < 0.3:
            scheduler.give_way()

    def _thaw(self, process):
        """Wake a frozen process at the worst moment: just after another took over its task or its run."""
        if process in self._frozen:
            self._frozen.remove(process)
            process.frozen_until = 0

    def a_while(self):
        return LEASE * self.rng.choice([0.01, 0.3, 1.1, 1.6, 3]) * self.rng.uniform(0.9, 1.1)


class Connection:
    """One process's connection to the store."""

    lease_seconds, connection_epoch = LEASE, 0

    def __init__(self, fleet, process):
        self._fleet, self._process, self._scheduler = fleet, process, fleet.scheduler

    def __getattr__(self, name):
        return partial(self._watch if name.startswith("watch_") else self._call, name)

    def claims(self, claims, worker):
        return [self._call("claim", claim, worker) for claim in claims]

    def reports(self, reports):
        return [send_report(self, report) for report in reports]

    def _call(self, name, *args, **options):
        fleet, process, scheduler = self._fleet, self._process, self._scheduler
        risky = name in WRITES and name not in ("sweep", "renew")  # Idle time would use up the faults.
        risky |= name in TABLE_WRITES and args[0] != SETTINGS
        if process.dead or (not risky and fleet.rng.random() < 0.1):
            scheduler.give_way()
        if risky:
            fleet.risk(process)
        if scheduler.now < max(fleet.down_until, process.cut_off_until):
            raise StoreUnavailable("The simulated network is down.")
        fault = risky and fleet.fault(CALL_FAULTS, 0.7)
        if fault == "late write":
            fleet.apply_late(name, args, options)
            raise StoreUnavailable("The simulated write timed out.")
        result = fleet.apply(name, args, options)
        if fault == "lost reply":
            raise StoreUnavailable("The simulated reply was lost.")
        if risky:
            fleet.risk(process)
        return fleet.apply(name, args, options) if fault == "repeated write" else result

    def _watch(self, name, *args):
        """One notice in ten is lost, and some are late."""
        *subject, callback = args
        rng, scheduler = self._fleet.rng, self._scheduler

        def notify(*notice):
            if rng.random() > 0.1:
                delay = rng.choice([0, 0, 0, 0.05])
                scheduler.at(delay, lambda: scheduler.awake(self._process) and callback(*notice))

        return getattr(self._fleet.store, name)(*subject, notify)
