"""Provisional tasks: started on streams that are still open, and later confirmed or discarded."""

from __future__ import annotations

from copy import copy

from ..protocol.actions import ApplyOutcome, DropConditionTask
from ..protocol.checkpoint import OpenStreams
from ..protocol.events import attempt_event
from ..protocol.expressions import Inline, ValueExpr, value_ids
from ..protocol.ids import AttemptId, TaskId, ancestor_of, call_id, stream_start
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.scopes import Scope
from . import kept_preview, output, tasks
from .transition import Transition


def has_input(streams: OpenStreams, task: TaskId, input: ValueExpr | None) -> bool:
    """Whether the task is provisional, and was started on this very input."""
    return task in streams.provisional and streams.provisional[task].input == input


def is_uncommitted(transition: Transition, scope: Scope, expr: ValueExpr) -> bool:
    """Whether an expression reads an open stream, or the output of a provisional task."""
    streams = transition.streams(scope.domain)
    if streams.buckets:
        return any(name in streams.log_starts or name in streams.counts for name in value_ids(expr))
    uncommitted = {*streams.producing.values(), *(spec.attempt_id for spec in streams.provisional.values())}
    return not uncommitted.isdisjoint(value_ids(expr))


def add(streams: OpenStreams, spec: TaskSpec) -> None:
    streams.provisional[spec.task] = copy(spec)
    count(streams, spec, 1)


def count(streams: OpenStreams, spec: TaskSpec, change: int) -> None:
    """Keep `OpenStreams.counts` up to date with a provisional task that comes or goes."""
    if streams.buckets:
        scopes = [ancestor_of(spec.task, depth) for depth in range(spec.task.count("/"))]
        for name in [*scopes, spec.attempt_id] if spec.attempt_id else scopes:
            streams.counts[name] = streams.counts.get(name, 0) + change
            if not streams.counts[name]:
                del streams.counts[name]


def _take(streams: OpenStreams, task: TaskId) -> TaskSpec:
    count(streams, spec := streams.provisional.pop(task), -1)
    return spec


def confirm(transition: Transition, spec: TaskSpec) -> bool:
    """Let a provisional task stand for the task that is due to start, if both have the same input."""
    streams, task = transition.streams(spec.domain), spec.task
    if task in streams.provisional and not has_input(streams, task, spec.input):
        discard(transition, streams, task)
    count_discarded(streams, spec)
    kept_preview.note(transition, spec.domain, task)
    if task not in streams.provisional:
        return False
    started = _take(streams, task)
    spec.attempt_id, spec.attempt = started.attempt_id, started.attempt
    spec.extra_starts = started.extra_starts
    tasks.amend(transition, spec)
    if outcome := streams.outcomes.pop(task, None):
        transition.push(ApplyOutcome(task, spec.attempt_id, outcome))
    return True


def count_discarded(streams: OpenStreams, spec: TaskSpec) -> None:
    """Number a new task's attempts after those of the provisional tasks that were discarded in its place."""
    spec.extra_starts = streams.spent_attempts.pop(spec.task, 0)
    spec.attempt += spec.extra_starts


def keep_outcome(transition: Transition, spec: TaskSpec, outcome: Outcome, final_failure: bool) -> None:
    """Keep a provisional task's outcome until the task is confirmed."""
    streams = transition.streams(spec.domain)
    streams.outcomes[spec.task] = outcome
    if outcome.kind != "done":
        kept_preview.drop(streams)
    # Chunks before an error that ends the run stay valid: the reader gets them, and then the error.
    if outcome.kind not in ("done", "starved") and not final_failure:
        retract(transition, spec)
        _take(streams, spec.task)
        add(streams, spec)


def close_stream(streams: OpenStreams, task: TaskId) -> bool:
    """Forget a task's open stream. False if it had none."""
    if attempt_id := streams.producing.pop(task, None):
        streams.log_starts.pop(attempt_id, None)
    return attempt_id is not None


def log_start(streams: OpenStreams, input: ValueExpr | None) -> int:
    """A position in the log before the chunks of each stream that `input` reads."""
    names = value_ids(input) if input else []
    return min(
        (streams.log_starts.get(AttemptId(name)) or stream_start(name) or 0 for name in names), default=0
    )


def retract(transition: Transition, spec: TaskSpec) -> None:
    """End an attempt that will not count: make its chunks void, and stop the tasks that read them."""
    attempt_id = spec.attempt_id
    if spec.stream and attempt_id:
        streams = transition.streams(spec.domain)
        finished = (outcome := streams.outcomes.get(spec.task)) and outcome.kind == "done"
        opened = close_stream(streams, spec.task) or (spec.logs_chunks and not spec.reports_open)
        if spec.branch is None and (opened or finished):
            transition.commit.log.append(attempt_event("attempt_retracted", spec))
        kept_preview.drop(streams)
        output.unbind(transition, attempt_id)
        for task, reader in list(streams.provisional.items()):
            if task in streams.provisional and reader.input and attempt_id in value_ids(reader.input):
                discard(transition, streams, task)
        transition.dirty_domains[spec.domain] = None
    spec.attempt_id = None


def discard(transition: Transition, streams: OpenStreams, task: TaskId) -> None:
    """Stop and forget a provisional task, along with those that read its output."""
    spec = _take(streams, task)
    kept_preview.drop(streams)
    if spec.branch is None:
        streams.spent_attempts[task] = spec.attempt
    retract(transition, spec)
    streams.outcomes.pop(task, None)
    tasks.remove(transition, task)


def discard_under(transition: Transition, scope: Scope) -> None:
    """Stop the provisional tasks of a scope that is over."""
    if transition.run_spec.stream:
        streams, prefix = transition.streams(scope.domain), f"{scope.id}/"
        for task in list(streams.provisional) if scope.id in streams.counts or not streams.buckets else ():
            if task.startswith(prefix) and task in streams.provisional:
                discard(transition, streams, task)
        for task in [task for task in streams.spent_attempts if task.startswith(prefix)]:
            del streams.spent_attempts[task]
        if scope.id == scope.domain and streams.buckets:
            kept_preview.delete_copies(transition, streams)


def condition_result(
    transition: Transition, scope: Scope, key: str, index: int, value: ValueExpr
) -> list[str] | None:
    """The targets that a branch's condition has chosen on a worker, or None if it must be called now.

    A condition that takes a stream runs as a provisional task, so that it can choose at the first chunks.
    """
    condition = transition.graph(scope).branches_from[key][index].condition
    if not (transition.run_spec.stream and condition.takes_stream) or condition.takes_state:
        return None
    task, streams = call_id(scope.child(key), index), transition.streams(scope.domain)
    targets: list[str] | None = None
    if has_input(streams, task, value) and (outcome := streams.outcomes.get(task)) and outcome.kind == "done":
        assert isinstance(outcome.output, Inline)
        targets = outcome.output.tree
    if transition.preview:
        spec = tasks.new_spec(transition, scope, task, [*scope.path, key], value, scope.step)
        spec.branch = index
        transition.wanted[task] = spec
    elif task in streams.provisional:
        # Not dropped at once, because the current action may yet fail, and needs the result when repeated.
        transition.push(DropConditionTask(scope.id, task))
    return targets


def drop_condition_task(transition: Transition, scope: Scope, task: TaskId) -> None:
    """Like `discard`, for a task that no other reads, and whose branch has really been followed."""
    streams = transition.streams(scope.domain)
    if task in streams.provisional:
        _take(streams, task)
        streams.outcomes.pop(task, None)
        tasks.remove(transition, task)
        transition.dirty_domains[scope.domain] = None
