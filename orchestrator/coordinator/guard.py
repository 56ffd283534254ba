"""Plans runs in such a way that users' code which hangs or crashes can be traced to its run."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..engine.reads import CallWatch
from ..engine.stepper import RunStepper
from ..errors import OrchestratorError, RunFailed
from ..logs import log
from ..planner.workspace import timed_out
from ..protocol.records import Commit, Lease
from ..store.roles import Scheduler
from ..streams import background
from .board import Board, Stage
from .notes import NOTES_TO_GO_ALONE, Note, convictions, is_hopeless

HANDOVERS_PER_STEP = 20
"""About how often the threads of one step must get hold of the interpreter."""


class Guard:
    """Stands between the inbox and the `RunStepper`. `notes` explains what becomes of a run that kills.

    `quarantine` is told of the graph of each run that has a note, and `on_overrun` of the graph of each call
    that has passed its deadline and is left running.
    """

    def __init__(
        self,
        store: Scheduler,
        stepper: RunStepper,
        board: Board,
        callback_seconds: float,
        *,
        main: bool,
        quarantine: Callable[[str], None],
        on_overrun: Callable[[str], None],
    ) -> None:
        self._store, self._stepper, self._main, self._quarantine = store, stepper, main, quarantine
        self.board, self.callback_seconds, self.on_overrun = board, callback_seconds, on_overrun
        self._taking_pulse = threading.Lock()
        self._changed = threading.Condition()
        self._planning = 0
        self._going_alone: list[str] = []
        """The tokens of the leases that are planned alone or wait for that, in order."""

    def plan(self, lease: Lease) -> Commit | None:
        """Like `RunStepper.plan`."""
        if lease.notes and is_hopeless(lease.notes):
            log.error("run is given up", run=lease.run.id, graph=lease.run.graph, deaths=len(lease.notes))
            failure = RunFailed(f"{len(lease.notes)} processes in a row died while they advanced the run.")
            return self._stepper.give_up(lease, failure)
        if lease.notes:
            self._quarantine(lease.run.graph)
            if self._main:
                self._store.release(lease, 0)
                return None
        self._enter(lease, alone := len(lease.notes) >= NOTES_TO_GO_ALONE)
        try:
            self.board.set_stage(lease, Stage.ALONE if alone else Stage.PLANNING)
            if not lease.suspect:
                return self._stepper.plan(lease, _Calls(self, lease))
            # The supervisor may die too, as when a container runs out of memory. Then this note remains.
            self._store.note(lease, Note(alone).text())
            try:
                return self._stepper.plan(lease, _Calls(self, lease))
            finally:
                self._store.note(lease, None)
        finally:
            self.board.set_stage(lease, Stage.HELD)
            self._leave(lease, alone)

    def _enter(self, lease: Lease, alone: bool) -> None:
        """Wait until the transition may begin, and keep its lease meanwhile."""

        def may_begin() -> bool:
            if alone:
                return not self._planning and self._going_alone[0] == lease.token
            return not self._going_alone

        if alone:
            with self._changed:
                self._going_alone.append(lease.token)
        while True:
            with self._changed:
                if self._changed.wait_for(may_begin, self._store.lease_seconds / 3):
                    self._planning += 1
                    return
            with suppress(OrchestratorError):
                self._store.extend(lease)

    def _leave(self, lease: Lease, alone: bool) -> None:
        with self._changed:
            self._planning -= 1
            if alone:
                self._going_alone.remove(lease.token)
            self._changed.notify_all()

    def take_pulse(self) -> float:
        """Gives the time of the latest pulse, and starts the next.

        A pulse needs the interpreter and the event loop, so pulses stop when users' code keeps either for
        itself. Deadlines then stand still, and the supervisor takes over. In the main process a pulse takes
        as long as a step would, so that threads which spin are noticed too.
        """
        if self._taking_pulse.acquire(blocking=False):
            for _ in range(HANDOVERS_PER_STEP if self._main else 0):
                time.sleep(0)
            background.event_loop().call_soon_threadsafe(self._show_pulse)
        return self.board.pulse

    def _show_pulse(self) -> None:
        self.board.pulse = time.monotonic()
        self._taking_pulse.release()


class _Calls(CallWatch):
    """Shows one transition's calls on the board, and refuses those that have killed a process."""

    def __init__(self, guard: Guard, lease: Lease) -> None:
        self._guard, self._lease = guard, lease
        self._fatal = {note.call: note for note in convictions(lease.notes)} if lease.notes else {}
        self._made: Counter[str] = Counter()

    @contextmanager
    def calling(self, name: str) -> Iterator[None]:
        # The planner is deterministic, so a call has the same number each time that the run is planned.
        self._made[name] += 1
        call = f"{name:.100} #{self._made[name]}"
        if note := self._fatal.get(call):
            if note.cause:
                raise ChildProcessError(f"it killed its process, which ended with {note.cause}.")
            raise timed_out(self._guard.callback_seconds)
        self._guard.board.set_call(self._lease, call)
        try:
            yield
        finally:
            self._guard.board.set_call(self._lease, "")

    def clock(self) -> float:
        return self._guard.take_pulse()

    def overran(self, name: str) -> None:
        log.warning(
            "call overran its time limit", run=self._lease.run.id, graph=self._lease.run.graph, call=name
        )
        self._guard.on_overrun(self._lease.run.graph)
