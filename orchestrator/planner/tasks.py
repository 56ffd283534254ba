"""Creating, repeating and removing task records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..graph.lookups import policy_of
from ..graph.plan import NodePath, Plan, Work
from ..protocol import answers
from ..protocol.events import attempt_event, given_references
from ..protocol.expressions import ValueExpr
from ..protocol.format import write
from ..protocol.ids import INPUT_TASK, TaskId, ValueId, new_attempt_id
from ..protocol.limit_names import stored_limit_name
from ..protocol.messages import InterruptRecord, Request, TaskSpec
from ..protocol.options import options_at
from ..protocol.records import LimitSpec, TaskStart, Timer, Value
from ..protocol.scopes import Scope
from ..values.codec import Tree, dumps
from .transition import Transition

T = TypeVar("T")


def new_spec(
    transition: Transition, scope: Scope, task: TaskId, path: list[str], input: ValueExpr | None, step: int
) -> TaskSpec:
    run, attributes = transition.run_spec, transition.lease.run.attributes
    return TaskSpec(
        task=task,
        uid=run.uid,
        thread=transition.lease.run.thread,
        path=path,
        step=step,
        input=input,
        layer=scope.layer,
        stream=run.stream,
        domain=scope.domain,
        options=options_at(path, run.options, run.node_options),
        stored_options=run.stored_options,
        trace=run.trace,
        tenant=attributes.tenant,
        labels=attributes.labels,
        tick=attributes.tick,
    )


def dispatch(transition: Transition, spec: TaskSpec, *, urgent: bool = False) -> None:
    """Begin an attempt: the commit will create the task's record, or replace it, and send it to a worker."""
    lease = transition.lease
    spec.attempt_id = new_attempt_id(transition.new_id(), lease.run.log_length if spec.logs_chunks else None)
    policy = policy_of(transition.plan, _nearest_work(transition.plan, spec) if spec.offloaded else spec.path)
    is_node = spec.branch is None and spec.task != INPUT_TASK and not spec.offloaded
    limits = policy.limits if is_node else ()
    spec.only_looks_up = bool(limits) and spec.attempt == 1 and _may_hit(transition, spec)
    transition.specs[spec.task] = spec
    transition.commit.amend.pop(spec.task, None)
    transition.starts[spec.task] = TaskStart(
        id=spec.task,
        spec=write(spec),
        queue=None if spec.task == INPUT_TASK else policy.queue,
        node=spec.path,
        step=spec.step,
        started=_started(spec, lease.now) if is_node else None,
        group=spec.group,
        urgent=urgent,
        limits=[
            LimitSpec(stored_limit_name(x.name, x.per_tenant, lease.run.id), x.concurrency, x.rate, x.per)
            for x in (() if spec.only_looks_up else limits)
        ],
    )


def _started(spec: TaskSpec, now: float) -> str:
    return attempt_event("node_started", spec, {"queued": round(now, 3)}, given_references(spec))


def _may_hit(transition: Transition, spec: TaskSpec) -> bool:
    """Whether a worker can tell at once if the cache has the task's result."""
    node = transition.node(spec.path)
    if spec.provisional or not (node.cache and isinstance(work := node.body, Work)):
        return False
    return not work.forms[work.form_for(spec.stream)].takes_stream


def _nearest_work(plan: Plan, spec: TaskSpec) -> NodePath:
    """An offloaded call goes to the queue of this node, which some worker must serve.

    That is the first in the node that the call is about, or else in what encloses that node.
    """
    if (key := (_nearest_work, about := tuple(spec.blamed_path))) not in plan.memo:
        works = [path for path, node in plan.walk() if isinstance(node.body, Work)]
        inside = (
            path for depth in range(len(about), -1, -1) for path in works if path[:depth] == about[:depth]
        )
        plan.memo[key] = next(inside, ())
    found: NodePath = plan.memo[key]
    return found


def amend(transition: Transition, spec: TaskSpec) -> None:
    """Store a task's changed spec. An attempt that is running goes on."""
    transition.specs[spec.task] = spec
    transition.commit.amend[spec.task] = write(spec)


def postpone(transition: Transition, spec: TaskSpec, delay: float) -> None:
    """Keep a task, holding no slot, until a timer starts its next attempt."""
    amend(transition, spec)
    transition.commit.timers[spec.task] = Timer(delay, write(Request("due", target=spec.task)))


def next_attempt(transition: Transition, spec: TaskSpec, *, urgent: bool = False) -> None:
    spec.attempt += 1
    dispatch(transition, spec, urgent=urgent)


def answer(transition: Transition, spec: TaskSpec, asked: InterruptRecord, value: Tree) -> None:
    """Run a task again, with an answer for the call at which it has waited."""
    if spec.stored_answers:
        _store_answers(transition, spec, [["set", [str(asked.ordinal)], answers.entry(value, asked.point)]])
    else:
        spec.answers = _with_item(spec.answers, asked.ordinal, value)
        spec.points = _with_item(spec.points, asked.ordinal, asked.point)
    if len(spec.answers) > answers.MAX_IN_SPEC:
        entries = map(answers.entry, *answers.in_spec(spec))
        _store_answers(transition, spec, {str(ordinal): entry for ordinal, entry in enumerate(entries)})
    next_attempt(transition, spec)


def _store_answers(transition: Transition, spec: TaskSpec, tree: Tree) -> None:
    value = Value(dumps(tree), spec.stored_answers)
    spec.stored_answers = transition.store_value(ValueId(transition.new_id()), value)
    spec.answers, spec.points = [], []


def _with_item(items: Sequence[T | None], index: int, item: T) -> list[T | None]:
    """A copy of the list with `item` at `index`, which replaces an answer that the node refused."""
    return [*items[:index], *[None] * (index - len(items)), item, *items[index + 1 :]]


def remove(transition: Transition, task: TaskId) -> None:
    transition.specs[task] = None
    transition.starts.pop(task, None)
    transition.commit.amend.pop(task, None)
    transition.commit.drop.append(task)
