"""What a run was given, and what each attempt of its tasks was given and made of it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from pydantic.json_schema import SkipJsonSchema

from ..errors import ConcatError, IncompatibleGraph, MergeConflict, RunConflict
from ..protocol.checkpoint import Head
from ..protocol.evaluation import Evaluator
from ..protocol.events import EventRecord, referenced
from ..protocol.expressions import Chunks, ValueExpr, sources, value_ids
from ..protocol.format import read
from ..protocol.ids import ChildId, indexes_of, outer_task_of
from ..protocol.messages import Request, RunSpec
from ..protocol.records import LogEntry
from ..protocol.summaries import ErrorInfo
from ..store.tail import PAGE
from ..streams.routines import Spawn, at_once, run_async
from ..values.codec import Tree
from ..values.jsonable import to_jsonable
from ..values.masking import masked
from .differences import FieldChange, differences
from .directory import check_after, check_limit
from .following import STOP_KINDS
from .graphs import description_of
from .handle import Handle

_PUT_OFF = "put off"
_OUTCOMES = {
    "node_finished": "finished",
    "node_failed": "failed",
    "attempt_lost": "lost",
    "attempt_retracted": "retracted",
    "interrupt_opened": "asked",
    "wait_started": "waited",
}


@dataclass(frozen=True, slots=True)
class _Values:
    """How to read an attempt's values, which the log only refers to."""

    read: Callable[[Tree], Any]
    spawn: Spawn
    input: Tree
    state: Tree
    output: Tree = None
    new_state: Tree = None
    """None if the attempt left the state as it was."""


@dataclass(frozen=True, slots=True)
class AttemptInfo:
    """One attempt of one task. Times are seconds since the epoch. Its values are fetched when asked for."""

    id: int
    """Unique in the run, and higher for a later start. Pass it to `attempts(after=)` for the next page."""
    node: str
    """The path of the node."""
    items: list[int]
    """The attempt's index in each `Each` that encloses it, the outermost first."""
    step: int
    """The number of the step, in the node's own graph."""
    attempt: int
    """The number of the attempt, from 1."""
    worker: str | None
    """The worker that ran it."""
    queued: float
    """When it was ready for a worker."""
    started: float
    """When a worker began it."""
    _values: SkipJsonSchema[_Values] = field(repr=False, compare=False, metadata={"shown": False})
    ended: float | None = None
    """None while it is running, and if it was put off."""
    outcome: str = "running"
    """`running`, `finished` or `failed`; `lost` with its worker; `asked`, `slept` or `waited` for a signal;
    `retracted` with its stream; `stopped` as the run paused or ended; or `put off`, as by `RetryTask`."""
    error: ErrorInfo | None = None
    """What it raised, with the traceback, even if a retry or an `Each` dealt with that."""
    cache: str | None = None
    """`hit`, `miss` or `bypassed`, if the node has a `Cache` and the attempt finished."""

    def input(self) -> Any:
        """What the node was given. That is the state for a node of a `StateGraph`.

        A stream is joined into one value. Chunks, or the parts of a fan-in, that this process lacks the code
        to join come as a list. Raises `RunConflict` if there is no value to give, as for a stream that is
        still open or was retracted.
        """
        return self._values.read(self._values.input)

    def output(self) -> Any:
        """What the node gave, read as `input` is. Raises `RunConflict` unless the attempt has finished."""
        if self.outcome != "finished":
            raise RunConflict(f"The attempt has no output. Its outcome is {self.outcome!r}.")
        return self._values.read(self._values.output)

    def state(self) -> Any:
        """The state that the attempt began with, such as an agent's conversation.

        Raises `RunConflict` if the node has no state, or began early, on a stream that was still open.
        """
        if self._values.input is not None and self._values.state is None:
            raise RunConflict("The attempt has no state: its graph has none, or it began on an open stream.")
        return self._values.read(self._values.state)

    def changes(self) -> list[FieldChange]:
        """What the attempt changed in `state()`. One that has not finished has changed nothing.

        Raises `RunConflict` as `state` does.
        """
        before, left = self.state(), self._values.new_state
        if left is None:
            return []
        return list(differences(to_jsonable(before), to_jsonable(self._values.read(left))))

    async def achanges(self) -> list[FieldChange]:
        """Like `changes`, without blocking the event loop."""
        return await run_async(at_once(self.changes), self._values.spawn)

    async def astate(self) -> Any:
        """Like `state`, without blocking the event loop."""
        return await run_async(at_once(self.state), self._values.spawn)

    async def ainput(self) -> Any:
        """Like `input`, without blocking the event loop."""
        return await run_async(at_once(self.input), self._values.spawn)

    async def aoutput(self) -> Any:
        """Like `output`, without blocking the event loop."""
        return await run_async(at_once(self.output), self._values.spawn)


def attempts(
    handle: Handle, node: str | None, failed: bool, after: int | None, limit: int | None
) -> list[AttemptInfo]:
    check_limit(limit)
    check_after(after, "the `id` of an attempt")
    length = handle.record().log_length
    found = _in_order(handle, "" if node is None else f"{node}/", min(after or 0, length))
    return list(islice((each for each in found if not failed or each.outcome in ("failed", "lost")), limit))


