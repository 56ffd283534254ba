"""What clients and timers ask of a run. A request that raises has changed nothing."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import (
    AlreadyFinished,
    IncompatibleGraph,
    NotPaused,
    OrchestratorError,
    RunConflict,
    StoreUnavailable,
    ThreadBusy,
    UnknownInterrupt,
    UnreadableRecord,
    error_to_json,
)
from ..protocol.actions import ApplyOutcome
from ..protocol.events import request_event
from ..protocol.format import read, write
from ..protocol.ids import INPUT_TASK, TOP_SCOPE, ChildId, InterruptId, TaskId
from ..protocol.messages import InterruptRecord, Reply, Request, request_id_of
from ..protocol.pruning import refuse_if_pruned
from ..protocol.records import InboxMessage, Outgoing, Status, Timer
from ..values.codec import Tree
from . import (
    deploys,
    history,
    interrupts,
    lifecycle,
    progress,
    provisional,
    rewrite,
    saved_results,
    stranding,
    tasks,
    waits,
)
from .answers import check_answer
from .transition import Transition


def read_or_refuse(transition: Transition, text: str) -> Request | None:
    """None for a client's request that only a newer release understands. The client gets an error.

    A submission or a timer has nobody to refuse, so there the error leaves the run to another coordinator.
    """
    try:
        return read(Request, text)
    except UnreadableRecord as error:
        if not error.newer or (request_id := request_id_of(text)) is None:
            raise
        refusal = UnreadableRecord(f"The coordinator refused the request. {error}", newer=True)
        transition.commit.replies[request_id] = write(Reply(error_to_json(refusal)))
        return None


def kind_of(message: InboxMessage) -> str | None:
    """The kind of the request in a message, if it has one."""
    if message.spec is not None or message.kind != "text":
        return None
    try:
        return read(Request, message.text).kind
    except UnreadableRecord:  # `read_or_refuse` deals with it in its turn.
        return None


def handle(transition: Transition, request: Request, incompatible: IncompatibleGraph | None) -> None:
    """`incompatible` is why the deployed graph cannot advance the run, if it cannot."""
    if request.id is not None:
        try:
            if incompatible and request.kind not in ("cancel", "fork", "signal"):
                raise incompatible
            logged = len(transition.commit.log)
            reply = Reply(settled=_FROM_CLIENTS[request.kind](transition, request) or [])
            _log_sender(transition, request, reply, logged)
        except (StoreUnavailable, UnreadableRecord):
            raise
        except OrchestratorError as error:
            reply = Reply(error_to_json(error))
        transition.commit.replies[request.id] = write(reply)
        if request.kind == "signal":  # It is kept in any case, but only code that fits can be given it.
            handle(transition, Request("deliver", target=request.target), incompatible)
    elif request.kind == "cancelled":
        if request.by is not None:
            transition.commit.log.append(request_event("cancel", request.by))
        if transition.status == Status.CANCELLED:  # Or else an earlier transition has retried the run.
            lifecycle.cancel(transition, "cancelled")
    elif request.kind in _FROM_TIMERS and not transition.status.finished:
        if incompatible and request.kind != "timeout":
            later = stranding.offer_again(transition, request)
            transition.commit.timers[f"{request.kind}:{request.target}"] = later
        else:
            _FROM_TIMERS[request.kind](transition, request)


def _log_sender(transition: Transition, request: Request, reply: Reply, position: int) -> None:
    """Say who made a request, before its events. Answers, signals and forks say so in their own."""
    told = request.kind in ("signal", "fork") or reply.settled
    repeated = request.kind == "cancel" and len(transition.commit.log) == position
    if request.by is not None and not told and not repeated:
        transition.commit.log.insert(position, request_event(request.kind, request.by))


def _resume(transition: Transition, request: Request) -> list[InterruptId]:
    _refuse_if_finished(transition)
    waiting = interrupts.all_open(transition, list(request.answers) or None)
    name = repr(transition.lease.run.id)
    if not transition.head.open_interrupts and not transition.head.suspended:
        hint = " No resume ends a sleep or a wait for a signal." if transition.summary.waiting else ""
        raise NotPaused(f"Run {name} is {transition.status}, and has no open interrupt.{hint}")
    if request.state and transition.status != Status.PAUSED:
        raise NotPaused(f"Run {name} still has running tasks. Its state can be replaced once it is paused.")
    answers = _answers(transition, request, waiting)
    for interrupt, value in answers:
        check_answer(interrupt, value, f"The answer to {interrupt.node!r}")
    if request.state:
        version = top.state if (top := transition.scope(TOP_SCOPE)) else None
        rewrite.rewrite_run(transition, rewrite.replacing(transition, version, request.state[0]))
    transition.head.suspended = False
    transition.commit.timers["evict"] = None
    _set_running(transition)
    interrupts.settle(transition, answers, by=request.by)
    return [interrupt.id for interrupt, _ in answers]


def _answers(
    transition: Transition, request: Request, waiting: dict[str, InterruptRecord]
) -> list[tuple[InterruptRecord, Tree]]:
    """The interrupts that a request settles, with their answers. Its sender has seen each of them."""
    name = repr(transition.lease.run.id)
    if request.answers:
        if unknown := [key for key in request.answers if key not in waiting]:
            raise UnknownInterrupt(
                f"Run {name} has no open interrupt {', '.join(map(repr, unknown))}. "
                "It was answered already, or never asked."
            )
        return [(waiting[key], value) for key, value in request.answers.items()]
    meant = [interrupt for interrupt in waiting.values() if interrupt.id in request.seen]
    of_scopes = [interrupt for interrupt in meant if interrupt.task is None]
    of_tasks = [interrupt for interrupt in meant if interrupt.task is not None]
    if not request.value and (of_scopes or transition.head.suspended):
        return [(interrupt, None) for interrupt in of_scopes]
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
    if len(of_tasks) > 1 or (of_tasks and len(meant) < len(request.seen)):
        raise UnknownInterrupt(
            f"Run {name} has several interrupts. Say which one you mean, with answers={{id: value}}."
        )
    return [(interrupt, request.value[0] if request.value else None) for interrupt in of_tasks or of_scopes]


def _pause(transition: Transition, request: Request) -> None:
    _refuse_if_finished(transition)
    transition.head.suspended = True
    if request.seconds is not None:
        transition.commit.timers["evict"] = Timer(request.seconds, write(Request("evict")))


def _cancel(transition: Transition, request: Request) -> None:
    if transition.status != Status.CANCELLED:
        _refuse_if_finished(transition)
        lifecycle.cancel(transition, "cancelled")


def _retry(transition: Transition, request: Request) -> None:
    run, thread = transition.lease.run, transition.lease.thread
    if transition.status == Status.SUCCEEDED:
        _refuse_if_finished(transition)
    if not run.status.finished or not transition.status.finished:
        raise RunConflict(f"Run {run.id!r} is {run.status}. Only a failed or cancelled run can be retried.")
    delayed = transition.head.starts is not None
    if run.thread is not None and not delayed:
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
    lifecycle.announce_ending(transition)  # It may have ended in this very transition.
    transition.summary.error = transition.head.expires = None
    transition.summary.announced = False
    transition.commit.status = Status.PENDING if delayed else Status.RUNNING
    progress.count_unapplied(transition)
    transition.log("run_resumed")
    # The store dropped the run's timers when it ended, and took it off the list of interrupted runs.
    if delayed:
        lifecycle.wait_for_start(transition)
        return
    lifecycle.set_timeout(transition)
    for interrupt in interrupts.all_open(transition).values():
        interrupts.store(transition, interrupt)
    reported = {
        action.subject
        for action in transition.pending
        if isinstance(action, ApplyOutcome) and action.outcome.kind != "opened"
    }
    for spec in specs:
        if spec.interrupt or spec.wait or spec.task in reported or transition.specs[spec.task] is None:
            continue
        if spec.provisional:
            streams = transition.streams(spec.domain)
            if not ((outcome := streams.outcomes.get(spec.task)) and outcome.kind == "done"):
                provisional.discard(transition, streams, spec.task)
            continue
        provisional.retract(transition, spec)
        spec.failures = spec.crashes = spec.crashes_alone = 0
        tasks.next_attempt(transition, spec)
    for spec in specs:
        waits.go_on(transition, spec)


def _fork(transition: Transition, request: Request) -> None:
    step = saved_results.fork_step(transition) if request.failed else request.step
    scope = history.top_scope_at(transition, step)
    refuse_if_pruned(transition.lease.run.id, rewrite.needed_by(scope), transition.reads.sizes)
    deploys.check_fork(transition, scope, keeps_state=not request.state)
    taken = RunConflict(f"There is a run {request.target!r} already. Give the fork another id.")
    fork = rewrite.fork(transition, request, scope)
    transition.commit.outbox.append(Outgoing(fork, request.id, write(Reply(error_to_json(taken)))))


def _signal(transition: Transition, request: Request) -> None:
    if not waits.is_repeat(transition, request):
        _refuse_if_finished(transition)
        waits.keep(transition, request)


def _task_due(transition: Transition, request: Request) -> None:
    for spec in transition.tasks([TaskId(ChildId(request.target))]):
        if spec.wait:
            waits.time_out(transition, spec)
        elif not spec.attempt_id and not spec.interrupt:
            tasks.next_attempt(transition, spec)


def _interrupt_expired(transition: Transition, request: Request) -> None:
    expire(transition, list(interrupts.all_open(transition, [request.target]).values()))


def expire(transition: Transition, questions: list[InterruptRecord]) -> None:
    """Give open questions their default answers."""
    if questions:
        if not transition.head.suspended:
            _set_running(transition)
        interrupts.settle(transition, [(each, each.default) for each in questions], expired=True)


def _evict(transition: Transition, request: Request) -> None:
    transition.commit.evict = transition.head.suspended


def _set_running(transition: Transition) -> None:
    if transition.status == Status.PAUSED:
        transition.commit.status = Status.RUNNING
        transition.log("run_resumed")


def _refuse_if_finished(transition: Transition) -> None:
    if transition.status.finished:
        raise AlreadyFinished(f"Run {transition.lease.run.id!r} is over. Its status is {transition.status}.")


_FROM_CLIENTS: dict[str, Callable[[Transition, Request], list[InterruptId] | None]] = {
    "resume": _resume,
    "pause": _pause,
    "cancel": _cancel,
    "retry": _retry,
    "fork": _fork,
    "signal": _signal,
}
_FROM_TIMERS: dict[str, Callable[[Transition, Request], None]] = {
    "start": lambda transition, _: lifecycle.end_delay(transition),
    "deliver": lambda transition, request: waits.deliver(transition, request.target),
    "due": _task_due,
    "expired": _interrupt_expired,
    "evict": _evict,
    "timeout": lambda transition, _: lifecycle.time_out(transition),
}
"""The kind "wake" needs no function: it only brings about a transition."""
