"""A worker's metrics."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping

from celery.worker import state
from celery.worker.request import Request
from prometheus_client import Gauge, Histogram

from ..graph.plan import Plan, Work, show_path
from ..process.monitoring import BUCKETS

WAIT = Histogram("orchestrator_queue_wait_seconds", "From sending to a slot.", ["queue"], buckets=BUCKETS)
NODE = Histogram("orchestrator_node_seconds", "Time in a slot.", ["graph", "node"], buckets=BUCKETS)
BUSY = Gauge("orchestrator_busy_slots", "Slots that hold a task.")
BUSY.set_function(lambda: len(state.active_requests))
STUCK = Gauge(
    "orchestrator_stuck_slots", "Slots lost to a blocked event loop, or to nodes that will not stop."
)


def start_at_zero(plans: Mapping[str, Plan], queues: Iterable[str]) -> None:
    """Make each series before its first task, since `rate` cannot see a series being born."""
    for queue in queues:
        WAIT.labels(queue)
    for graph, plan in plans.items():
        for path, node in plan.walk():
            if isinstance(node.body, Work):
                NODE.labels(graph, show_path(path))


class MeteredRequest(Request):  # type: ignore[misc]
    """Celery keeps a request in the main process, so this measures the children of a prefork pool too."""

    def acknowledge(self) -> None:
        """Observe the task's times. With late acknowledgement, Celery calls this however a task ends."""
        began = None if self.acknowledged else self.time_start
        super().acknowledge()
        if began and (sent_at := self.request_dict.get("sent_at")):
            _, _, graph, node, _ = self.args
            WAIT.labels(self.delivery_info["routing_key"]).observe(max(0, began - sent_at))
            NODE.labels(graph, show_path(node)).observe(max(0, time.time() - began))
