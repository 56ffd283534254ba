"""Tasks that sleep or wait for a signal, and the mailbox of signals that came early.

Such a task is between attempts, like one that has asked a question, and its next attempt gets an answer in
the same way. But it still counts as live, so its run stays running, and no `resume` can reach it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from .. import limits
from ..errors import LimitExceeded
from ..graph.plan import show_path
from ..protocol.answers import given_to
from ..protocol.events import EventRecord
from ..protocol.expressions import ValueExpr
from ..protocol.format import write
from ..protocol.ids import ChildId, TaskId, parent_of
from ..protocol.messages import InterruptRecord, Request, TaskSpec, Waiting
from ..protocol.records import Timer
from ..values.codec import Tree
from ..values.trees import digest
from . import interrupts, tasks
from .answers import check_answer
from .lists import RecordList
from .transition import Transition

SHOWN = 10
"""How many waits a run's summary lists."""


@dataclass
class SignalId:
    """Stored as "signal:DIGEST" once a signal with that name and id has come."""


def begin(transition: Transition, spec: TaskSpec, asked: InterruptRecord) -> None:
    """Let a task wait at the call which ended its attempt."""
    deadline = asked.deadline if asked.timeout is None else transition.lease.now + asked.timeout
    name = _signal_name(asked)
    if asked.refusal and (refused := given_to(spec, transition.reads).points[asked.ordinal]):
        _log(transition, "signal_refused", spec, {"name": name, "reason": asked.refusal})
        deadline = refused.deadline
    spec.wait = replace(asked, node=show_path(spec.path), deadline=deadline, refusal=None)
    tasks.amend(transition, spec)
    shown = Waiting("sleep" if name is None else "signal", spec.wait.node, name, deadline)
    _all(transition).add(spec.task, shown)
    _log(transition, "wait_started", spec, {"kind": shown.kind, "name": name, "until": deadline})
    transition.waits_changed = True
    if name is not None:
        _receivers(transition, name).add(spec.task, spec.task)
    go_on(transition, spec)


def go_on(transition: Transition, spec: TaskSpec) -> None:
    """If the task waits, set its timer and look in the mailbox."""
    if (asked := spec.wait) and asked.deadline is not None:
        due = write(Request("due", target=spec.task))
        transition.commit.timers[spec.task] = Timer(max(asked.deadline - transition.lease.now, 0), due)
    if asked and (name := _signal_name(asked)) is not None:
        deliver(transition, name)


def time_out(transition: Transition, spec: TaskSpec) -> None:
    """Act on a waiting task's timer, which may be left over from an earlier wait."""
    if spec.wait and spec.wait.deadline is not None and spec.wait.deadline <= transition.lease.now + 0.001:
        _end(transition, spec, None)
    else:
        go_on(transition, spec)


def withdraw(transition: Transition, spec: TaskSpec) -> None:
    """Forget that a task waits."""
    assert spec.wait
    if (name := _signal_name(spec.wait)) is not None:
        _receivers(transition, name).remove(spec.task)
    _all(transition).remove(spec.task)
    spec.wait = transition.commit.timers[spec.task] = None
    transition.waits_changed = True


def oldest(transition: Transition) -> list[Waiting]:
    return [shown for _, shown in islice(_all(transition), SHOWN)]


def is_repeat(transition: Transition, signal: Request) -> bool:
    return signal.signal_id is not None and transition.record(SignalId, _id_record(signal)) is not None


def keep(transition: Transition, signal: Request) -> None:
    """Put a signal in the mailbox. Raises if there is no room, or if the task that would get it cannot."""
    name, [value] = signal.target, signal.value
    if (
        (receiver := _first_receiver(transition, name))
        and receiver.wait
        and not _mailbox(transition, name).first()
    ):
        check_answer(receiver.wait, value, f"The signal {name!r} for {receiver.wait.node!r}")
    elif transition.head.kept_signals >= limits.MAX_SIGNALS:
        raise LimitExceeded(
            f"Run {transition.lease.run.id!r} has {limits.MAX_SIGNALS:,} signals that no node has received, "
            "which is the limit. Send this one again once the run has caught up."
        )
    _add(transition, name, transition.put(value))
    if signal.signal_id is not None:
        transition.set_record(_id_record(signal), SignalId())
    transition.log("signal_sent", {"name": name, "id": signal.signal_id, "by": signal.by})


def give_back(transition: Transition, spec: TaskSpec, ordinals: Sequence[int]) -> None:
    """Pass on the signals that a task was given for calls which its last attempt no longer made."""
    names, points = {}, given_to(spec, transition.reads).points
    for ordinal in reversed(ordinals):
        if (point := points[ordinal]) and point.signal and point.key is not None:
            _add(transition, point.key, point.signal, at_front=True)
            names[point.key] = True
    for name in names:
        deliver(transition, name)


def deliver(transition: Transition, name: str) -> None:
    """Give the oldest signals of a name to the tasks that have waited longest for one."""
    mailbox = _mailbox(transition, name)
    while (kept := mailbox.first()) and (receiver := _first_receiver(transition, name)):
        mailbox.remove(kept[0])
        transition.head.kept_signals -= 1
        _end(transition, receiver, kept[1])


def _end(transition: Transition, spec: TaskSpec, signal: ValueExpr | None) -> None:
    asked = spec.wait
    assert asked and asked.point
    withdraw(transition, spec)
    asked.point.signal, asked.point.expired, asked.point.deadline = signal, signal is None, asked.deadline
    data = {"kind": asked.point.kind, "name": _signal_name(asked), "expired": signal is None}
    _log(transition, "wait_ended", spec, data)
    if signal:
        interrupts.restart_step_counts(transition, parent_of(spec.task))
    tasks.answer(transition, spec, asked, None)


def _add(transition: Transition, name: str, signal: ValueExpr, *, at_front: bool = False) -> None:
    _mailbox(transition, name).add(transition.new_id(), signal, at_front=at_front)
    transition.head.kept_signals += 1


def _first_receiver(transition: Transition, name: str) -> TaskSpec | None:
    first = _receivers(transition, name).first()
    return transition.tasks([TaskId(ChildId(first[1]))])[0] if first else None


def _all(transition: Transition) -> RecordList[Waiting]:
    return RecordList(transition, Waiting, "waits")


def _receivers(transition: Transition, name: str) -> RecordList[str]:
    return RecordList(transition, str, "receivers", name)


def _mailbox(transition: Transition, name: str) -> RecordList[ValueExpr]:
    return RecordList(transition, ValueExpr, "signals", name)


def _signal_name(asked: InterruptRecord) -> str | None:
    return asked.point.key if asked.point and asked.point.kind == "signal" else None


def _id_record(signal: Request) -> str:
    return f"signal:{digest(signal.target, signal.signal_id)}"


def _log(transition: Transition, kind: str, spec: TaskSpec, data: Tree) -> None:
    event = EventRecord(kind, show_path(spec.path), spec.step, task=spec.task, data=data)
    transition.commit.log.append(event.text())
