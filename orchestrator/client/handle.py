"""All that can be done with one run, as routines. `Run` and `AsyncRun` are thin wrappers around it."""

from __future__ import annotations

import math
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .. import limits
from ..errors import (
    ConcatError,
    IncompatibleGraph,
    Interrupted,
    InvalidInput,
    LimitExceeded,
    NodeFailed,
    OrchestratorError,
    RunConflict,
    StreamRetracted,
    UnencodableValue,
    UnknownInterrupt,
    UnreadableRecord,
    error_from_json,
)
from ..execution.waits import check_signal_name
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import Plan
from ..protocol.evaluation import Evaluator
from ..protocol.events import EventRecord
from ..protocol.expressions import value_ids
from ..protocol.format import read, write
from ..protocol.ids import ValueId
from ..protocol.messages import InterruptRecord, Reply, Request, Summary
from ..protocol.pruning import refuse_if_pruned
from ..protocol.records import RunRecord, Status
from ..protocol.scopes import HistoryEntry
from ..protocol.summaries import stored_summary
from ..protocol.tenants import prefix_of
from ..protocol.usage import RunUsage, usage_of
from ..store.tail import RECHECK_SECONDS
from ..streams.routines import Routine, Wakeup
from ..values.codec import Codec, Tree, dumps, plain
from .following import Follower, OutputEvent, parse_cursor
from .session import RunWaiter, Session, chosen_id, codec_of, unknown_run
from .views import EVENT_KINDS, Checkpoint, Interrupt

UNSET: Any = object()

_MAX_NAME_LENGTH = 1000


