"""The contract that the memory, file and Redis stores all meet, split by who calls what.

Each method is one atomic step, and each write is safe to repeat: a caller whose connection broke cannot
know whether its write was applied. A lost race is a return value. Time is the store's own clock.
Redis does large jobs in pages: a commit is atomic at any size, but a long read may see changes between pages.
Any method may raise `StoreUnavailable`. A method that is asked for a run or a thread which is damaged, or of
a newer format, raises `UnreadableRecord`; listings, leases and sweeps pass over such runs.

A store knows a run's tenant by the prefix of its id, and a thread by its space. See `protocol.tenants`.

The callback of a `watch_` method must be quick. A call may be lost, so a watcher also reads now and then.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal, Protocol

from ..errors import OrchestratorError
from ..protocol.records import (
    Admission,
    Cancellation,
    Charge,
    Claim,
    Commit,
    Dispatch,
    Entry,
    Lease,
    LogEntry,
    Member,
    Report,
    RunRecord,
    ScheduleRecord,
    Status,
    StrandedRuns,
    Submission,
    Sweep,
    TaskRecord,
    ThreadRecord,
    Value,
)

RETRY_SECONDS = 0.25
"""How long a caller waits before it repeats a call that raised `StoreUnavailable`."""

Unsubscribe = Callable[[], None]

Claimed = tuple[str, int] | None
"""What a claim came to: the task's spec and the length of the log, or None if it failed."""

Committed = list[Dispatch] | OrchestratorError | None
"""What one commit of a batch came to: the tasks to send, the error that it met, or None if it was refused."""


class StoreBase(Protocol):
    """What every role has."""

    lease_seconds: float
    """How long a lease taken through this object lasts without renewal."""

    @property
    def connection_epoch(self) -> int:
        """Changes before any reply from a server that may have lost writes, by a restart or a failover."""

    def close(self) -> None:
        """Free connections and threads."""


