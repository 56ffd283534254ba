"""A coordinator's metrics. Every label's value is a fixed word or a name from the deployed code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..errors import StoreUnavailable, UnreadableRecord
from ..graph.plan import show_path
from ..process.membership import queue_loads
from ..process.monitoring import BUCKETS
from ..process.waiting import stranded_runs
from ..protocol.format import read
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import Commit, Lease, Status
from ..protocol.scopes import HistoryEntry
from ..store.roles import RunReader, Store

FINISHED = Counter("orchestrator_runs_finished", "Runs that ended.", ["graph", "status"])
STEP = Histogram("orchestrator_step_seconds", "From one checkpoint to the next.", ["graph"], buckets=BUCKETS)
ATTEMPTS = Counter("orchestrator_attempts", "Attempts, by how they ended.", ["graph", "node", "outcome"])
RETRIES = Counter("orchestrator_retries", "Attempts made after a failure or a crash.", ["graph", "node"])
LOST = Counter("orchestrator_lost_leases", "Tasks whose worker went silent.")
RESENT = Counter("orchestrator_resent_tasks", "Tasks whose message was lost and sent again.")


def observe_commit(store: RunReader, lease: Lease, commit: Commit) -> None:
    """Count a commit that was applied. A transition that lost its race is never counted."""
    if commit.status.finished and not lease.run.status.finished:
        FINISHED.labels(lease.run.graph, commit.status.value).inc()
    with suppress(StoreUnavailable, UnreadableRecord):  # The tasks must still be sent.
        _count_attempts(lease)
        _time_steps(store, lease, len(commit.history))


def _time_steps(store: RunReader, lease: Lease, steps: int) -> None:
    if steps:
        # The step may have begun on another coordinator.
        times = [read(HistoryEntry, text).time for text in store.recent_history(lease.run.id, steps + 1)]
        for began, ended in pairwise(times):
            STEP.labels(lease.run.graph).observe(ended - began)


def _count_attempts(lease: Lease) -> None:
    for message in lease.messages:
        if message.spec is None:
            continue
        outcome = read(Outcome, message.text).kind if message.kind == "text" else message.kind
        if outcome != "opened":
            spec = read(TaskSpec, message.spec)
            where = lease.run.graph, show_path(spec.path)
            ATTEMPTS.labels(*where, outcome).inc()
            if spec.failures or spec.crashes:
                RETRIES.labels(*where).inc()


class FleetCollector(Collector):
    """Reads the whole cluster's state at each scrape, so every coordinator gives the same figures."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = list(self._read())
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
        yield _gauge("queue_depth", "Tasks sent and unclaimed.", "queue", {q.name: q.waiting for q in loads})
        yield _gauge("queue_slots", "Slots that serve the queue.", "queue", {q.name: q.slots for q in loads})
        stranded = dict.fromkeys(self._store.graphs(), 0)
        stranded |= {each.graph: each.total for each in stranded_runs(self._store, members)}
        yield _gauge("stranded_runs", "Runs that no live process can advance.", "graph", stranded)
        warnings = len(self._store.warnings())
        yield GaugeMetricFamily(
            "orchestrator_redis_warnings", "Ways in which Redis puts runs at risk.", warnings
        )


def _gauge(name: str, meaning: str, label: str, values: dict[str, int]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"orchestrator_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