class Handle:
    """One client's access to one run. The methods that `Run` wraps are described there."""

    def __init__(self, session: Session, run_id: str, plan: Plan | None = None) -> None:
        self.session, self.id, self.plan = session, run_id, plan
        self._store = session.store
        self._thread: str | None = UNSET
        self._seen: list[str] = []
        """The ids of the interrupts that this handle last saw. `resume(value)` settles no other."""
        self._answered = False
        """Whether this handle has resumed the run since then, so that `status` must look for new ones."""

    def of(self, graph: str, thread: str | None) -> Handle:
        """Note the run's graph and thread, which saves reading them from the store."""
        self.plan, self._thread = self.session.plan(graph, self.plan), thread
        return self

    @property
    def thread(self) -> str | None:
        if self._thread is UNSET:
            self.record()
        return self._thread

    # Reading

    def record(self) -> RunRecord:
        run = self.session.record(self.id)
        self.of(run.graph, run.thread)
        return run

    def status(self) -> Status:
        status = self.record().status
        if status is Status.PAUSED and self._answered:
            self.interrupts()
        return status

    def interrupts(self) -> list[Interrupt]:
        run = self.record()
        found = [] if run.status.finished else open_interrupts(self.session, run, self.plan)
        if found:
            self._seen, self._answered = [each.id for each in found], False
        return found

    def usage(self) -> RunUsage:
        self.record()
        return usage_of(self._store.counters(self.id))

    def history(self, offset: int = 0, limit: int | None = None) -> list[Checkpoint]:
        for number in (offset, 0 if limit is None else limit):
            if type(number) is not int or not 0 <= number < 2**53:
                raise InvalidInput(f"offset= and limit= take whole numbers, 0 or more, not {number!r:.80}.")
        self.record()
        return [Checkpoint(e.step, e.time, e.nodes, _next(e)) for e in self._history(offset, limit)]

    def state(self, step: int | None) -> Any:
        version = stored_summary(self.record()).state
        if step is not None:
            states = {entry.step: entry.state for entry in self._history()}
            if step not in states:
                known = f"steps {min(states)} to {max(states)}" if states else "no step yet"
                raise RunConflict(f"Run {self.id!r} has no step {step!r}. Its history has {known}.")
            version = states[step]
        if version is None:
            return None
        with self.noticing_prune(version):
            return self.decode(self.session.values(self.id).tree(version)[ROOT_LAYER])

    @contextmanager
    def noticing_prune(self, *needed: ValueId) -> Iterator[None]:
        """Say so if a value is missing because of a prune. By default the run's last state is needed."""
        try:
            yield
        except UnreadableRecord:
            versions = needed or [stored_summary(self.record()).state]
            refuse_if_pruned(self.id, versions, partial(self._store.sizes, self.id))
            raise

    def _history(self, offset: int = 0, limit: int | None = None) -> list[HistoryEntry]:
        texts = self._store.history(self.id, offset, limit)
        return [read(HistoryEntry, text, skip_unknown=True) for text in texts]

    def decode(self, tree: Tree) -> Any:
        return self.session.codec(self.plan, self.id).decode(tree, lenient=True)

    # Waiting

    def result(self, timeout: float | None) -> Routine[Any]:
        waiter, wakeup = RunWaiter(self.session, self.id, timeout), Wakeup()
        unsubscribe = self._store.watch_run(self.id, wakeup.set)
        try:
            while True:
                run = yield from waiter.retrying(self.record)
                if (yield from waiter.retrying(partial(self._succeeded, run))):
                    return (yield from waiter.retrying(partial(self._result, stored_summary(run))))
                yield from waiter.pause(wakeup, RECHECK_SECONDS)
        finally:
            unsubscribe()

    def _succeeded(self, run: RunRecord) -> bool:
        """False while the run goes on. Raises if it is paused, failed or cancelled."""
        if run.status is Status.PAUSED:
            found = self.interrupts()
            if self.record().status is not Status.PAUSED:  # Somebody has just resumed it.
                return False
            where = f" at {', '.join(dict.fromkeys(repr(each.node) for each in found))}" if found else ""
            raise Interrupted(
                f"Run {self.id!r} is paused{where}. Call resume() on this error's `run` to go on.",
                run_id=self.id,
                interrupts=found,
                run=self.session.wrap(self),
            )
        if run.status in (Status.FAILED, Status.CANCELLED):
            raise self._error(stored_summary(run).error or {})
        return run.status is Status.SUCCEEDED

    def _result(self, summary: Summary) -> Any:
        if summary.error:
            raise self._error(summary.error)
        assert summary.result
        values = self.session.values(self.id)
        try:
            with self.noticing_prune(*value_ids(summary.result)):
                return self.decode(Evaluator(values, self.plan).whole(summary.result))
        except IncompatibleGraph as error:
            raise ConcatError(
                f"Joining the chunks of run {self.id!r} needs their classes. "
                "Attach with client.run(id, graph), or read them with stream().",
                run_id=self.id,
            ) from error

    def _error(self, data: dict[str, Any]) -> OrchestratorError:
        error = error_from_json(data, run_id=self.id)
        cause = self.session.causes.get(self.id)
        if isinstance(error, NodeFailed) and isinstance(cause, NodeFailed) and cause.args == error.args:
            error.__cause__ = cause.__cause__
        return error

    def events(
        self,
        after: str | None,
        output: bool,
        nodes: Collection[str] | None,
        kinds: Collection[str] | None,
        follow: bool,
    ) -> Routine[RunRecord]:
        parse_cursor(after)
        paths = tuple(f"{node}/" for node in _several(nodes) or ())
        named = _several(kinds)
        if unknown := [kind for kind in named or () if kind not in EVENT_KINDS]:
            raise InvalidInput(f"There is no kind of event {unknown[0]!r}. Use {', '.join(EVENT_KINDS)}.")

        def wanted(record: EventRecord) -> bool:
            return (named is None or record.kind in named) and (
                nodes is None or f"{record.node or ''}/".startswith(paths)
            )

        follower = Follower(self.session, self.id, self.plan, follow)
        return self._following((follower.output_events if output else follower.events)(after, wanted))

    def _following(self, routine: Routine[RunRecord]) -> Routine[RunRecord]:
        with self.noticing_prune():
            return (yield from routine)

    def chunks(self) -> Routine[None]:
        """Yield the result's chunks. Void chunks are skipped, unless some of them were already yielded."""
        follower, waiter = Follower(self.session, self.id, self.plan), RunWaiter(self.session, self.id)
        void = set(stored_summary((yield from waiter.retrying(self.record))).void)
        given: set[str] = set()
        cursor = None

        def give(batch: list[tuple[str, OutputEvent]]) -> Routine[None]:
            nonlocal cursor
            for _, (_, record, names) in batch:
                if record.kind == "attempt_retracted":
                    void.update(names)
            chunks = []
            for _, (_, record, names) in batch:
                if record.kind == "chunk" and names[0] not in void:
                    given.add(names[0])
                    chunks.append(record.data)
                elif record.kind == "attempt_retracted" and not given.isdisjoint(names):
                    yield from follower.decoding(follower.decode, chunks)
                    raise StreamRetracted(
                        f"The chunks so far from run {self.id!r} are void: the attempt that made them did "
                        "not finish. Call stream() on this error's `run` for the valid ones, from the start.",
                        run_id=self.id,
                        node=record.node,
                    )
            cursor = batch[-1][0] if batch else cursor
            yield from follower.decoding(follower.decode, chunks)

        while True:
            try:
                run = yield from self._following(follower.output(cursor, give))
            except StreamRetracted as error:
                error.run = self.session.wrap(self)
                raise
            if (yield from waiter.retrying(partial(self._succeeded, run))):
                return

    # Requests

    def resume(
        self, value: Any, answers: Mapping[str, Any] | None, state: Any, by: str | None
    ) -> Routine[None]:
        checked_sender(by)
        if value is not UNSET and answers is not None:
            raise TypeError("resume takes one value or answers=, not both.")
        if answers is not None and not (
            isinstance(answers, Mapping) and all(isinstance(name, str) for name in answers)
        ):
            raise InvalidInput("answers= takes a dict from the `id` of each interrupt to its answer.")
        if answers is not None and not answers:
            raise InvalidInput("answers= is empty. Give each answer under the id of its interrupt.")
        if not self._seen and answers is None:
            # The answer is for the interrupt that is open now, even if another is open when it arrives.
            yield from RunWaiter(self.session, self.id).retrying(self.interrupts)
        encode = partial(_encode_answer, codec_of(self.plan))
        request = Request(
            "resume",
            value=[] if value is UNSET else [encode(value)],
            answers={name: encode(answer) for name, answer in (answers or {}).items()},
            seen=[] if answers else self._seen,
            state=self._encode_state(state),
            by=by,
        )
        yield from self._settle(request)

    def unpause(self, state: Any, by: str | None) -> Routine[None]:
        checked_sender(by)
        points = yield from RunWaiter(self.session, self.id).retrying(self._breakpoints)
        try:
            # A request settles no interrupt but those that it names as seen.
            yield from self._settle(Request("resume", seen=points, state=self._encode_state(state), by=by))
        except UnknownInterrupt:
            if points:
                raise
            raise UnknownInterrupt(
                f"Run {self.id!r} waits for an answer. Give it in `answers`, under the id of its interrupt."
            ) from None

    def _breakpoints(self) -> list[str]:
        return [each.id for each in _open_records(self.session, self.record()) if each.task is None]

    def _settle(self, request: Request) -> Routine[None]:
        settled = set((yield from self.request(request)).settled)
        self._seen = [name for name in self._seen if name not in settled] or self._seen
        self._answered = True

    def signal(self, name: str, value: Any, signal_id: str | None, by: str | None) -> Routine[None]:
        check_signal_name(name)
        _check_text("id= takes a text", signal_id)
        checked_sender(by)
        tree = _encode_answer(codec_of(self.plan), value)
        if (size := len(dumps(tree).encode(errors="surrogatepass"))) > limits.MAX_SIGNAL_BYTES:
            raise LimitExceeded(
                f"The signal takes {size:,} bytes, and the limit is {limits.MAX_SIGNAL_BYTES:,}. "
                "Send a reference to large data."
            )
        yield from self.request(Request("signal", target=name, value=[tree], by=by, signal_id=signal_id))

    def pause(self, seconds: float | None, by: str | None) -> Routine[None]:
        if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
            raise InvalidInput(f"pause takes a number of seconds, 0 or more, not {seconds!r:.80}.")
        yield from self.request(Request("pause", seconds=seconds, by=checked_sender(by)))

    def retry(self, by: str | None) -> Routine[None]:
        yield from self.request(Request("retry", by=checked_sender(by)))

    def fork(
        self, step: int | None, state: Any, run_id: str | None, failed: bool, by: str | None
    ) -> Routine[Any]:
        target = chosen_id(new_run_id() if run_id is None else run_id, prefix_of(self.id))
        given = self._encode_state(state)
        if failed and step is not None:
            raise TypeError("fork takes a step or failed=True, not both.")
        if not failed and type(step) is not int:
            raise TypeError(
                f"fork takes the number of a step in history(), or failed=True, not {step!r:.80}."
            )
        with self.noticing_prune():
            yield from self.request(
                Request(
                    "fork",
                    target=target,
                    step=step or 0,
                    state=given,
                    failed=bool(failed),
                    by=checked_sender(by),
                )
            )
        return self.session.wrap(Handle(self.session, target, self.plan).of("", None))

    def _encode_state(self, state: Any) -> list[Tree]:
        declared = self.plan.state_type if self.plan else Any
        codec = self.session.codec(self.plan, self.id)
        return [] if state is UNSET else [codec.encode_input(state, declared=declared)]

    def request(self, request: Request, timeout: float | None = None) -> Routine[Reply]:
        """Post a request, and wait for a coordinator's reply. After a `TimeoutError` it stays posted."""
        self.session.check_open()
        if request.kind not in ("resume", "retry", "fork"):
            return (yield from self._exchange(request, timeout))
        with self.session.starting(request.target or self.id):
            return (yield from self._exchange(request, timeout))

    def _exchange(self, request: Request, timeout: float | None) -> Routine[Reply]:
        request.id = request_id = secrets.token_hex(8)
        waiter, wakeup = RunWaiter(self.session, self.id, timeout), Wakeup()
        unsubscribe = self._store.watch_run(self.id, wakeup.set)
        try:
            epoch = self._store.connection_epoch
            post = partial(self._store.post, self.id, request_id, sent := write(request))
            if blobs := self.session.blobs(self.id):
                post = partial(blobs.holding, blobs.holds([(("run", self.id), sent)]), post)
            if not post():
                raise unknown_run(self.id)
            while not (text := (yield from waiter.retrying(partial(self._store.reply, self.id, request_id)))):
                yield from waiter.retrying(self.record)
                if epoch != self._store.connection_epoch:
                    # The store was reconnected, and may have lost the request. A repeat does no harm.
                    epoch = self._store.connection_epoch
                    yield from waiter.retrying(post)
                yield from waiter.pause(wakeup, RECHECK_SECONDS)
        finally:
            unsubscribe()
        reply = read(Reply, text, skip_unknown=True)
        if reply.error:
            raise error_from_json(reply.error, run_id=self.id)
        return reply

    def abandon(self) -> None:
        """Ask for the run to be cancelled, without waiting for the reply."""
        with suppress(OrchestratorError):
            self._store.post(self.id, "abandon", write(Request("cancel", "abandon")))


