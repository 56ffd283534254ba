"""A coordinator's first process, which runs none of the users' code, and so outlives whatever that does."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from ..logs import log
from ..process.descendants import children_of, kill_trees
from .board import Board, Entry, Stage
from .link import (
    MAIN,
    SPARE,
    Assign,
    Begin,
    Link,
    Post,
    Quarantine,
    Ready,
    Recover,
    Recovered,
    Replace,
    Started,
    Stop,
)
from .notes import Note
from .starvation import StarvationMeter

TICK_SECONDS, URGENT_TICK_SECONDS = 0.1, 0.01
"""The second is for the moments in which runs wait for a dead child's successor."""

STALL_SECONDS = 0.3
"""How long a call may leave the main process without a pulse."""

QUARANTINE_SECONDS = 600.0
"""How long a graph stays out of the main process after its latest offence."""

QUARANTINE_PROCESSES = 4
"""Each imports the app. Further graphs share these."""

RESTART_SECONDS = 1.0
"""The pause after a child that could not start."""

EXIT_SECONDS = 10.0
"""How long a child may take to end once its work is done. Python waits for any thread of users' code."""

_MOST_NOTES = 200
"""For one death. Few enough that sending them to a process which hangs cannot block."""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


@dataclass(eq=False)
class _Child:
    pid: int
    post: Post
    """With the supervisor's end of the link."""
    starvation: StarvationMeter
    ready: bool = False
    frozen: bool = False
    wants_successor: bool = False
    leaving: bool = False
    recovering: bool = False
    pulse: float = 0
    silences: dict[Entry, float] = field(default_factory=dict)
    """For each call that is under way, how long it has gone on without a pulse."""
    hung: bool = False
    lingered: float = 0
    """How long it has held no lease since it was told to stop."""


