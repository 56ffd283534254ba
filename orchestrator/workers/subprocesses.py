"""Runs a task that has lost two workers in a subprocess, where it cannot take other tasks down with it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections import deque

from ..errors import NodeFailed
from ..execution.attempt import Attempt
from ..execution.runner import Perform
from ..logs import log
from ..process.settings import Settings
from ..protocol.messages import Outcome
from ..streams import background
from ..streams.routines import Routine, Wait, Wakeup

MOST_SUBPROCESSES = 4
"""Each is an interpreter with the user's module, and all of a dead worker's tasks may want one."""

GRACE_SECONDS = 1.0
"""How long a stopped node may go on in a process that runs nothing else, before that process ends."""


class Subprocesses:
    """The subprocesses of one worker. A task that finds none free waits, and keeps its claim."""

    def __init__(self, settings: Settings, worker: str) -> None:
        self._settings, self._worker = settings, worker
        self._lock = threading.Lock()
        self._free = MOST_SUBPROCESSES
        self._line: deque[Wakeup] = deque()
        self._draining = False

    def run(self, graph: str, attempt: Attempt) -> Perform:
        if attempt.spec.provisional:  # It could keep the task that it waits for from getting a place.
            yield from attempt.end(Outcome("deferred"))
            return None
        if not (yield from self._take_place(attempt)):
            yield from attempt.evict()
            return None
        try:
            exit_code = self._run_child(graph, attempt)
        finally:
            with self._lock:
                self._free += 1
                self._wake_first()
        attempt.take_over()
        if (yield from attempt.end(Outcome("crashed"))):  # Refused if the child has reported an outcome.
            log.warning("task killed its process", exit_code=exit_code)
            return NodeFailed("The task killed its process.", type="WorkerLost")
        return None

    def drain(self) -> None:
        """Leave the tasks that are still waiting to other workers."""
        with self._lock:
            self._draining = True
            self._wake_first()

    def _take_place(self, attempt: Attempt) -> Routine[bool]:
        attempt.on_stop((turn := Wakeup()).set)
        self._line.append(turn)
        while True:
            with self._lock:
                wanted = not attempt.stopped and not self._draining
                if not wanted or (self._free and self._line[0] is turn):
                    self._free -= wanted
                    self._line.remove(turn)
                    self._wake_first()
                    return wanted
            yield Wait(turn)

    def _wake_first(self) -> None:
        if self._line:
            self._line[0].set()

    def _run_child(self, graph: str, attempt: Attempt) -> int:
        log.warning("task outlived two workers, running it in a process of its own")
        background.about_to_block()
        # -P keeps files in the current folder from standing in for modules.
        command = [sys.executable, "-P", "-m", f"{__package__}.supervision"]
        environment = os.environ | self._settings.environment()
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True) as child:
            attempt.on_stop(lambda: background.after(GRACE_SECONDS, child.kill))
            child.communicate(json.dumps([self._worker, graph, attempt.claim]))
        return child.returncode
