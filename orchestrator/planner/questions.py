"""Interrupts: opening questions, and settling them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import InvalidInput
from ..graph.plan import Plan, show_path
from ..protocol.format import read, write
from ..protocol.messages import EventRecord, InterruptRecord, Request, TaskSpec
from ..protocol.records import Timer
from ..values.codec import Tree, plain
from ..values.trees import digest
from . import tasks
from .checkpoint import Scope, parent_of
from .transition import NeedsCommit, Transition


def open_questions(transition: Transition) -> dict[str, InterruptRecord]:
    texts = (
        {**transition.reads.interrupts(), **transition.commit.interrupts} if transition.head.questions else {}
    )
    return {name: read(InterruptRecord, text) for name, text in sorted(texts.items()) if text}


def ask(transition: Transition, spec: TaskSpec, fields: dict[str, Any]) -> None:
    """Open the question that a task stopped at."""
    question = InterruptRecord(**fields, node=show_path(spec.path), step=spec.step, task=spec.task)
    question.id = spec.asking = digest(spec.uid, spec.task, question.ordinal)
    if question.timeout is not None:
        question.deadline = transition.lease.now + question.timeout
    transition.head.live -= 1
    tasks.amend(transition, spec)
    _open(transition, question)


def hold(transition: Transition, scope: Scope, graph: Plan) -> bool:
    """Fire the static interrupts that are due. True while any is open: no node of the scope may start."""
    before = [key for key in scope.ready if key in graph.interrupt_before and key not in scope.passed]
    due = [*(("after", key) for key in scope.stops), *(("before", key) for key in before)]
    if due and transition.preview:
        raise NeedsCommit
    for when, key in due:
        name = digest(transition.job.uid, scope.id, scope.step, when, key)
        _open(
            transition,
            InterruptRecord(name, show_path([*scope.path, key]), scope.step, {when: key}, scope=scope.id),
        )
        scope.held.append(name)
    scope.stops = []
    scope.passed += before
    return bool(scope.held)


def check_answer(question: InterruptRecord, answer: Tree) -> None:
    if question.schema is None:
        return
    import jsonschema  # Slow to import, and most runs never need it.

    errors = jsonschema.Draft202012Validator(question.schema).iter_errors(plain(answer))
    if error := jsonschema.exceptions.best_match(errors):
        field = ".".join(map(str, error.absolute_path))
        raise InvalidInput(
            f"The answer to {question.node!r} is invalid{f' at {field!r}' if field else ''}: {error.message}",
            node=question.node,
        )


def answer(transition: Transition, answers: Sequence[tuple[InterruptRecord, Tree]]) -> None:
    """Settle questions. A task that asked runs again, and a scope that was held goes on."""
    transition.tasks([question.task for question, _ in answers if question.task])
    for question, value in answers:
        withdraw(transition, question.id)
        transition.log("interrupt_answered", {"id": question.id}, question.node, question.step)
        _restart_step_counts(
            transition, question.scope if question.task is None else parent_of(question.task)
        )
        if question.task is None:
            if scope := transition.scope(question.scope):
                scope.held.remove(question.id)
                transition.push("advance", scope.id)
            continue
        for spec in transition.tasks([question.task]):
            spec.answers = [*spec.answers[: question.ordinal], value]
            spec.asking, spec.saved = None, question.saved
            transition.head.live += 1
            tasks.next_attempt(transition, spec)


def withdraw(transition: Transition, question_id: str) -> None:
    transition.head.questions -= 1
    transition.commit.interrupts[question_id] = None
    transition.commit.timers[question_id] = None


def set_deadline(transition: Transition, question: InterruptRecord) -> None:
    if question.deadline is not None:
        expiry = write(Request("expired", target=question.id))
        transition.commit.timers[question.id] = Timer(
            max(question.deadline - transition.lease.now, 0), expiry
        )


def _open(transition: Transition, question: InterruptRecord) -> None:
    transition.head.questions += 1
    transition.commit.interrupts[question.id] = write(question)
    data = {"id": question.id, "info": question.info}
    opened = EventRecord("interrupt_opened", question.node, question.step, task=question.task, data=data)
    transition.commit.log.append(opened.text())
    set_deadline(transition, question)


def _restart_step_counts(transition: Transition, scope_id: str) -> None:
    """The step limit guards against a loop that nobody is watching, so an answer starts the count anew."""
    while True:
        if scope := transition.scope(scope_id):
            scope.counted_from = scope.step - bool(scope.running)
        if not scope_id:
            return
        scope_id = parent_of(scope_id)
