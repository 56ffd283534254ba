"""The one Celery task, which hands a dispatch to this process's task runner."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from celery import Task

from ..errors import NodeFailed, OrchestratorError
from ..execution.runner import TaskRunner
from ..execution.runtime import Runtime
from ..graph.plan import Plan, Work
from ..process.connect import open_store
from ..process.settings import Settings
from ..process.task_message import TASK_NAME
from ..protocol.records import Dispatch
from ..store.blobs.location import Locator
from ..store.roles import Store
from ..streams.isolation import isolated
from ..streams.routines import Routine, run_sync
from .metrics import MeteredRequest
from .subprocesses import Subprocesses
from .supervision import Supervision
from .watchdog import Watchdog


class Runners:
    """Creates the `TaskRunner` on first use, so each prefork child has its own threads and connections."""

    def __init__(self, settings: Settings, plans: Mapping[str, Plan], worker: str) -> None:
        self._settings, self.plans, self._worker = settings, plans, worker
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._opened: tuple[Store, TaskRunner] | None = None
        self._runtime = Runtime()
        self.watchdog = Watchdog(self._runtime, settings.lease_seconds)
        self.subprocesses = Subprocesses(settings, worker)

    def get(self) -> TaskRunner:
        with self._lock:
            self._opened = self._opened or self._open()
            return self._opened[1]

    def close(self) -> None:
        with self._lock:
            opened, self._opened = self._opened, None
        if opened is not None:
            store, runner = opened
            if self.watchdog.loop_is_blocked:
                self._runtime.resources.abandon_async()
            runner.close()
            store.close()

    def _open(self) -> tuple[Store, TaskRunner]:
        store, in_child = open_store(self._settings), os.getpid() != self._pid
        if not in_child:
            self.watchdog.start()
        return store, TaskRunner(
            store,
            self.plans,
            worker=self._worker,
            runtime=self._runtime,
            supervisor=Supervision(None if in_child else self.watchdog, self.subprocesses),
            batched=not in_child,
            locator=Locator(store, self._settings.blob_url),
        )


class NodeTask(Task):  # type: ignore[misc]
    """The methods take a `request`, which is Celery's dict of a message's headers and arguments."""

    name = TASK_NAME
    acks_late = True
    Request = MeteredRequest
    throws = (NodeFailed,)  # Celery need not log these: `Supervision` has.

    def __init__(self, runners: Runners) -> None:
        self.runners = runners

    def run(self, *_arguments: object) -> None:
        isolated(partial(run_sync, self.running(vars(self.request))))

    def running(self, request: Mapping[str, Any]) -> Routine[None]:
        run_id, task_id, graph, node, step = request["args"]
        route = request["delivery_info"]
        queue, urgent = route["routing_key"], bool(route["priority"])
        dispatch = Dispatch(run_id, task_id, graph, tuple(node), step, queue, request["sent_at"], urgent)
        failure = yield from self.runners.get().running(dispatch)
        if failure is not None:
            raise _without_user_data(failure, run_id) from None

    def is_async(self, request: Mapping[str, Any]) -> bool:
        try:
            _, _, graph, node, _ = request["args"]
            body = (self.runners.plans[graph].trail(tuple(node)) or [])[-1].body
        except (LookupError, TypeError, ValueError):  # `running` deals with such a message.
            return False
        return isinstance(body, Work) and any(call.is_async for call in body.forms.values())


def _without_user_data(failure: OrchestratorError, run_id: str) -> NodeFailed:
    """The failure as Flower may show it: its type and frames, but no message, which may quote user data."""
    kind = failure.type if isinstance(failure, NodeFailed) and failure.type else type(failure).__name__
    shown = NodeFailed(f"{kind}. For its message, run: orchestrator runs show {run_id}")
    return shown.with_traceback((failure if failure.__cause__ is None else failure.__cause__).__traceback__)
