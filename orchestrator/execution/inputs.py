"""What a task reads from the run's log: mainly its input, while that is on its way from other workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ..errors import NodeFailed, StreamRetracted
from ..graph.plan import Plan
from ..protocol.evaluation import shape_chunk, source_chunks
from ..protocol.events import EventRecord
from ..protocol.expressions import Chunks, ValueExpr, sources, split, value_ids
from ..protocol.ids import ValueId, interrupt_id, stream_start
from ..protocol.tenants import space_of
from ..store.cache import StoredValues
from ..store.stream_reader import StreamReader
from ..store.tail import PAGE
from ..streams.routines import Routine, Wakeup
from ..values.blobs import is_packed, opened
from ..values.codec import Tree
from .attempt import Attempt, Stopped


def chunks_of(
    expr: ValueExpr, attempt: Attempt, values: StoredValues, plan: Plan, on_failure: Callable[[], None]
) -> Routine[None]:
    """Yield the chunks of a value expression as trees: first the stored ones, then those of open streams.

    If the producer of an open stream fails, this calls `on_failure` and raises the producer's error.
    """
    values.load(value_ids(expr))
    live: dict[str, list[ValueExpr]] = {}  # For each open stream, the parts of `expr` that read it.
    for single in split(expr):
        source = next(sources(single))
        if isinstance(source, Chunks) and attempt.spec.provisional and not values.exists(source.id):
            live.setdefault(source.id, []).append(single)
        else:
            for chunk in source_chunks(source, values):
                yield shape_chunk(single, chunk, plan)
    if not live:
        return
    wakeup = Wakeup()
    attempt.on_stop(wakeup.set)
    # A stream's id tells only when its task was made, which may be long before the task started.
    start = max(attempt.spec.log_start, min(stream_start(ValueId(stream)) or 0 for stream in live))
    with StreamReader(attempt.store, attempt.claim.run_id, attempt.spec.uid, live, start, wakeup) as reader:
        while live:
            # The log is read once more after a stop, since it may hold the failure that caused the stop.
            stopped = attempt.stopped
            try:
                records = attempt.retrying(reader.read)
            except StreamRetracted:
                # A failover lost entries that the node has read, so this attempt must start again.
                yield from attempt.evict()
                raise Stopped from None
            shaped: list[Tree] = []
            for record in records or ():
                if record.stream not in live:
                    continue
                if record.kind == "chunk":
                    for single in live[record.stream]:
                        shaped += shape_chunk(single, opened(record.data, values.blobs), plan)
                    if is_packed(record.data):  # A page of such chunks would not fit in memory.
                        yield shaped
                        shaped = []
                elif record.kind == "node_finished":
                    del live[record.stream]
                elif record.kind == "node_failed":
                    yield shaped
                    on_failure()
                    text = f"Node {record.node!r} raised {record.data['type']}: {record.data['message']}"
                    raise NodeFailed(text, node=record.node, step=record.step, **record.data)
            if records is not None:
                yield shaped
            elif stopped:
                raise Stopped
            else:
                yield from attempt.idle(reader.wait())


def logged_questions(attempt: Attempt, count: int) -> dict[int, Tree]:
    """The task's first `count` questions, by ordinal. Format 1 kept them only in the log."""
    spec, questions, seq = attempt.spec, {}, 0
    ordinals = {interrupt_id(spec.uid, spec.task, ordinal): ordinal for ordinal in range(count)}
    while page := attempt.retrying(partial(attempt.store.log, attempt.claim.run_id, seq, PAGE)):
        seq = page[-1].seq
        for record in EventRecord.read_all([each.text for each in page if "interrupt_opened" in each.text]):
            if record.kind == "interrupt_opened" and record.data["id"] in ordinals:
                questions[ordinals[record.data["id"]]] = record.data["info"]
    return questions


def turn_log(attempt: Attempt, graph: str | None, run_id: str) -> Iterator[EventRecord]:
    """The log of a run, if that is a turn of the attempt's own thread."""
    run, seq = attempt.retrying(partial(attempt.store.run, run_id)), 0
    own = space_of(attempt.claim.run_id, graph or ""), attempt.spec.thread
    if run is None or run.thread is None or (space_of(run.id, run.graph), run.thread) != own:
        return
    while page := attempt.retrying(partial(attempt.store.log, run_id, seq, PAGE)):
        seq = page[-1].seq
        yield from EventRecord.read_all([each.text for each in page])