class RunReader(StoreBase, Protocol):
    """Reads and watches runs and threads. Reading changes nothing, and upgrades nothing."""

    def run(self, run_id: str) -> RunRecord | None: ...

    def runs(
        self,
        *,
        status: Status | None = None,
        graph: str | None = None,
        thread: str | None = None,
        tags: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        before: RunRecord | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """The runs that pass every filter, newest first. The cost is at most that of the shortest index.

        With `thread`, `graph` is the thread's space. `tags` are those of `Attributes`. A run may have been
        created at `since`, but not at `until`. `before` is the last of the previous page.
        """

    def run_ids(self, status: Status) -> Iterator[str]:
        """The ids of all runs that have this status throughout, even of a newer format. Some may repeat."""

    def tagged(self, tag: str) -> Iterator[str]:
        """Like `run_ids`, for the runs that have a tag."""

    def oldest_message(self, run_id: str) -> str | None:
        """Until a coordinator has advanced the run, this is its `Submission.text`."""

    def reply(self, run_id: str, request_id: str) -> str | None:
        """The answer that a commit gave to a request."""

    def thread(self, space: str, thread: str) -> ThreadRecord | None: ...

    def threads(self, space: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        """A space's thread ids, in order."""

    def values(self, run_id: str, ids: Sequence[str], known: Collection[str] = ()) -> dict[str, Value]:
        """Those of `ids` that exist, and the bases that they rest on, short of any base in `known`."""

    def thread_values(self, space: str, thread: str, ids: Sequence[str]) -> dict[str, Value]:
        """Like `values`, for a thread whose runs may be gone."""

    def thread_bases(self, space: str, thread: str) -> dict[str, str | None]:
        """The id of each of a thread's values, with the id of its base."""

    def sizes(self, run_id: str, ids: Sequence[str]) -> list[int]:
        """About how many bytes each value takes, without its base. 0 if there is no such value."""

    def records(self, run_id: str, names: Sequence[str] | None = None) -> dict[str, str]:
        """Those of the named checkpoint records that exist, or all of them."""

    def tasks(self, run_id: str, ids: Sequence[str] | None = None) -> list[TaskRecord]:
        """Those of the named tasks that exist, or all of them."""

    def interrupts(self, run_id: str, ids: Sequence[str] | None = None) -> dict[str, str]:
        """Those of these interrupts that are open, or all."""

    def interrupted_runs(self, *, after: str | None = None, limit: int = 100) -> list[str]:
        """The ids of unfinished runs that have open interrupts, in order."""

    def counters(self, run_id: str) -> dict[str, int]:
        """The sums of a run's charges."""

    def counters_of(self, run_ids: Sequence[str]) -> list[dict[str, int]]:
        """The `counters` of each of some runs that `runs` has listed, in a round trip for each page."""

    def history(self, run_id: str, offset: int = 0, limit: int | None = None) -> list[str]: ...

    def recent_history(self, run_id: str, count: int) -> list[str]:
        """The last `count` entries of `history`. `count` is at least 1."""

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        """The entries that follow `after`."""

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        """Pass on each entry appended after this returns. An empty call means that some may be missed."""

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        """Call after a commit that changes the run's status or has replies, and after its deletion."""


class Submitter(StoreBase, Protocol):
    """What a client writes: new runs, requests to runs, and deletions."""

    def submit(self, submission: Submission) -> Admission:
        """Create a pending run and wake it. On a thread, "admitted" follows once the run holds it."""

    def post(self, run_id: str, request_id: str, text: str) -> bool:
        """Add an inbox message, once per request id, and wake the run. False if there is no such run."""

    def cancel(self, run: RunRecord, cancellation: Cancellation) -> bool:
        """Commit the status "cancelled" without a lease, which no earlier lease can then commit over.

        It halts the run, consumes no inbox message and leaves the thread as it is. It works when the store
        is full. False, changing nothing, if the run is finished or has changed since `run` was read.
        """

    def delete(self, run_id: str, *, off_thread: bool = False) -> bool:
        """Remove a run and all that names it. False, changing nothing, unless it is finished or absent,
        and neither holds nor is queued on its thread. `off_thread` waives the last condition."""

    def delete_thread(self, space: str, thread: str) -> bool:
        """Remove a thread, its values and its runs. False, changing nothing, while a turn holds it.

        The thread goes last, so a call that is cut short leaves it whole, with fewer of its oldest runs.
        """

    def delete_thread_values(self, space: str, thread: str, ids: Sequence[str], successor: str) -> int:
        """Remove values in this order, and give how many there were. It works when the store is full.

        It stops if the thread lacks the value `successor`, which makes them needless, as after a failover.
        """

    def delete_attached(self, prefix: str) -> None:
        """Remove the counts of a tenant's own rates, and what `RedisFiles` keeps for it beside the store."""


class Scheduler(StoreBase, Protocol):
    """What a coordinator needs to advance runs, and to act on what falls due."""

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        """Take a woken run of one of these graphs, blocking for up to `wait` seconds.

        No one else gets the run until this lease is committed, released or has run out. Inbox messages about
        a task that was since replaced or dropped are left out. A run is left for others if its format, its
        thread or one of its inbox messages is newer than this release.
        """

    def leases(self, graphs: Sequence[str], wait: float, most: int, holder: str = "") -> list[Lease]:
        """Like `lease`, for up to `most` runs (fewer than 256), those that have waited longest first.

        Graphs take turns within a batch, so no backlog hides another graph's run. A run whose lease is
        `suspect` comes alone. The tokens begin with `holder`.
        """

    def extend(self, lease: Lease) -> None:
        """Renew a lease that is still held."""

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        """Apply a commit, clear the inbox messages that it consumed, and mark as sent what the window allows.

        None if the run's version has moved on, the run is gone, or the store has lost the write that gave
        this lease. The run goes back in the inbox if it was woken meanwhile, or has more messages than the
        lease carried. The window bounds a run's tasks that are sent and unclaimed, for each queue; the
        claim that leaves it half empty wakes the run if more are waiting.
        """

    def commits(self, batch: Sequence[tuple[Lease, Commit]]) -> list[Committed]:
        """Like `commit` for each pair. A commit that fails gives its error, and stops no other."""

    def release(self, lease: Lease, delay: float) -> None:
        """Give a run back unchanged, to be offered again after `delay` seconds."""

    def release_all(self, holder: str) -> None:
        """Give back the runs that a dead process has leased, even if the replies never reached it."""

    def note(self, lease: Lease, text: str | None) -> None:
        """Set or remove this lease's one note, which the run's later leases get until there is a commit.

        It does nothing if the lease can no longer commit, and works when the store is full.
        """

    def strand(self, run: RunRecord, reason: str | None) -> None:
        """Set or clear `RunRecord.stranded`, unless the run is finished or has changed since it was read."""

    def sweep(self) -> Sweep:
        """Fire due timers, end task and inbox leases that ran out, reopen limits, and forget what expired.

        A client's task that nobody claims within a lease is lost too.
        """

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        """The queue's tasks that are overdue for a claim and were last sent before `sent_before`, if given.

        A task is overdue one lease after it was sent, and each re-send doubles that wait, up to a cap.
        A task may be left out until a sweep has found it overdue.
        """

    def check_room(self) -> None:
        """Raise `StoreUnavailable` unless the store takes writes now."""

    def watch_due(self, callback: Callable[[], None]) -> Unsubscribe:
        """Call when a timer, a limit, a schedule or a released run falls due in a second, or before all else.

        New leases and expiries call nobody, so a sweeper sleeps until `Sweep.next_due` or for one lease,
        whichever is less.
        """


class TaskStore(StoreBase, Protocol):
    """What a worker needs to run tasks."""

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> Claimed:
        """Start an attempt of a sent task under a lease. Gives its spec and the log's length.

        None if the task is not claimable. A task whose limit is used up waits, unsent, for room. Runs take
        turns at that room, and a task that has not waited gets only what those that have leave free.
        Without `log_start`, no entry is logged and no limit is used.
        """

    def claims(self, claims: Sequence[Claim], worker: str) -> list[Claimed | OrchestratorError]:
        """Like `claim` for each, in one round trip. One that is refused gives its error, and stops no other.

        The refusal may be one that `claim` would get past.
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
        the task done and frees its limits. `message` becomes an inbox message, which wakes the run unless
        it is `quiet` (see `TaskStart.group`). A gap in `seq` means that the store has lost a report, and ends
        the attempt as "lost". A process that takes over another's claim counts from `TAKEOVER_SEQ`.
        """

    def reports(self, reports: Sequence[Report]) -> list[bool | OrchestratorError]:
        """To `report` what `claims` is to `claim`."""

    def charge(self, run_id: str, charge: Charge) -> str | None:
        """Add to a run's counters, or else give the name of a counter that is at its ceiling.

        It needs no claim, because what an attempt has spent counts even if its result does not.
        """

    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        """Pass on the token of each of this worker's running claims that is fenced off or amended."""


class Fleet(StoreBase, Protocol):
    """The live processes, and how much work there is for them."""

    def register(self, member: Member) -> None:
        """List a process for three leases. A coordinator's graphs are registered for good."""

    def retire(self, member_id: str) -> None: ...

    def members(self) -> list[Member]: ...

    def graphs(self) -> list[str]:
        """Every graph name that was ever registered."""

    def backlog(self) -> dict[str, int]:
        """For each queue, how many tasks wait for a worker.

        Those are the tasks that are sent and unclaimed, and those that a window holds back behind them.
        """

    def limit_use(self, name: str) -> tuple[int, int]:
        """How many tasks run under a limit, and how many starts still count against its rate."""

    def counts(self, graph: str | None = None) -> dict[Status, int]:
        """How many runs have each status, in all or of one graph."""

    def totals(self, graph: str) -> dict[str, int]:
        """The models' counters, summed over all runs of a graph. A store in files starts them anew."""

    def stranded(self, examples: int) -> list[StrandedRuns]:
        """The runs that have `RunRecord.stranded`, by graph, with the oldest as examples.

        Redis adds the runs that have been due for a lease, in a format that is too new for every live
        coordinator of their graph. It finds at most a page of those, and names them all.
        """

    def warnings(self) -> list[str]:
        """A sentence for each way in which the store's server puts runs at risk, as far as can be seen."""


class ScheduleStore(StoreBase, Protocol):
    """Schedules, which clients and coordinators change by compare-and-set."""

    def now(self) -> float:
        """The time on the store's clock."""

    def schedule(self, schedule_id: str) -> ScheduleRecord | None: ...

    def schedules(self, *, after: str | None = None, limit: int = 100) -> list[ScheduleRecord]:
        """Schedules in the order of their ids."""

    def due_schedules(self, limit: int) -> list[ScheduleRecord]:
        """Those whose `due` has come, the earliest first."""

    def put_schedule(
        self, record: ScheduleRecord, replaces: str | None, outbox: Sequence[Submission] = ()
    ) -> bool:
        """Write a schedule and create the runs in `outbox`, leaving out any whose id is taken.

        False, changing nothing, unless the stored version is `replaces`, where None stands for no schedule.
        """

    def delete_schedule(self, schedule_id: str) -> None: ...


class Tables(StoreBase, Protocol):
    """Named tables of texts by key, which outlive runs. An entry that has expired is absent."""

    def tables(self) -> list[str]:
        """The names of the tables that have entries."""

    def entry(self, table: str, key: str) -> Entry | None: ...

    def entries(
        self, table: str, prefix: str = "", *, after: str | None = None, limit: int = 100
    ) -> dict[str, Entry]:
        """The entries whose keys start with `prefix`, in the order of their keys."""

    def put_entries(
        self,
        table: str,
        texts: Mapping[str, str | None],
        *,
        ttl: float | None = None,
        claim: Claim | None = None,
        if_absent: bool = False,
        expected: Mapping[str, str | None] | None = None,
    ) -> bool:
        """Write a few hundred entries at most, where None deletes. Deleting works when the store is full.

        False, writing nothing, if `claim` is given and is not current, or if a key of `expected` has another
        text, where None means absent. `if_absent` leaves any that exists.
        """

    def clear_entries(self, table: str, prefix: str = "") -> None:
        """Delete the entries whose keys start with `prefix`."""


class Store(RunReader, Submitter, Scheduler, TaskStore, Fleet, ScheduleStore, Tables, Protocol):
    """All of the roles. Code that needs only one role asks for that role."""