def _check_text(rule: str, text: str | None) -> None:
    if text is not None and not (isinstance(text, str) and len(text) <= _MAX_NAME_LENGTH):
        raise InvalidInput(f"{rule} of up to {_MAX_NAME_LENGTH} characters, not {text!r:.80}.")


def checked_sender(by: str | None) -> str | None:
    _check_text("by= takes a name", by)
    return by


def new_run_id() -> str:
    return secrets.token_hex(8)


def _open_records(session: Session, run: RunRecord) -> list[InterruptRecord]:
    texts = session.store.interrupts(run.id).values()
    return [read(InterruptRecord, text, skip_unknown=True) for text in texts]


def open_interrupts(session: Session, run: RunRecord, plan: Plan | None) -> list[Interrupt]:
    records = _open_records(session, run)
    records.sort(key=lambda record: (len(where := record.task or record.scope), where, record.node))
    decode = partial(session.codec(plan, run.id).decode, lenient=True)
    return [
        Interrupt(q.id, run.id, q.node, decode(q.info), q.deadline, q.refusal, run.graph, q.schema)
        for q in records
    ]


def _encode_answer(codec: Codec, answer: Any) -> Tree:
    """The tree of an answer, whose declared type only the asking node knows.

    An answer that can be stored only as a declared type is taken as one of the graph's, provided that all
    those which can store it write the same.
    """
    try:
        return codec.encode_input(answer)
    except UnencodableValue:
        trees = []
        for declared in codec.types:
            with suppress(UnencodableValue):
                trees.append(codec.encode_input(answer, declared=declared))
        if not trees or any(plain(tree) != plain(trees[0]) for tree in trees):
            raise
        return trees[0]


def _next(entry: HistoryEntry) -> list[str]:
    """The keys of the nodes that were due to run after a step."""
    triggered = [
        key for node in entry.nodes or entry.done if node in entry.done for key in entry.done[node].triggered
    ]
    return [key for key in dict.fromkeys([*entry.ready, *triggered]) if key not in entry.done]


def _several(names: Collection[str] | None) -> Collection[str] | None:
    return [names] if isinstance(names, str) else names
