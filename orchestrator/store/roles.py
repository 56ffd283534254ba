"""The contract that the memory, file and Redis stores all meet.

Each method is one atomic step, and each write is safe to repeat: a caller whose connection broke cannot
know whether its write was applied. A lost race is a return value. Time is the store's own clock.
Any method may raise `StoreUnavailable`; one that meets a run of a newer format raises `UnreadableRecord`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, Protocol

from ..protocol.records import (
    Admission,
    Claim,
    Commit,
    Dispatch,
    Lease,
    LogEntry,
    Member,
    RunRecord,
    Status,
    Submission,
    Sweep,
    TaskRecord,
    ThreadRecord,
    Value,
)

Unsubscribe = Callable[[], None]


class Store(Protocol):
    lease_seconds: float
    """How long a lease taken through this object lasts without renewal."""

    @property
    def connection_epoch(self) -> int:
        """Changes before any reply from a server that may have lost writes, by a restart or a failover."""

    # Clients

    def submit(self, submission: Submission) -> Admission:
        """Create a pending run and wake it. On a thread, news of admission follows when its turn comes."""

    def post(self, run_id: str, request_id: str, text: str) -> bool:
        """Add news, once per request id, and wake the run. False if there is no such run."""

    def reply(self, run_id: str, request_id: str) -> str | None:
        """The answer that a commit gave to a request."""

    def delete(self, run_id: str) -> bool:
        """Remove a run and all that names it. False, changing nothing, unless it is finished or absent,
        and neither holds nor is queued on its thread."""

    def delete_thread(self, graph: str, thread: str) -> bool:
        """Remove a thread, its values and its runs. False, changing nothing, while a turn holds it."""

    # Reading

    def run(self, run_id: str) -> RunRecord | None: ...

    def runs(
        self,
        *,
        status: Status | None = None,
        graph: str | None = None,
        thread: str | None = None,
        before: RunRecord | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """Runs, newest first, from an index. `before` is the last of the previous page. `thread` needs
        `graph`."""

    def counts(self) -> dict[Status, int]:
        """How many runs have each status."""

    def thread(self, graph: str, thread: str) -> ThreadRecord | None: ...

    def threads(self, graph: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        """A graph's thread ids, in order."""

    def values(self, run_id: str, ids: Sequence[str], known: Collection[str] = ()) -> dict[str, Value]:
        """Those of `ids` that exist, and the bases that they rest on, short of any base in `known`."""

    def thread_values(self, graph: str, thread: str, ids: Sequence[str]) -> dict[str, Value]:
        """Like `values`, for a thread whose runs may be gone."""

    def records(self, run_id: str, names: Sequence[str] | None = None) -> dict[str, str]:
        """Those of the named checkpoint records that exist, or all of them."""

    def tasks(self, run_id: str, ids: Sequence[str] | None = None) -> list[TaskRecord]:
        """Those of the named tasks that exist, or all of them."""

    def interrupts(self, run_id: str) -> dict[str, str]: ...

    def interrupted_runs(self, *, after: str | None = None, limit: int = 100) -> list[str]:
        """The ids of unfinished runs that have questions, in order."""

    def history(self, run_id: str) -> list[str]: ...

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        """The entries that follow `after`."""

    # Watching. Callbacks must be quick. Delivery may fail, so a watcher also reads now and then.

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        """Pass on each entry appended after this returns. An empty call means that some may be missed."""

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        """Call after a commit that changes the run's status or has replies, and after its deletion."""

    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        """Pass on the token of each of this worker's running claims that is fenced off or amended."""

    # Coordinators

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        """Take a woken run of one of these graphs, blocking for up to `wait` seconds.

        No one else gets the run until this lease is committed, released or has run out. News of a claim
        that was since replaced or dropped is left out. A run of a newer format is left for others.
        """

    def extend(self, lease: Lease) -> None:
        """Renew a lease that is still held."""

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        """Apply a commit, clear the news that it consumed, and mark as sent what the window has room for.

        None if the run's version has moved on, the run is gone, or the store has lost the write that gave
        this lease. The run goes back in the inbox if it was woken meanwhile, or has more news than the
        lease carried. The window bounds a run's tasks that are sent and unclaimed, for each queue; the
        claim that leaves it half empty wakes the run if more are waiting.
        """

    def release(self, lease: Lease, delay: float) -> None:
        """Give a run back unchanged, to be offered again after `delay` seconds."""

    def sweep(self) -> Sweep:
        """Fire due timers, end task and inbox leases that ran out, reopen quotas, and forget expired runs.

        A client's task that nobody claims within a lease is lost too.
        """

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        """The queue's tasks that are overdue for a claim and were last sent before `sent_before`, if given.

        A task is overdue one lease after it was sent, and each re-send doubles that wait, up to a cap.
        """

    # Workers

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> tuple[str, int] | None:
        """Start an attempt of a sent task under a lease. Gives its spec and the log's length.

        None if the task is not claimable. One whose quota is used up waits, unsent, until there is room.
        Without `log_start`, no entry is logged and no quota is used.
        """

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        """Extend leases, and return the claims that are no longer current."""

    def report(
        self,
        claim: Claim,
        seq: int,
        *,
        log: Sequence[str] = (),
        values: Mapping[str, Value] | None = None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> bool:
        """Write on behalf of an attempt. False, writing nothing, if its claim is no longer current.

        `seq` numbers the attempt's reports from 1, so that a repeat is not applied twice. `final` makes
        the task done and frees its quotas. News wakes the run, unless it is `quiet` (see `TaskStart.group`).
        A store that has lost one of the attempt's reports ends the attempt at the next, as `lost`.
        """

    # The fleet

    def register(self, member: Member) -> None:
        """List a process for three leases. A coordinator's graphs are registered for good."""

    def retire(self, member_id: str) -> None: ...

    def members(self) -> list[Member]: ...

    def graphs(self) -> list[str]:
        """Every graph name that was ever registered."""

    def backlog(self) -> dict[str, int]:
        """For each queue, how many tasks are sent and unclaimed."""

    def close(self) -> None:
        """Free connections and threads."""
