"""Starts the consumers of a stream while the stream is still being produced.

To find those consumers, a `Preview` pretends that every task with an open stream has finished, and carries
out the ordinary actions from there. Each task that it would start on such a stream is started now, as a
provisional task. When the producer has really finished, the real actions come to the same task with the same
input, and confirm it. So pipelining changes when a task starts, and never what the run does.
"""

from __future__ import annotations

from copy import copy
from functools import partial

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord
from ..protocol.checkpoint import OpenStreams
from ..protocol.expressions import Chunks, Unvalidated
from ..protocol.ids import (
    INPUT_TASK,
    TOP_SCOPE,
    AttemptId,
    ScopeId,
    TaskId,
    is_call,
    name_in_parent,
    parent_of,
)
from ..protocol.scopes import Result
from . import buckets, kept_preview, output, provisional, scopes, tasks
from .perform import perform
from .preview import Preview, texts_of
from .transition import NeedsCall, NeedsCommit, Transition

_MAX_PREVIEW_ACTIONS = 10_000
"""A loop of passthroughs would otherwise keep a preview going for ever."""

MANY_STREAMS = 32
"""A domain with more open streams and provisional tasks than this gets buckets, and keeps its preview."""


def look_ahead(transition: Transition) -> None:
    """Bring the provisional tasks and the run's output up to date, in each domain that has changed."""
    while transition.dirty_domains:
        domain, _ = transition.dirty_domains.popitem()
        streams = transition.streams(domain)
        _resize(transition, streams, domain)
        continued = _continued_preview(transition, streams)
        preview = continued or _fresh_preview(transition, streams)
        for task, spec in preview.wanted.items():
            if task in streams.provisional and streams.provisional[task].input != spec.input:
                provisional.discard(transition, streams, task)
            if task not in streams.provisional:
                spec.provisional, spec.log_start = True, provisional.log_start(streams, spec.input)
                provisional.count_discarded(streams, spec)
                tasks.dispatch(transition, spec, urgent=True)
                provisional.add(streams, spec)
        for task in preview.wanted if continued else streams.provisional:
            # The preview stops short of a task when another task, which is not yet started, comes first.
            must_not_wait, started = task not in preview.wanted, streams.provisional.get(task)
            if started and started.must_not_wait != must_not_wait and task not in streams.outcomes:
                started.must_not_wait = must_not_wait
                tasks.amend(transition, copy(started))
        if preview.output is not None and domain not in transition.dirty_domains:
            output.bind(transition, preview.output)


def _resize(transition: Transition, streams: OpenStreams, domain: ScopeId) -> None:
    """Give the domain as many buckets as it needs now, if it has far more or far fewer."""
    size, room = len(streams.producing) + len(streams.provisional), streams.buckets * buckets.NODES_PER_BUCKET
    if room // 8 < size <= room or (not room and size <= MANY_STREAMS):
        return
    buckets.gather(transition, streams)
    streams.counts.clear()
    if size <= MANY_STREAMS:
        kept_preview.delete_copies(transition, streams)
        streams.id = TOP_SCOPE
        return
    streams.id = domain
    buckets.spread(transition, streams, 2 * size)
    for attempt_id in streams.producing.values():
        streams.log_starts.setdefault(attempt_id, 0)  # Format 1 has none.
    for spec in streams.provisional.values():
        provisional.count(streams, spec, 1)


def _fresh_preview(transition: Transition, streams: OpenStreams) -> Preview:
    preview = Preview(transition.plan, transition.lease, transition.run_spec, partial(texts_of, transition))
    if streams.buckets:
        kept_preview.delete_copies(transition, streams)
    for task, attempt_id in streams.producing.items():
        if task not in streams.provisional:
            scopes.deliver(preview, task, _as_if_ended(task, attempt_id))
    _play(preview)
    if streams.buckets:
        kept_preview.keep(transition, streams, preview)
    return preview


def _continued_preview(transition: Transition, streams: OpenStreams) -> Preview | None:
    """The kept preview, once it has played the news. It wants only the tasks that are new to it."""
    if streams.kept_for != transition.plan.shape:
        return None
    news, streams.news = streams.news, {}
    preview = kept_preview.resume(transition, streams)
    preview.news = news
    for child, real in news.items():
        if is_call(child):
            if action := preview.blocked.pop(child, None) or streams.blocked.pop(child, None):
                preview.push(action)
                _play(preview)
            continue
        parent, result = parent_of(child), real or _assumed(streams, TaskId(child))
        if result is None or (real and parent not in streams.copies and not preview.has_touched(parent)):
            continue
        if (scope := preview.scope(parent)) and scope.child(name_in_parent(child)) == child:
            preview.stopped_short |= preview.graph(scope).on_state  # Its results are versions of the state.
            scopes.deliver(preview, child, result)
            _play(preview)
    if not kept_preview.keep(transition, streams, preview):
        return None
    for task in news.keys() & preview.wanted.keys():
        if task not in streams.provisional:  # It has really started.
            del preview.wanted[TaskId(task)]
    return preview


def _assumed(streams: OpenStreams, task: TaskId) -> Result | None:
    """The result that a preview goes on with, for a task that has started."""
    if task in streams.provisional and streams.provisional[task].must_not_wait:
        return None
    if (outcome := streams.outcomes.get(task)) and outcome.kind == "done":
        return Result(outcome.output)
    return _as_if_ended(task, streams.producing[task]) if task in streams.producing else None


def _as_if_ended(task: TaskId, attempt_id: AttemptId) -> Result:
    return Result(Unvalidated(Chunks(attempt_id)) if task == INPUT_TASK else Chunks(attempt_id))


def _play(preview: Preview) -> None:
    while preview.pending and preview.actions_done < _MAX_PREVIEW_ACTIONS:
        preview.actions_done += 1
        try:
            perform(preview, action := preview.pending.popleft())
        except NeedsCall as needed:
            preview.blocked[needed.call] = action
        except (StoreUnavailable, UnreadableRecord):
            raise
        except (NeedsCommit, OrchestratorError):
            preview.stopped_short = True  # The real action will meet the same error later, and report it.
