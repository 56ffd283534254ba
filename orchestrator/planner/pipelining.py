"""Starts the consumers of a stream while the stream is still being produced.

To find those consumers, a `Preview` pretends that every task with an open stream has finished, and carries
out the ordinary actions from there. Each task that it would start on such a stream is started now, as a
provisional task. When the producer has really finished, the real actions come to the same task with the same
input, and confirm it. So pipelining changes when a task starts, and never what the run does.
"""

from __future__ import annotations

from copy import copy

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord
from ..protocol.checkpoint import OpenStreams
from ..protocol.expressions import Chunks, Unvalidated
from ..protocol.ids import INPUT_TASK
from ..protocol.scopes import Result
from . import output, provisional, scopes, tasks
from .perform import perform
from .preview import Preview
from .transition import NeedsCommit, Transition

_MAX_PREVIEW_ACTIONS = 10_000
"""A loop of passthroughs would otherwise keep a preview going for ever."""


def look_ahead(transition: Transition) -> None:
    """Bring the provisional tasks and the run's output up to date, in each domain that has changed."""
    while transition.dirty_domains:
        domain, _ = transition.dirty_domains.popitem()
        streams = transition.streams(domain)
        preview = _preview(transition, streams)
        for task, spec in preview.wanted.items():
            if task in streams.provisional and streams.provisional[task].input != spec.input:
                provisional.discard(transition, streams, task)
            if task not in streams.provisional:
                spec.provisional, spec.log_start = True, provisional.log_start(streams, spec.input)
                provisional.count_discarded(streams, spec)
                tasks.dispatch(transition, spec, urgent=True)
                streams.provisional[task] = copy(spec)
        for task, spec in streams.provisional.items():
            # The preview stops short of a task when another task, which is not yet started, comes first.
            must_not_wait = task not in preview.wanted
            if spec.must_not_wait != must_not_wait and task not in streams.outcomes:
                spec.must_not_wait = must_not_wait
                tasks.amend(transition, copy(spec))
        if preview.output is not None and domain not in transition.dirty_domains:
            output.bind(transition, preview.output)


def _preview(transition: Transition, streams: OpenStreams) -> Preview:
    preview = Preview(transition.plan, transition.lease, transition.run_spec, transition.record_text)
    for task, attempt_id in streams.producing.items():
        if task not in streams.provisional:
            chunks = Chunks(attempt_id)
            scopes.deliver(preview, task, Result(Unvalidated(chunks) if task == INPUT_TASK else chunks))
    for _ in range(_MAX_PREVIEW_ACTIONS):
        if not preview.pending:
            break
        try:
            perform(preview, preview.pending.popleft())
        except (StoreUnavailable, UnreadableRecord):
            raise
        except (NeedsCommit, OrchestratorError):
            pass  # The real action will meet the same error later, and report it.
    return preview
