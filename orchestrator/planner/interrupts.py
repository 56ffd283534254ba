"""Opening interrupts, and settling them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..graph.plan import Plan, show_path
from ..protocol.actions import Advance
from ..protocol.events import EventRecord
from ..protocol.format import read, write
from ..protocol.ids import TOP_SCOPE, InterruptId, ScopeId, interrupt_id, parent_of
from ..protocol.messages import InterruptRecord, Request, TaskSpec
from ..protocol.records import Timer
from ..protocol.scopes import Scope
from ..values.codec import Tree
from ..values.trees import digest
from . import answers, tasks
from .transition import NeedsCommit, Transition


def all_open(transition: Transition, ids: Sequence[str] | None = None) -> dict[str, InterruptRecord]:
    """The run's open interrupts, or those of them that have these ids."""
    if not transition.head.open_interrupts:
        return {}
    changed = transition.commit.interrupts
    changed = changed if ids is None else {name: changed[name] for name in ids if name in changed}
    texts = {**transition.reads.interrupts(ids), **changed}
    return {name: read(InterruptRecord, text) for name, text in sorted(texts.items()) if text}


def open_for_task(transition: Transition, spec: TaskSpec, asked: InterruptRecord) -> None:
    """Open the interrupt at which a task has stopped."""
    spec.interrupt = interrupt_id(spec.uid, spec.task, asked.ordinal)
    interrupt = replace(asked, id=spec.interrupt, node=show_path(spec.path), step=spec.step, task=spec.task)
    if interrupt.timeout is not None:
        interrupt.deadline = transition.lease.now + interrupt.timeout
    transition.head.live_tasks -= 1
    tasks.amend(transition, spec)
    _open(transition, interrupt)


def holds_up(transition: Transition, scope: Scope, graph: Plan) -> bool:
    """Open each `interrupt_before` and `interrupt_after` that is due. True while any of them is open."""
    before = [
        key for key in scope.ready if key in graph.interrupt_before and key not in scope.interrupted_before
    ]
    due = [*(("after", key) for key in scope.interrupts_after), *(("before", key) for key in before)]
    if due and transition.preview:
        raise NeedsCommit
    for when, key in due:
        name = InterruptId(digest(transition.run_spec.uid, scope.id, scope.step, when, key))
        node = show_path([*scope.path, key])
        _open(transition, InterruptRecord(name, node, scope.step, {when: key}, scope=scope.id))
        scope.held_by.append(name)
    scope.interrupts_after = []
    scope.interrupted_before += before
    return bool(scope.held_by)


def settle(
    transition: Transition,
    settled: Sequence[tuple[InterruptRecord, Tree]],
    *,
    by: str | None = None,
    expired: bool = False,
) -> None:
    """Close interrupts with their answers. A task that asked runs again, and a held scope goes on."""
    transition.tasks([interrupt.task for interrupt, _ in settled if interrupt.task])  # In one round trip.
    for interrupt, value in settled:
        withdraw(transition, interrupt.id)
        data = {"id": interrupt.id, "answer": answers.for_log(interrupt, value), "by": by}
        _log(transition, "interrupt_answered", interrupt, {**data, "expired": True} if expired else data)
        restart_step_counts(transition, parent_of(interrupt.task) if interrupt.task else interrupt.scope)
        if interrupt.task is None:
            if scope := transition.scope(interrupt.scope):
                scope.held_by.remove(interrupt.id)
                transition.push(Advance(scope.id))
            continue
        for spec in transition.tasks([interrupt.task]):
            if point := interrupt.point:
                point.expired = expired
                point.question = None if point.key is None else transition.put(interrupt.info)
            spec.interrupt, spec.saved = None, interrupt.saved
            transition.head.live_tasks += 1
            tasks.answer(transition, spec, interrupt, value)


def withdraw(transition: Transition, name: InterruptId) -> None:
    """Remove an open interrupt and its deadline."""
    transition.head.open_interrupts -= 1
    transition.commit.interrupts[name] = None
    transition.commit.timers[name] = None


def store(transition: Transition, interrupt: InterruptRecord) -> None:
    """Write an interrupt's record, and set the timer for its deadline."""
    transition.commit.interrupts[interrupt.id] = write(interrupt)
    if interrupt.deadline is not None:
        expiry = write(Request("expired", target=interrupt.id))
        transition.commit.timers[interrupt.id] = Timer(
            max(interrupt.deadline - transition.lease.now, 0), expiry
        )


def _open(transition: Transition, interrupt: InterruptRecord) -> None:
    transition.head.open_interrupts += 1
    store(transition, interrupt)
    _log(transition, "interrupt_opened", interrupt, {"id": interrupt.id, "info": interrupt.info})


def _log(transition: Transition, kind: str, interrupt: InterruptRecord, data: Tree) -> None:
    event = EventRecord(kind, interrupt.node, interrupt.step, task=interrupt.task, data=data)
    transition.commit.log.append(event.text())


def restart_step_counts(transition: Transition, scope_id: ScopeId) -> None:
    """`max_steps` guards against a loop that nobody watches, so an answer or a signal restarts the count."""
    while True:
        if scope := transition.scope(scope_id):
            scope.counted_from = scope.step - bool(scope.running)
        if scope_id == TOP_SCOPE:
            return
        scope_id = parent_of(scope_id)
