"""A task's input as chunks, which may still be on their way from other workers."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import NodeFailed, StreamRetracted
from ..graph.plan import Plan
from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from ..protocol.messages import EventRecord, Outcome, stream_start
from ..store.cache import StoredValues
from ..store.tail import Tail
from ..streams.routines import Routine, Wakeup
from ..values.codec import Tree
from .attempt import Attempt, Stopped


def chunks_of(
    flow: ValueExpr, attempt: Attempt, values: StoredValues, plan: Plan, on_failure: Callable[[], None]
) -> Routine[None]:
    """A script whose items are trees. If a producer fails, it calls `on_failure` and raises its error."""
    values.load(expressions.stored(flow))
    live: dict[str, list[ValueExpr]] = {}
    for strand in expressions.strands(flow):
        source = next(expressions.sources(strand))
        if source[0] == "chunks" and attempt.spec.provisional and not values.exists(source[1]):
            live.setdefault(source[1], []).append(strand)
        else:
            for chunk in expressions.source_chunks(source, values):
                yield expressions.shape_chunk(strand, chunk, plan)
    if not live:
        return
    wakeup = Wakeup()
    attempt.on_stop(wakeup.set)
    start = min(stream_start(stream) or 0 for stream in live)
    with Tail(attempt.store, attempt.claim.run_id, start, wakeup) as tail:
        while live:
            stopped = attempt.stopped  # Read first: the failure that stopped it may be in the log.
            try:
                entries = attempt.retrying(tail.read)
            except StreamRetracted:  # The store lost entries that were read, so this place is another's now.
                attempt.end(Outcome("evicted"))
                attempt.stop()
                raise Stopped from None
            shaped: list[Tree] = []
            # The log also has the chunks of every other node, which are not worth parsing.
            texts = {entry.seq: entry.text for stream in live for entry in entries if stream in entry.text}
            for record in EventRecord.read_all([texts[seq] for seq in sorted(texts)]):
                if record.stream not in live:
                    continue
                if record.kind == "chunk":
                    for strand in live[record.stream]:
                        shaped += expressions.shape_chunk(strand, record.data, plan)
                elif record.kind == "node_finished":
                    del live[record.stream]
                elif record.kind == "node_failed":
                    yield shaped
                    on_failure()
                    text = f"Node {record.node!r} raised {record.data['type']}: {record.data['message']}"
                    raise NodeFailed(text, node=record.node, step=record.step, **record.data)
            if entries:
                yield shaped
            elif stopped:
                raise Stopped
            else:
                yield tail.wait()
