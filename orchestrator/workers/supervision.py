"""What a worker adds around an attempt: logs, a subprocess for a task that kills workers, and a hard stop."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import closing

import structlog

from ..errors import NodeFailed, OrchestratorError
from ..execution import tracing
from ..execution.attempt import Attempt
from ..execution.runner import Perform, TaskRunner
from ..graph.plan import show_path
from ..logs import log
from ..process.connect import open_store
from ..process.loading import load_app
from ..process.log_output import configure_logging
from ..process.settings import Settings
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import Claim
from ..streams import background

GRACE_SECONDS = 1.0
"""How long a stopped node may go on in a process that runs nothing else, before that process ends."""


class Supervision:
    """Runs each attempt of a worker's `TaskRunner`.

    A `disposable` process runs one task at a time and is replaced if it ends, so it may exit to end a node
    that does not stop when told to. With `isolates`, a task that has already lost two workers runs in a
    subprocess, where it cannot take other tasks down with it.
    """

    def __init__(self, settings: Settings, worker: str, *, disposable: bool, isolates: bool = True) -> None:
        self._settings, self._worker, self._disposable, self._isolates = (
            settings,
            worker,
            disposable,
            isolates,
        )

    def __call__(self, graph: str, attempt: Attempt, perform: Perform) -> OrchestratorError | None:
        spec, over = attempt.spec, threading.Event()
        where = {"run": attempt.claim.run_id, "step": spec.step, "node": show_path(spec.path)}
        with structlog.contextvars.bound_contextvars(**where, attempt=spec.attempt):
            if spec.alone and self._isolates:
                return self._run_in_subprocess(graph, attempt)
            if self._disposable:
                attempt.on_stop(lambda: background.after(GRACE_SECONDS, lambda: over.is_set() or os._exit(0)))
            try:
                failure = perform()
            finally:
                over.set()
            if failure:  # Log only the error's type, since its message may quote the user's data.
                kind = failure.type if isinstance(failure, NodeFailed) else type(failure).__name__
                log.warning("task failed", error=kind)
            else:
                log.debug("task stopped" if attempt.stopped else "task finished")
            return failure

    def _run_in_subprocess(self, graph: str, attempt: Attempt) -> OrchestratorError | None:
        log.warning("task outlived two workers, running it in a process of its own")
        # -P keeps files in the current folder from standing in for modules.
        command = [sys.executable, "-P", "-m", __name__]
        environment = os.environ | self._settings.environment()
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True) as child:
            attempt.on_stop(lambda: background.after(GRACE_SECONDS, child.kill))
            child.communicate(json.dumps([self._worker, graph, attempt.claim]))
        attempt.take_over()
        if attempt.end(Outcome("crashed")):  # The store refuses this if the child has reported an outcome.
            log.warning("task killed its process", exit_code=child.returncode)
            return NodeFailed("The task killed its process.", type="WorkerLost")
        return None


def _serve_one() -> None:
    """The subprocess of an isolated task: read the claim from standard input, and run its attempt."""
    settings = Settings.read()
    configure_logging(settings)
    worker, graph, claim = json.load(sys.stdin)
    supervision = Supervision(settings, worker, disposable=True, isolates=False)
    with closing(open_store(settings)) as store:
        runner = TaskRunner(store, load_app(settings.app).plans, worker=worker, supervisor=supervision)
        tracing.export("worker")
        with closing(runner):
            # Wait for Redis first. If this process exited during an outage, that would count as the task's
            # crash.
            Attempt(store, Claim(*claim), TaskSpec()).retrying(store.graphs)
            runner.run_claim(graph, Claim(*claim))


if __name__ == "__main__":
    _serve_one()
