"""Runs the tasks that have lost two workers in subprocesses, where they cannot take the worker down."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import threading
from functools import partial
from itertools import islice

from ..errors import NodeFailed
from ..execution.attempt import Attempt
from ..execution.runner import Perform
from ..logs import log
from ..process.descendants import children_of, kill_trees
from ..process.settings import Settings
from ..protocol.messages import Outcome
from ..streams import background
from ..streams.routines import Wait, Wakeup

MOST_SUBPROCESSES = 4
"""Each is an interpreter with the user's module, and all of a dead worker's tasks may need one."""

LARGEST_GROUPS = {2: sys.maxsize, 3: 64, 4: 8}
"""By the processes that a task has lost, how many tasks may share its next. After these it runs alone."""

GATHER_SECONDS = 0.25
"""How long a task waits for the other tasks of its dead worker, so that they can be spread evenly."""

GRACE_SECONDS = 1.0
"""How long a stopped node may go on in a process that can be replaced, before that process ends."""


class _Suspect(Wakeup):
    """Set once its subprocess has ended, or once it needs none any more."""

    exit_code: int | None = None
    was_alone = False

    def __init__(self, graph: str, attempt: Attempt) -> None:
        self.graph, self.attempt = graph, attempt


class Subprocesses:
    """The subprocesses of one worker. A task that finds none free waits, and keeps its claim.

    Most suspects are bystanders, and one by one they could take hours. So they share subprocesses, in groups
    that shrink with each crash until the task that causes it is alone.
    """

    def __init__(self, settings: Settings, worker: str) -> None:
        self._settings, self._worker = settings, worker
        self._lock = threading.Lock()
        self._free = MOST_SUBPROCESSES
        self._waiting: list[_Suspect] = []
        self._gathering = self._draining = False

    def run(self, graph: str, attempt: Attempt) -> Perform:
        if attempt.spec.provisional:  # It could keep the task that it waits for from getting a subprocess.
            yield from attempt.end(Outcome("deferred"))
            return None
        suspect = _Suspect(graph, attempt)
        # The attempt is also stopped once its subprocess has reported, since the claim is then over.
        attempt.on_stop(suspect.set)
        with self._lock:
            self._waiting.append(suspect)
            if not self._gathering:
                self._gathering = True
                background.after(GATHER_SECONDS, self._start_groups)
        yield Wait(suspect)
        if attempt.stopped:
            return None
        attempt.take_over()
        if suspect.exit_code is None:
            yield from attempt.evict()
        # The store refuses this outcome if the subprocess has reported one.
        elif (yield from attempt.end(Outcome("crashed" if suspect.was_alone else "lost"))):
            what = "killed its process" if suspect.was_alone else "lost a process that it shared"
            log.warning(f"task {what}", exit_code=suspect.exit_code)
            return NodeFailed(f"The task {what}.", type="WorkerLost")
        return None

    def drain(self) -> None:
        """Leave the tasks that are still waiting to other workers."""
        self._draining = True
        self._start_groups()

    def _start_groups(self) -> None:
        with self._lock:
            self._gathering = False
            waiting = [each for each in self._waiting if not each.attempt.stopped]
            while waiting and self._draining:
                waiting.pop().set()
            while waiting and self._free:
                crashes = waiting[0].attempt.spec.crashes
                size = min(LARGEST_GROUPS.get(crashes, 1), math.ceil(len(waiting) / self._free))
                group = set(islice((each for each in waiting if each.attempt.spec.crashes == crashes), size))
                waiting = [each for each in waiting if each not in group]
                self._free -= 1
                background.spawn(partial(self._serve, group))
            self._waiting = waiting

    def _serve(self, group: set[_Suspect]) -> None:
        exit_code = -1  # For a process that could not be started.
        try:
            exit_code = self._run_subprocess(group)
        finally:
            for each in group:
                each.exit_code, each.was_alone = exit_code, len(group) == 1
                each.set()
            with self._lock:
                self._free += 1
            self._start_groups()

    def _run_subprocess(self, group: set[_Suspect]) -> int:
        for each in group:
            log.warning("task outlived two workers, running it in a subprocess", **each.attempt.log_fields())
        # -P keeps files in the current folder from standing in for modules.
        command = [sys.executable, "-P", "-m", f"{__package__}.supervision"]
        environment = os.environ | self._settings.environment()
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True) as child:
            wanted = set(group)

            def kill() -> None:
                if child.poll() is None:
                    kill_trees(children_of(child.pid))
                    child.kill()

            def forget(suspect: _Suspect) -> None:
                wanted.discard(suspect)
                if not wanted:
                    background.after(GRACE_SECONDS, kill)

            for each in group:
                each.attempt.on_stop(partial(forget, each))
            child.communicate(
                json.dumps([self._worker, [[each.graph, each.attempt.claim] for each in group]])
            )
        return child.returncode