def _in_order(handle: Handle, prefix: str, after: int) -> Iterator[AttemptInfo]:
    """Each attempt is given once its end has been read, so a page reads no more of the log than it needs."""
    begun: deque[int] = deque()
    infos: dict[int, AttemptInfo] = {}
    running: dict[str, int] = {}
    """By task, the id of its attempt whose end is yet to be read."""

    inside: defaultdict[str, set[str]] = defaultdict(set)
    """By task, the inner tasks that its attempt has begun. They end with that attempt at the latest."""

    def end(task: str, **changes: Any) -> None:
        if (number := running.pop(task, None)) is not None:
            infos[number] = replace(infos[number], **changes)

    for entry, record in _log(handle, after):
        task = record.task or ""
        if record.kind in ("node_started", *_OUTCOMES):
            for inner in inside.pop(task, ()):
                end(inner, ended=entry.time, outcome="lost" if record.kind == "attempt_lost" else "stopped")
        if record.kind == "node_started" and f"{record.node}/".startswith(prefix):
            end(task, outcome=_PUT_OFF)
            running[task], infos[entry.seq] = entry.seq, _started(handle, entry, record)
            begun.append(entry.seq)
            if (outer := outer_task_of(task)) != task:
                inside[outer].add(task)
        elif record.kind in _OUTCOMES and task in running:
            end(task, ended=entry.time, **_ending(infos[running[task]], record))
        elif record.kind in STOP_KINDS:
            for task in list(running):
                end(task, ended=entry.time, outcome="stopped")
        while begun and infos[begun[0]].outcome != "running":
            yield infos.pop(begun.popleft())
    tasks = handle.session.store.tasks(handle.id, list(set(map(outer_task_of, running)))) if running else []
    claimed = {task.id for task in tasks if task.state == "running"}
    # An attempt that has ended since the log was read is still shown as running.
    claimed |= {record.task or "" for _, record in _log(handle, entry.seq)} if running else set()
    for task in [task for task in running if outer_task_of(task) not in claimed]:
        end(task, outcome=_PUT_OFF)
    yield from (infos[number] for number in begun)


def _log(handle: Handle, after: int) -> Iterator[tuple[LogEntry, EventRecord]]:
    while page := handle.session.store.log(handle.id, after, PAGE):
        yield from zip(page, EventRecord.read_all([entry.text for entry in page]), strict=True)
        after = page[-1].seq


def _started(handle: Handle, entry: LogEntry, record: EventRecord) -> AttemptInfo:
    given = record.hidden
    if not isinstance(given, dict):
        given = {"input": given, "state": given if isinstance(given, str) else None}
    return AttemptInfo(
        id=entry.seq,
        node=record.node or "",
        items=indexes_of(ChildId(record.task or "")),
        step=record.step or 0,
        attempt=record.attempt or 1,
        worker=entry.worker,
        queued=min(record.data["queued"], entry.time),
        started=entry.time,
        _values=_Values(partial(_value, handle), handle.session.spawn, given["input"], given["state"]),
    )


def _ending(info: AttemptInfo, record: EventRecord) -> dict[str, Any]:
    outcome, data = _OUTCOMES[record.kind], record.data or {}
    if outcome == "finished":
        made = record.hidden
        if not isinstance(made, dict):
            made = {"output": made, "state": made if isinstance(made, str) else None}
        values = replace(info._values, output=made["output"], new_state=made["state"])
        return {"outcome": data.get("outcome", outcome), "cache": data.get("cache"), "_values": values}
    if outcome == "failed":
        error = ErrorInfo(data["type"], data["message"], record.node, record.hidden or "")
        return {"outcome": outcome, "error": error}
    if outcome == "lost":
        return {
            "outcome": outcome,
            "error": ErrorInfo("WorkerLost", "Its process died or fell silent.", info.node),
        }
    return {"outcome": "slept" if outcome == "waited" and data["kind"] == "sleep" else outcome}


def _value(handle: Handle, reference: Tree) -> Any:
    if reference is None:
        raise RunConflict(
            "The value is not kept: the attempt is of an inner graph, or ran in stored format 1."
        )
    expr, values = referenced(reference), handle.session.values(handle.id)
    values.load(value_ids(expr))
    if not all(values.exists(each.id) for each in sources(expr) if isinstance(each, Chunks)):
        handle.record()
        raise RunConflict(
            "The value is a stream that is still open, or was retracted. Its chunks are events."
        )
    evaluator = Evaluator(values, handle.plan)
    with handle.noticing_prune(*value_ids(expr)):
        try:
            return handle.decode(evaluator.whole(expr))
        except (IncompatibleGraph, ConcatError, MergeConflict):
            return [handle.decode(chunk) for chunk in evaluator.chunks(expr)]


def run_input(handle: Handle) -> Any:
    graph, session = handle.record().graph, handle.session
    expr: ValueExpr | None = _spec(handle).input
    if expr is None:
        raise RunConflict(
            f"Run {handle.id!r} has no input of its own: it is a fork, or was fed a stream.", run_id=handle.id
        )
    found = description_of(session, graph, handle.plan)
    tree = Evaluator(session.values(handle.id), None).whole(expr)
    return handle.decode(masked(tree, found.secrets))


def run_options(handle: Handle) -> dict[str, Any]:
    spec = _spec(handle)
    stored = spec.stored_options
    return dict(
        handle.decode(handle.session.values(handle.id).tree(stored)[0] if stored else spec.options) or {}
    )


def _spec(handle: Handle) -> RunSpec:
    """The message is read first, since the commit that consumes it is the one that writes the head."""
    store = handle.session.store
    message = store.oldest_message(handle.id)
    if head := store.records(handle.id, ["head"]).get("head"):
        return read(Head, head, skip_unknown=True).spec
    handle.record()
    return read(Request, message or "", skip_unknown=True).spec or RunSpec()
