"""The threads that take woken runs from the inbox and advance them."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..errors import UnreadableRecord
from ..logs import log
from ..protocol.records import Commit, Dispatch, Lease
from ..store.roles import Scheduler
from .board import Board, Stage
from .outage import Outage

T = TypeVar("T")


BATCH = 16
"""How many runs share the round trips that lease them, commit them and send their tasks."""

LEASE_WAIT_SECONDS = 0.5
"""How long one wait for a run blocks, and so how long stopping takes."""

BUSY_SECONDS = 0.01
"""How long every thread may be busy before another thread is started."""

LEASES_PER_GRAPH = 64
"""No more runs of a graph are leased while it has this many, so its slow code cannot take every thread."""

MAX_THREADS = 1024


class InboxConsumer:
    """One thread serves the inbox, since more would only compete for the interpreter.

    A user's slow condition holds a thread, so another starts whenever all have been busy for a moment, and
    takes over the rest of the batch. A thread ends when it comes free and finds another waiting for runs.
    """

    def __init__(
        self,
        store: Scheduler,
        graphs: Callable[[], Sequence[str]],
        plan: Callable[[Lease], Commit | None],
        send: Callable[[Sequence[Dispatch]], None],
        stopping: threading.Event,
        board: Board,
        on_commit: Callable[[Lease, Commit], None] | None = None,
    ) -> None:
        """`graphs` gives those to serve now. `on_commit` is told of each commit that was applied, before its
        tasks are sent.
        """
        self._store, self._graphs, self._stopping = store, graphs, stopping
        self._plan, self._send, self._on_commit, self._board = plan, send, on_commit, board
        self._held: Counter[str] = Counter()
        """How many leases each graph has here."""
        self._crowded = False
        """Whether the latest request for leases left out a graph that has too many."""
        self._leased: deque[Lease] = deque()
        self._planned: deque[tuple[Lease, Commit]] = deque()
        self._outage = Outage(store, stopping)
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._busy = 0
        self._transitions = 0
        self._active = threading.Event()

    def serve(self) -> None:
        """Block until `stopping` is set and every transition that was begun is over."""
        with self._lock:
            self._add_thread()
        # This thread polls for held-up work, so that a transition need not pay for waking it.
        while not self._stopping.is_set():
            if not self._active.wait(LEASE_WAIT_SECONDS):
                continue
            transitions = self._transitions
            time.sleep(BUSY_SECONDS)
            with self._lock:
                if transitions != self._transitions:
                    continue
                held_up = self._busy == len(self._threads) or self._leased or self._planned
                if self._busy == 0:
                    self._active.clear()
                elif held_up:  # Doubling gets through a batch of slow runs in a few rounds.
                    for _ in range(min(self._busy, len(self._leased) + 1, MAX_THREADS - len(self._threads))):
                        self._add_thread()
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="inbox", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _work(self) -> None:
        while not self._stopping.is_set():
            worked = self._outage.retrying(self._advance_batch)
            with self._lock:
                # The thread that waits for runs is not waiting for those of a crowded graph.
                needed = worked and self._crowded
                if len(self._threads) - self._busy > 1 and not needed:
                    self._threads.remove(threading.current_thread())
                    return

    def _advance_batch(self) -> bool:
        """False if there was nothing to do."""
        if not (self._leased or self._planned or self._lease_batch()):
            return False
        with self._lock:
            self._busy += 1
            if not self._active.is_set():
                self._active.set()
        try:
            for lease in _drain(self._leased):
                self._transitions += 1
                commit = None
                try:
                    commit = self._plan(lease)
                finally:
                    if commit:
                        self._planned.append((lease, commit))
                    else:
                        self._forget([lease])
            if batch := list(_drain(self._planned)):
                try:
                    self._commit(batch)
                finally:
                    self._forget([lease for lease, _ in batch])
        finally:
            with self._lock:
                self._busy -= 1
        return True

    def _lease_batch(self) -> bool:
        served = self._graphs()
        graphs = [graph for graph in served if self._held.get(graph, 0) < LEASES_PER_GRAPH]
        self._crowded = len(graphs) < len(served)
        if not graphs:
            self._stopping.wait(LEASE_WAIT_SECONDS)
            return False
        leases = self._store.leases(graphs, LEASE_WAIT_SECONDS, BATCH, self._board.holder)
        with self._lock:
            for lease in leases:
                self._held[lease.run.graph] += 1
                self._board.add(lease)
        self._leased.extend(leases)
        return bool(leases)

    def _forget(self, leases: Sequence[Lease]) -> None:
        with self._lock:
            for lease in leases:
                self._held[lease.run.graph] -= 1
                self._board.remove(lease)

    def _commit(self, batch: Sequence[tuple[Lease, Commit]]) -> None:
        for lease, _ in batch:
            self._board.set_stage(lease, Stage.COMMITTING)
        outcomes = self._store.commits(batch)
        for (lease, commit), outcome in zip(batch, outcomes, strict=True):
            if self._on_commit and isinstance(outcome, list):
                self._on_commit(lease, commit)
        # If the send fails, or the whole coordinator dies before it, a sweep sends the tasks.
        self._send([task for outcome in outcomes if isinstance(outcome, list) for task in outcome])
        for outcome in outcomes:
            if isinstance(outcome, UnreadableRecord):
                log.error("run cannot be written", error=str(outcome))
            elif isinstance(outcome, Exception):
                raise outcome


def _drain(shared: deque[T]) -> Iterator[T]:
    """Takes one item at a time, so that other threads can take the rest."""
    while True:
        try:
            item = shared.popleft()
        except IndexError:
            return
        yield item