class Supervisor:
    """Forks the processes that do a coordinator's work, and replaces one that dies, hangs or asks for it.

    It has one thread, and never imports the app or talks to Redis, so forking it is safe and quick.
    """

    def __init__(self, callback_seconds: float, stopping: threading.Event) -> None:
        self._patience, self._stopping = max(callback_seconds, STALL_SECONDS), stopping
        self._children: list[_Child] = []
        self._quarantined: dict[str, int] = {}
        self._offended: dict[str, float] = {}
        self._deaths: list[Recover] = []
        """Each stays until it is answered, since the main process may die of another run meanwhile."""
        self._start_at = 0.0
        self._starting = True
        self._keeps_spare = False
        self._orphans = self._newly_adopted = children_of(os.getpid())
        """Children of this process that it did not fork: since two ticks ago, and since the last."""

    def run(self) -> Post | None:
        """Like `os.fork`, this returns in each child, with its post. Here it gives None once all have ended.

        If the first child cannot start, it has said why, and this exits with the same code.
        """
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # The programs that a child has started pass to this process.
        post, ticked = self._fork(MAIN, first=True), time.monotonic()
        while post is None:
            stopping = self._stopping.is_set()
            self._receive()
            # Time in which this process did not run is left out, since its children were likely frozen too.
            seconds, ticked = min(time.monotonic() - ticked, 1.5 * TICK_SECONDS), time.monotonic()
            for child in list(self._children):
                if self._is_running(child):
                    self._watch(child, seconds)
            self._reap_orphans()
            self._end_quarantines()
            for child in self._children:
                self._direct(child, stopping)
            if stopping and not self._children:
                break
            if not self._stopping.is_set() and (number := self._vacancy()) is not None:
                post = self._fill(number)
        return post

    def _fill(self, number: int) -> Post | None:
        for spare in self._staying(SPARE):
            if spare.ready and not spare.frozen:
                spare.post = spare.post._replace(number=number, quarantined=dict(self._quarantined))
                spare.post.link.send(Begin(number, self._quarantined, self._starting))
                return None
        return self._fork(number)

    def _fork(self, number: int, first: bool = False) -> Post | None:
        ours, theirs = multiprocessing.Pipe()
        post = Post(number, dict(self._quarantined), first, self._starting, Link(theirs), Board())
        gc.freeze()  # Or the child's collector would write to, and so copy, every page that the two share.
        if pid := os.fork():
            theirs.close()
            self._children.append(_Child(pid, post._replace(link=Link(ours)), StarvationMeter(pid)))
            return None
        for connection in (ours, *(child.post.link.connection for child in self._children)):
            connection.close()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # A child that hangs could not notice its link closing.
        return post

    def _receive(self) -> None:
        """Wait for one tick at most, and act on the children's messages."""
        links = {child.post.link.connection: child for child in self._children}
        still_open = [connection for connection in links if not connection.closed]
        urgent = len(still_open) < len(links) or self._deaths
        multiprocessing.connection.wait(still_open, URGENT_TICK_SECONDS if urgent else TICK_SECONDS)
        for connection, child in links.items():
            while not connection.closed and connection.poll():
                match child.post.link.receive():
                    case Ready(worth_a_spare):
                        child.ready = True
                        self._keeps_spare |= worth_a_spare
                    case Started():
                        self._starting = False
                    case Quarantine(graph):
                        self._quarantine(graph)
                    case Replace():
                        child.wants_successor = True
                    case Recovered(holder):
                        self._deaths = [death for death in self._deaths if death.holder != holder]
                        child.recovering = False
                    case None:
                        connection.close()

    def _is_running(self, child: _Child) -> bool:
        pid, status = os.waitpid(child.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if pid and (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
            child.frozen = os.WIFSTOPPED(status)
        elif pid:
            self._children.remove(child)
            child.post.link.connection.close()
            if status or child.wants_successor:
                kill_trees(self._adopted() - self._orphans)
            self._on_end(child, os.waitstatus_to_exitcode(status))
            return False
        return not child.frozen

    def _adopted(self) -> set[int]:
        return children_of(os.getpid()) - {child.pid for child in self._children}

    def _reap_orphans(self) -> None:
        adopted = self._adopted()
        # A child hands over its programs as it dies, a moment before `waitpid` shows its end.
        self._orphans, self._newly_adopted = adopted & self._newly_adopted, adopted
        for pid in adopted:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def _watch(self, child: _Child, seconds: float) -> None:
        """Kill a child that hangs in a call, or that cannot end because users' code is still running."""
        entries, pulse = child.post.board.entries(), child.post.board.pulse
        before = child.silences if pulse == child.pulse else {}
        child.pulse = pulse
        if any(entry in before for entry in entries):
            seconds -= child.starvation.read()  # A machine that is overloaded is no fault of the call.
        else:
            child.starvation.reset()
        child.silences = {
            each: max(before[each] + seconds, 0) if each in before else 0 for each in entries if each.call
        }
        limit = STALL_SECONDS if child.post.number == MAIN else self._patience
        for entry, silence in child.silences.items():
            if silence >= STALL_SECONDS and entry.graph in self._offended:
                self._offended[entry.graph] = time.monotonic()
            if silence >= limit:
                child.hung = True
                os.kill(child.pid, signal.SIGKILL)
        if child.leaving and not entries:
            child.lingered += seconds
            if child.lingered > (self._patience if child.wants_successor else EXIT_SECONDS):
                os.kill(child.pid, signal.SIGKILL)

    def _on_end(self, child: _Child, code: int) -> None:
        """Blame the runs that the child was planning, and have all its leases released."""
        cause = f"the signal {signal.strsignal(-code)!r}" if code < 0 else f"the exit code {code}"
        if (self._starting or not child.ready) and not child.leaving:
            if child.post.first and not child.ready:
                sys.exit(code if code >= 0 else 128 - code)
            self._start_at = time.monotonic() + RESTART_SECONDS
        entries = child.post.board.entries()
        blamed = planning = [entry for entry in entries if entry.stage in (Stage.PLANNING, Stage.ALONE)]
        event, alone = "process died while it planned a run", False
        if child.hung:
            event, cause = "process hung while it planned a run, and was killed", ""
            blamed = _may_have_hung(planning, child.pulse)
            # A call that had the process to itself for its whole time limit needs no second trial.
            alone = len(planning) == 1 and child.post.number != MAIN and not child.wants_successor
        if code and not blamed and not child.leaving:
            log.error("process ended, starting another", pid=child.pid, cause=cause)
        notes = []
        for entry in blamed:
            known = {name: text for name, text in (("call", entry.call), ("cause", cause)) if text}
            log.error(event, run=entry.run_id, graph=entry.graph, pid=child.pid, **known)
            notes.append((entry, Note(alone or entry.stage is Stage.ALONE, entry.call, cause).text()))
            self._quarantine(entry.graph)
        if child.ready and (code or entries):
            committing = [entry.run_id for entry in entries if entry.stage is Stage.COMMITTING]
            self._deaths.append(Recover(child.post.board.holder, notes[:_MOST_NOTES], committing))

    def _quarantine(self, graph: str) -> None:
        self._offended[graph] = time.monotonic()
        if graph not in self._quarantined:
            load = Counter(self._quarantined.values())
            self._quarantined[graph] = min(
                range(1, QUARANTINE_PROCESSES + 1), key=lambda number: load[number]
            )
            log.warning("graph is quarantined", graph=graph)

    def _end_quarantines(self) -> None:
        for graph, offended in list(self._offended.items()):
            if time.monotonic() > offended + QUARANTINE_SECONDS:
                del self._offended[graph], self._quarantined[graph]
                log.info("graph is no longer quarantined", graph=graph)

    def _direct(self, child: _Child, stopping: bool) -> None:
        """Tell a child whatever has changed for it."""
        link, number = child.post.link, child.post.number
        if child.leaving or child.frozen:
            return
        replaced = child.wants_successor and any(each.ready for each in self._staying(number))
        if stopping or replaced or number not in self._numbers():
            child.leaving = True
            if child.ready:
                link.send(Stop(coordinator_goes_on=not stopping))
            else:
                os.kill(child.pid, signal.SIGKILL)
            return
        if child.ready and number != SPARE and child.post.quarantined != self._quarantined:
            child.post = child.post._replace(quarantined=dict(self._quarantined))
            link.send(Assign(self._quarantined))
        if child.ready and number == MAIN and self._deaths and not child.recovering:
            child.recovering = True
            link.send(self._deaths[0])

    def _vacancy(self) -> int | None:
        """The number of a process to start. A number has two at most, while one replaces the other."""
        if time.monotonic() >= self._start_at:
            for number in self._numbers():
                if (
                    not self._staying(number)
                    and sum(each.post.number == number for each in self._children) < 2
                ):
                    return number
        return None

    def _numbers(self) -> list[int]:
        return [MAIN, *self._quarantined.values(), *([SPARE] if self._keeps_spare else [])]

    def _staying(self, number: int) -> list[_Child]:
        return [
            child
            for child in self._children
            if child.post.number == number and not child.wants_successor and not child.leaving
        ]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _may_have_hung(entries: list[Entry], pulse: float) -> list[Entry]:
    """The calls of those graphs that had one under way at the last pulse, or made the first one after it."""
    calls = [entry for entry in entries if entry.call]
    onset = min((call.called_at for call in calls if call.called_at > pulse), default=pulse)
    graphs = {call.graph for call in calls if call.called_at <= onset}
    return [call for call in calls if call.graph in graphs]
