"""What a worker adds around an attempt: logs, a subprocess for a task that kills workers, and a hard stop."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import structlog

from ..errors import NodeFailed
from ..execution import tracing
from ..execution.attempt import Attempt
from ..execution.runner import Perform, TaskRunner
from ..logs import log
from ..process.connect import open_store
from ..process.descendants import children_of, kill_trees
from ..process.loading import load_app
from ..process.log_output import configure_logging
from ..process.settings import Settings
from ..protocol.messages import TaskSpec
from ..protocol.records import Claim
from ..store.blobs.location import Locator
from ..streams import background
from ..streams.routines import Routine, run_detached
from .subprocesses import GRACE_SECONDS, Subprocesses
from .watchdog import Watchdog


class Supervision:
    """Runs each attempt of a worker's `TaskRunner`.

    Without a `watchdog`, the process is one that can be replaced, so it exits to end a node that does not
    stop when told to. Without `subprocesses`, it is itself one of them.
    """

    def __init__(self, watchdog: Watchdog | None, subprocesses: Subprocesses | None) -> None:
        self._watchdog, self._subprocesses = watchdog, subprocesses

    def __call__(self, graph: str, attempt: Attempt, perform: Perform) -> Perform:
        structlog.contextvars.bind_contextvars(**attempt.log_fields())
        if attempt.spec.alone and self._subprocesses:
            return (yield from self._subprocesses.run(graph, attempt))
        with self._watchdog.watching(graph, attempt) if self._watchdog else _exiting_if_stuck(attempt):
            failure = yield from perform
        if failure:  # Log only the error's type, since its message may quote the user's data.
            kind = failure.type if isinstance(failure, NodeFailed) else type(failure).__name__
            log.warning("task failed", error=kind)
        else:
            log.debug("task stopped" if attempt.stopped else "task finished")
        return failure


@contextmanager
def _exiting_if_stuck(attempt: Attempt) -> Iterator[None]:
    over = threading.Event()

    def exit_unless_over() -> None:
        if not over.is_set():
            kill_trees(children_of(os.getpid()))
            os._exit(0)

    attempt.on_stop(lambda: background.after(GRACE_SECONDS, exit_unless_over))
    try:
        yield
    finally:
        over.set()


def _serve_suspects() -> None:
    """One of the `Subprocesses`: read claims from standard input, and run their attempts side by side."""
    settings = Settings.read()
    configure_logging(settings)
    worker, tasks = json.load(sys.stdin)
    supervision = Supervision(None, None)
    with closing(open_store(settings)) as store:
        runner = TaskRunner(
            store,
            load_app(settings).plans,
            worker=worker,
            supervisor=supervision,
            batched=True,
            locator=Locator(store, settings.blob_url),
        )
        tracing.export("worker")
        with closing(runner):
            # Wait for Redis first. If this process exited during an outage, that would count as the task's
            # crash.
            Attempt(store, Claim(*tasks[0][1]), TaskSpec()).retrying(store.graphs)
            ended = threading.Semaphore(0)

            def running(graph: str, claim: Claim) -> Routine[None]:
                try:
                    yield from runner.running_claim(graph, claim)
                finally:
                    ended.release()

            for graph, claim in tasks:
                run_detached(running(graph, Claim(*claim)))
            for _ in tasks:
                ended.acquire()


if __name__ == "__main__":
    _serve_suspects()
