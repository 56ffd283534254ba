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
from ..protocol.messages import INPUT_TASK, Question, Request
from ..protocol.records import Status, Timer
from ..values.codec import Tree
from . import deploys, history, lifecycle, provisional, questions, rewrite, tasks
from .transition import Turn


def resume(turn: Turn, request: Request) -> list[str]:
    _refuse_if_finished(turn)
    waiting, name = questions.open_questions(turn), repr(turn.lease.run.id)
    if not waiting and not turn.head.frozen:
        raise NotPaused(f"Run {name} is {turn.status}, and has no open interrupt.")
    if request.state and turn.status != Status.PAUSED:
        raise NotPaused(f"Run {name} still has running tasks. Its state can be replaced once it is paused.")
    answers = _answers(turn, request, waiting)
    for question, value in answers:
        questions.check_answer(question, value)
    if request.state:
        version = top.state if (top := turn.scope("")) else None
        rewrite.rewrite_run(turn, rewrite.replacing(turn, version, request.state[0]), by_user=True)
    turn.head.frozen = False
    turn.commit.timers["evict"] = None
    _wake(turn)
    questions.answer(turn, answers)
    return [question.id for question, _ in answers]


def _answers(turn: Turn, request: Request, waiting: dict[str, Question]) -> list[tuple[Question, Tree]]:
    """Which questions a request settles. It never settles one that its sender could not have meant."""
    name = repr(turn.lease.run.id)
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
    if not request.value and (stops or turn.head.frozen):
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


def pause(turn: Turn, request: Request) -> None:
    _refuse_if_finished(turn)
    turn.head.frozen = True
    if request.seconds is not None:
        turn.commit.timers["evict"] = Timer(request.seconds, write(Request("evict")))


def cancel(turn: Turn, request: Request) -> None:
    if turn.status != Status.CANCELLED:
        _refuse_if_finished(turn)
        lifecycle.cancel(turn, "cancelled")


def retry(turn: Turn, request: Request) -> None:
    run, thread = turn.lease.run, turn.lease.thread
    if turn.status == Status.SUCCEEDED:
        _refuse_if_finished(turn)
    if not run.status.finished or not turn.status.finished:
        raise RunConflict(f"Run {run.id!r} is {run.status}. Only a failed or cancelled run can be retried.")
    if run.thread is not None:
        if turn.head.superseded or thread is None or thread.last_turn != run.id:
            raise RunConflict(
                f"Run {run.id!r} cannot be retried: a later turn has superseded it on its thread."
            )
        if thread.turn not in (None, run.id):
            raise ThreadBusy(f"Thread {run.thread!r} is held by run {thread.turn!r}.")
        turn.commit.hold_thread = True if thread.turn is None else None
    specs = turn.tasks()
    if any(spec.task == INPUT_TASK for spec in specs):
        raise RunConflict(f"Run {run.id!r} cannot be retried: its input stream was cut short.")
    turn.summary.error = turn.head.expires = None
    turn.commit.status = Status.PAUSED
    _wake(turn)
    lifecycle.set_timeout(turn)
    for question in questions.open_questions(turn).values():
        turn.commit.questions[question.id] = write(question)
        questions.set_deadline(turn, question)
    finished = {move[1] for move in turn.agenda if move[0] == "outcome" and move[3]["kind"] != "opened"}
    for spec in specs:
        pipes = turn.pipes(spec.domain) if spec.stream else None
        if spec.asking or spec.task in finished or turn.specs[spec.task] is None:
            continue
        if pipes and spec.provisional:
            if pipes.outcomes.get(spec.task, {}).get("kind") != "done":
                provisional.discard(turn, pipes, spec.task)
            continue
        provisional.retract(turn, spec)
        spec.failures = spec.crashes = spec.crashes_alone = 0
        tasks.next_attempt(turn, spec)


def fork(turn: Turn, request: Request) -> None:
    scope = history.top_scope_at(turn, request.step)
    deploys.check_fork(turn, scope, keeps_state=not request.state)
    turn.forks[request.id or ""] = rewrite.fork(turn, request, scope)


def _due(turn: Turn, request: Request) -> None:
    for spec in turn.tasks([request.target]):
        if not spec.id and not spec.asking:
            tasks.next_attempt(turn, spec)


def _expired(turn: Turn, request: Request) -> None:
    if question := questions.open_questions(turn).get(request.target):
        if not turn.head.frozen:
            _wake(turn)
        questions.answer(turn, [(question, question.default)])


def _evict(turn: Turn, request: Request) -> None:
    turn.commit.evict = turn.head.frozen


def _timeout(turn: Turn, request: Request) -> None:
    lifecycle.fail(turn, RunTimedOut(f"The run did not finish within its timeout of {turn.job.timeout:g} s."))


def _wake(turn: Turn) -> None:
    if turn.status == Status.PAUSED:
        turn.commit.status = Status.RUNNING
        turn.log("run_resumed")


def _refuse_if_finished(turn: Turn) -> None:
    if turn.status.finished:
        raise AlreadyFinished(f"Run {turn.lease.run.id!r} is over. Its status is {turn.status}.")


FROM_CLIENTS: dict[str, Callable[[Turn, Request], list[str] | None]] = {
    "resume": resume,
    "pause": pause,
    "cancel": cancel,
    "retry": retry,
    "fork": fork,
}
FROM_TIMERS: dict[str, Callable[[Turn, Request], None]] = {
    "due": _due,
    "expired": _expired,
    "evict": _evict,
    "timeout": _timeout,
}
