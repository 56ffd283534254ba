"""What clients and timers ask of a run. A request that raises has changed nothing."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import (
    AlreadyFinished,
    NotPaused,
    RunConflict,
    RunTimedOut,
    ThreadBusy,
    UnknownInterrupt,
)
from ..protocol.format import write
from ..protocol.messages import INPUT_TASK, InterruptRecord, Request
from ..protocol.records import Status, Timer
from ..values.codec import Tree
from . import deploys, history, lifecycle, provisional, questions, rewrite, tasks
from .transition import Transition


def resume(transition: Transition, request: Request) -> list[str]:
    _refuse_if_finished(transition)
    waiting, name = questions.open_questions(transition), repr(transition.lease.run.id)
    if not waiting and not transition.head.frozen:
        raise NotPaused(f"Run {name} is {transition.status}, and has no open interrupt.")
    if request.state and transition.status != Status.PAUSED:
        raise NotPaused(f"Run {name} still has running tasks. Its state can be replaced once it is paused.")
    answers = _answers(transition, request, waiting)
    for question, value in answers:
        questions.check_answer(question, value)
    if request.state:
        version = top.state if (top := transition.scope("")) else None
        rewrite.rewrite_run(
            transition, rewrite.replacing(transition, version, request.state[0]), by_user=True
        )
    transition.head.frozen = False
    transition.commit.timers["evict"] = None
    _wake(transition)
    questions.answer(transition, answers)
    return [question.id for question, _ in answers]


def _answers(
    transition: Transition, request: Request, waiting: dict[str, InterruptRecord]
) -> list[tuple[InterruptRecord, Tree]]:
    """Which questions a request settles. It never settles one that its sender could not have meant."""
    name = repr(transition.lease.run.id)
    if request.answers:
        if unknown := [key for key in request.answers if key not in waiting]:
            raise UnknownInterrupt(
                f"Run {name} has no open interrupt {', '.join(map(repr, unknown))}. "
                "It was answered already, or never asked."
            )
        return [(waiting[key], value) for key, value in request.answers.items()]
    meant = [question for question in waiting.values() if question.id in request.seen]
    stops = [question for question in meant if question.task is None]
    asked = [question for question in meant if question.task is not None]
    if not request.value and (stops or transition.head.frozen):
        return [(question, None) for question in stops]
    if not meant and request.seen:
        raise UnknownInterrupt(
            f"The interrupt of run {name} that this handle last saw was answered already. "
            "Call interrupts() for those that are open now."
        )
    if not meant and waiting:
        raise UnknownInterrupt(
            f"Run {name} had no open interrupt when this call began, and has one now. Call interrupts()."
        )
    if not meant:
        raise UnknownInterrupt(f"Run {name} was paused with pause(), and takes no answer. Call resume().")
    if len(asked) > 1 or (asked and len(meant) < len(request.seen)):
        raise UnknownInterrupt(
            f"Run {name} has several interrupts. Say which one you mean, with answers={{id: value}}."
        )
    return [(question, request.value[0] if request.value else None) for question in asked or stops]


def pause(transition: Transition, request: Request) -> None:
    _refuse_if_finished(transition)
    transition.head.frozen = True
    if request.seconds is not None:
        transition.commit.timers["evict"] = Timer(request.seconds, write(Request("evict")))


def cancel(transition: Transition, request: Request) -> None:
    if transition.status != Status.CANCELLED:
        _refuse_if_finished(transition)
        lifecycle.cancel(transition, "cancelled")


def retry(transition: Transition, request: Request) -> None:
    run, thread = transition.lease.run, transition.lease.thread
    if transition.status == Status.SUCCEEDED:
        _refuse_if_finished(transition)
    if not run.status.finished or not transition.status.finished:
        raise RunConflict(f"Run {run.id!r} is {run.status}. Only a failed or cancelled run can be retried.")
    if run.thread is not None:
        if transition.head.superseded or thread is None or thread.last_turn != run.id:
            raise RunConflict(
                f"Run {run.id!r} cannot be retried: a later turn has superseded it on its thread."
            )
        if thread.turn not in (None, run.id):
            raise ThreadBusy(f"Thread {run.thread!r} is held by run {thread.turn!r}.")
        transition.commit.hold_thread = True if thread.turn is None else None
    specs = transition.tasks()
    if any(spec.task == INPUT_TASK for spec in specs):
        raise RunConflict(f"Run {run.id!r} cannot be retried: its input stream was cut short.")
    transition.summary.error = transition.head.expires = None
    transition.commit.status = Status.PAUSED
    _wake(transition)
    lifecycle.set_timeout(transition)
    for question in questions.open_questions(transition).values():
        transition.commit.interrupts[question.id] = write(question)
        questions.set_deadline(transition, question)
    finished = {move[1] for move in transition.agenda if move[0] == "outcome" and move[3]["kind"] != "opened"}
    for spec in specs:
        pipes = transition.pipes(spec.domain) if spec.stream else None
        if spec.asking or spec.task in finished or transition.specs[spec.task] is None:
            continue
        if pipes and spec.provisional:
            if pipes.outcomes.get(spec.task, {}).get("kind") != "done":
                provisional.discard(transition, pipes, spec.task)
            continue
        provisional.retract(transition, spec)
        spec.failures = spec.crashes = spec.crashes_alone = 0
        tasks.next_attempt(transition, spec)


def fork(transition: Transition, request: Request) -> None:
    scope = history.top_scope_at(transition, request.step)
    deploys.check_fork(transition, scope, keeps_state=not request.state)
    transition.forks[request.id or ""] = rewrite.fork(transition, request, scope)


def _due(transition: Transition, request: Request) -> None:
    for spec in transition.tasks([request.target]):
        if not spec.id and not spec.asking:
            tasks.next_attempt(transition, spec)


def _expired(transition: Transition, request: Request) -> None:
    if question := questions.open_questions(transition).get(request.target):
        if not transition.head.frozen:
            _wake(transition)
        questions.answer(transition, [(question, question.default)])


def _evict(transition: Transition, request: Request) -> None:
    transition.commit.evict = transition.head.frozen


def _timeout(transition: Transition, request: Request) -> None:
    lifecycle.fail(
        transition, RunTimedOut(f"The run did not finish within its timeout of {transition.job.timeout:g} s.")
    )


def _wake(transition: Transition) -> None:
    if transition.status == Status.PAUSED:
        transition.commit.status = Status.RUNNING
        transition.log("run_resumed")


def _refuse_if_finished(transition: Transition) -> None:
    if transition.status.finished:
        raise AlreadyFinished(f"Run {transition.lease.run.id!r} is over. Its status is {transition.status}.")


FROM_CLIENTS: dict[str, Callable[[Transition, Request], list[str] | None]] = {
    "resume": resume,
    "pause": pause,
    "cancel": cancel,
    "retry": retry,
    "fork": fork,
}
FROM_TIMERS: dict[str, Callable[[Transition, Request], None]] = {
    "due": _due,
    "expired": _expired,
    "evict": _evict,
    "timeout": _timeout,
}
