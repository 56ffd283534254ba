"""A coordinator's metrics. A label's value is a fixed word, or names a model or deployed code."""

from __future__ import annotations

import json
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import get_args

from prometheus_client import Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..errors import StoreUnavailable, UnreadableRecord
from ..graph.plan import Plan, Work, show_path
from ..process.membership import queue_loads
from ..process.monitoring import BUCKETS
from ..process.waiting import stranded_runs
from ..protocol.format import read
from ..protocol.messages import Outcome, OutcomeKind, TaskSpec
from ..protocol.records import Commit, Lease, Status
from ..protocol.scopes import HistoryEntry
from ..protocol.usage import COST_UNIT
from ..store.roles import RunReader, Store

FINISHED = Counter("orchestrator_runs_finished", "Runs that ended.", ["graph", "status"])
STEP = Histogram("orchestrator_step_seconds", "From one checkpoint to the next.", ["graph"], buckets=BUCKETS)
ATTEMPTS = Counter("orchestrator_attempts", "Attempts, by how they ended.", ["graph", "node", "outcome"])
RETRIES = Counter("orchestrator_retries", "Attempts made after a failure or a crash.", ["graph", "node"])
LOST = Counter("orchestrator_lost_leases", "Tasks whose worker went silent.")
RESENT = Counter("orchestrator_resent_tasks", "Tasks whose message was lost and sent again.")


_COUNTERS = {"finished": FINISHED, "attempts": ATTEMPTS, "retries": RETRIES}


class CommitMetrics:
    """Counts the commits of all of a coordinator's processes, in the main one. Make it before they fork."""

    def __init__(self) -> None:
        self._sender, self._receiver = socket.socketpair(type=socket.SOCK_DGRAM)
        self._sender.setblocking(False)
        self._collecting = False

    def collect(self, plans: Mapping[str, Plan]) -> None:
        """Keep the counts in this process. Each starts at 0, since `rate` cannot see a series being born."""
        for graph, plan in plans.items():
            STEP.labels(graph)
            for status in Status:
                if status.finished:
                    FINISHED.labels(graph, status.value)
            for path, node in plan.walk():
                if isinstance(node.body, Work):
                    RETRIES.labels(graph, show_path(path))
                    for outcome in set(get_args(OutcomeKind)) - {"opened"}:
                        ATTEMPTS.labels(graph, show_path(path), outcome)
        self._collecting = True
        threading.Thread(target=self._receive, name="metrics", daemon=True).start()

    def stop_collecting(self) -> None:
        """Leave all further counts to this process's successor."""
        self._collecting = False

    def observe(self, store: RunReader, lease: Lease, commit: Commit) -> None:
        """Count a commit that was applied. A transition that lost its race is never counted."""
        if commit.status.finished and not lease.run.status.finished:
            self._record("finished", [lease.run.graph, commit.status.value])
        with suppress(StoreUnavailable, UnreadableRecord):  # The tasks must still be sent.
            self._count_attempts(lease)
            self._time_steps(store, lease, len(commit.history))

    def _time_steps(self, store: RunReader, lease: Lease, steps: int) -> None:
        if steps:
            # The step may have begun on another coordinator.
            times = [read(HistoryEntry, text).time for text in store.recent_history(lease.run.id, steps + 1)]
            for began, ended in pairwise(times):
                self._record("step", [lease.run.graph], ended - began)

    def _count_attempts(self, lease: Lease) -> None:
        for message in lease.messages:
            if message.spec is None:
                continue
            outcome = read(Outcome, message.text).kind if message.kind == "text" else message.kind
            if outcome != "opened":
                spec = read(TaskSpec, message.spec)
                where = [lease.run.graph, show_path(spec.path)]
                self._record("attempts", [*where, outcome])
                if spec.failures or spec.crashes:
                    self._record("retries", where)

    def _record(self, metric: str, labels: Sequence[str], amount: float = 1) -> None:
        if not self._collecting:
            with suppress(OSError):  # The buffer fills if there is no main process for long.
                self._sender.send(json.dumps([metric, labels, amount]).encode())
        elif metric == "step":
            STEP.labels(*labels).observe(amount)
        else:
            _COUNTERS[metric].labels(*labels).inc(amount)

    def _receive(self) -> None:
        while self._collecting:
            self._record(*json.loads(self._receiver.recv(2**16)))


class FleetCollector(Collector):
    """Reads the whole cluster's state at each scrape, so every coordinator gives the same figures."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        try:
            gauges = [*self._read(), *self._read_usage()]
        except StoreUnavailable:
            gauges = []
        yield GaugeMetricFamily("orchestrator_redis_up", "1 if Redis answered.", bool(gauges))
        yield from gauges

    def _read(self) -> Iterator[GaugeMetricFamily]:
        members, counts = self._store.members(), self._store.counts()
        loads = queue_loads(members, self._store.backlog())
        roles = {role: sum(each.role == role for each in members) for role in ("coordinator", "worker")}
        yield _gauge("runs", "Stored runs.", "status", {each.value: counts[each] for each in Status})
        yield _gauge("processes", "Live processes.", "role", roles)
        yield _gauge("queue_depth", "Tasks awaiting a worker.", "queue", {q.name: q.waiting for q in loads})
        yield _gauge("queue_slots", "Slots that serve the queue.", "queue", {q.name: q.slots for q in loads})
        stranded = dict.fromkeys(self._store.graphs(), 0)
        stranded |= {each.graph: each.total for each in stranded_runs(self._store, members)}
        yield _gauge("stranded_runs", "Runs that no live process can advance.", "graph", stranded)
        warnings = len(self._store.warnings())
        yield GaugeMetricFamily(
            "orchestrator_redis_warnings", "Ways in which Redis puts runs at risk.", warnings
        )

    def _read_usage(self) -> Iterator[Metric]:
        labels = ["graph", "model"]
        calls = CounterMetricFamily(
            "orchestrator_model_calls", "Requests that a model answered.", labels=labels
        )
        cost = CounterMetricFamily("orchestrator_model_cost_dollars", "Cost of priced calls.", labels=labels)
        tokens = CounterMetricFamily("orchestrator_model_tokens", "Tokens spent.", labels=[*labels, "kind"])
        for graph in self._store.graphs():
            for name, amount in self._store.totals(graph).items():
                _, quantity, model = name.split(" ", 2)
                if quantity == "calls":
                    calls.add_metric([graph, model], amount)
                elif quantity == "cost":
                    cost.add_metric([graph, model], amount * COST_UNIT)
                elif quantity.endswith("_tokens") and quantity != "total_tokens":
                    tokens.add_metric([graph, model, quantity.removesuffix("_tokens")], amount)
        yield from (calls, cost, tokens)


def _gauge(name: str, meaning: str, label: str, values: dict[str, int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
