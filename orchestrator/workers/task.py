"""The one Celery task, which hands a dispatch to this process's task runner."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

from celery import Task

from ..errors import NodeFailed, OrchestratorError
from ..execution.runner import TaskRunner
from ..graph.plan import Plan
from ..process.broker import TASK_NAME
from ..process.connect import open_store
from ..process.settings import Settings
from ..protocol.records import Dispatch
from ..store.roles import Store
from .metrics import MeteredRequest
from .supervision import Supervision


class Runners:
    """Creates the `TaskRunner` on first use, so each prefork child has its own threads and connections."""

    def __init__(self, settings: Settings, plans: Mapping[str, Plan], worker: str) -> None:
        self._settings, self._plans, self._worker = settings, plans, worker
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._opened: tuple[Store, TaskRunner] | None = None

    def get(self) -> TaskRunner:
        with self._lock:
            if self._opened is None:
                store = open_store(self._settings)
                in_child = os.getpid() != self._pid
                supervision = Supervision(self._settings, self._worker, disposable=in_child)
                self._opened = (
                    store,
                    TaskRunner(store, self._plans, worker=self._worker, supervisor=supervision),
                )
            return self._opened[1]

    def close(self) -> None:
        with self._lock:
            opened, self._opened = self._opened, None
        if opened is not None:
            store, runner = opened
            runner.close()
            store.close()


class NodeTask(Task):  # type: ignore[misc]
    name = TASK_NAME
    acks_late = True  # The unacknowledged message is what keeps a busy slot from taking another.
    Request = MeteredRequest
    throws = (NodeFailed,)  # Celery need not log these: `Supervision` has.

    def __init__(self, runners: Runners) -> None:
        self._runners = runners

    def run(self, run_id: str, task_id: str, graph: str, node: list[str], step: int) -> None:
        request: Any = self.request
        route = request.delivery_info
        urgent = bool(route["priority"])
        dispatch = Dispatch(
            run_id, task_id, graph, tuple(node), step, route["routing_key"], request.sent_at, urgent
        )
        failure = self._runners.get().run(dispatch)
        if failure is not None:
            raise _without_user_data(failure, run_id) from None


def _without_user_data(failure: OrchestratorError, run_id: str) -> NodeFailed:
    """The failure as Flower may show it: its type and frames, but no message, which may quote user data."""
    kind = failure.type if isinstance(failure, NodeFailed) and failure.type else type(failure).__name__
    shown = NodeFailed(f"{kind}. For its message, run: orchestrator runs show {run_id}")
    return shown.with_traceback((failure if failure.__cause__ is None else failure.__cause__).__traceback__)
