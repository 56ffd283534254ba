"""How a run begins and ends."""

from __future__ import annotations

from dataclasses import replace

from ..errors import ConcatError, InvalidInput, OrchestratorError, RunCancelled, RunTimedOut, error_to_json
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import START, show_path
from ..protocol.actions import Advance, BeginRun, Succeed
from ..protocol.events import request_event
from ..protocol.expressions import Inline, Stored, ValueExpr
from ..protocol.format import write
from ..protocol.ids import INPUT_TASK, TOP_SCOPE, ValueId
from ..protocol.messages import Request, RunSpec, Waiting
from ..protocol.records import Status, Timer
from ..protocol.scopes import Scope
from ..values.codec import Tree
from . import dag, endings, history, output, progress, scopes, state, tasks
from .entry import input_and_state
from .offloading import offloadable
from .references import stored
from .transition import GraphEvent, Transition
from .workspace import Workspace


def submitted(transition: Transition, spec: RunSpec) -> None:
    """Act on the run's first message. Unless it is delayed, a turn now waits to be admitted to its thread."""
    head, run = transition.head, transition.lease.run
    if spec.by is not None:
        transition.commit.log.append(request_event("submit", spec.by))
    head.spec, head.starts = spec, spec.start if spec.delay is None else run.created + spec.delay
    if head.starts is not None:
        wait_for_start(transition)
        return
    set_timeout(transition, transition.lease.now - run.created)
    if run.thread is None:
        admit(transition)


def wait_for_start(transition: Transition) -> None:
    starts = transition.head.starts
    assert starts is not None
    transition.summary.waiting = [Waiting("delay", until=starts)]
    transition.commit.timers["start"] = Timer(max(starts - transition.lease.now, 0), write(Request("start")))


def end_delay(transition: Transition) -> None:
    if transition.head.starts is None:
        return
    transition.head.starts = transition.commit.timers["start"] = None
    transition.summary.waiting = []
    set_timeout(transition)
    if transition.lease.run.thread is None:
        admit(transition)
    else:
        spec = transition.run_spec
        transition.commit.join_thread = (
            "cancel" if spec.supersedes else "dismiss" if spec.dismisses else "enqueue"
        )


def admit(transition: Transition) -> None:
    """Begin the run. On a thread, this happens when the run's turn has come."""
    transition.head.begun = True
    transition.push(BeginRun(TOP_SCOPE))
    if not transition.status.finished:
        transition.commit.status = Status.RUNNING
        transition.log("run_started")


def begin(transition: Transition) -> None:
    run, plan = transition.run_spec, transition.plan
    _check_options(transition)
    if run.fork is not None:
        _continue_fork(transition, run.fork)
    elif run.update == "compact":
        _compact(transition)
    elif run.input is not None:
        enter_top_graph(transition, run.input)
    else:
        # A client feeds the input. A StateGraph cannot be entered before the end of it, which is the state.
        if not plan.on_state:
            enter_top_graph(transition, None)
        spec = tasks.new_spec(transition, Scope(), INPUT_TASK, [START], None, 0)
        spec.state = top.state if (top := transition.scope(TOP_SCOPE)) else None
        spec.logs_chunks, spec.reports_open = True, not plan.on_state
        transition.head.live_tasks += 1
        tasks.dispatch(transition, spec)


def enter_top_graph(transition: Transition, input: ValueExpr | None) -> None:
    """Validate the input, make the first state, and enter the top graph."""
    plan, run, thread = transition.plan, transition.run_spec, transition.lease.thread
    if run.update and plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} declares no state, so its threads have none to update.")
    carried = ValueId(thread.state) if thread and thread.state else None
    input, version = input_and_state(
        transition, [], input=input, carried=carried, update=run.update, follows=run.follows
    )
    top = Scope(layer=None if plan.state_type is None else ROOT_LAYER)
    if run.update:
        transition.push(Succeed(TOP_SCOPE, state.as_expr(top, version), version))
    else:
        scopes.enter(transition, top, state.as_expr(top, version) if plan.on_state else input, version)


def succeed(transition: Transition, action: Succeed) -> None:
    run, summary = transition.run_spec, transition.summary
    transition.output = value = action.output
    if transition.preview:
        return
    result: ValueExpr | None = value
    if not isinstance(value, Inline | Stored) and not transition.plan.on_state and not run.chunks_only:
        try:
            result = stored(transition, [], value=value)
        except (ConcatError, InvalidInput) as error:
            # Chunks that do not join, or that lack a key, are still a good stream.
            if not run.stream:
                raise
            result, summary.error = None, error_to_json(error)
    if run.stream:
        output.bind(transition, value)
    summary.result, summary.state, summary.step = result, action.state, action.step
    transition.graph_events.append(GraphEvent("end", (), value))
    if transition.head.kept_signals:
        transition.log("signals_unread", {"count": transition.head.kept_signals})
    _end(transition, Status.SUCCEEDED)


def fail(transition: Transition, error: OrchestratorError) -> None:
    if isinstance(error, InvalidInput) and (origin := _origin_of_input(transition)):
        error.args = (f"{origin} {error}",)
    transition.summary.error = error_to_json(error)
    transition.graph_events.append(GraphEvent("error", (), error=error))
    data = {"error": transition.summary.error["error"], "message": transition.summary.error["text"]}
    _end(transition, Status.FAILED, data, error.node)


def _origin_of_input(transition: Transition) -> str | None:
    """While a run that nobody submitted has yet to enter its graph, a sentence on where its input is from."""
    spec, own, graph = transition.head.spec, transition.lease.run.attributes, transition.plan.name
    if spec.fork is not None or transition.scope(TOP_SCOPE):
        return None
    if spec.follows:
        return f"The graph {graph!r} is the then= of run {own.parent!r}, so its input is a RunSummary."
    if own.tick is not None:
        return f"The schedule {own.labels.get('schedule')!r} does not fit the graph {graph!r}."
    return None


def cancel(transition: Transition, why: str) -> None:
    error = RunCancelled(f"Run {transition.lease.run.id!r} was {why}.")
    transition.summary.error = error_to_json(error)
    transition.graph_events.append(GraphEvent("error", (), error=error))
    transition.head.suspended = False
    if transition.status != Status.CANCELLED:  # Or a client has ended the run, and only the rest was left.
        _end(transition, Status.CANCELLED)


def announce_ending(transition: Transition) -> None:
    progress.count_unapplied(transition)
    endings.announce(transition.lease, transition.summary, transition.commit, transition.run_spec.trace)


def set_timeout(transition: Transition, elapsed: float = 0) -> None:
    """`elapsed` is how long the run has waited for its first transition."""
    if (seconds := transition.run_spec.timeout) is None or transition.status.finished:
        return
    if elapsed < seconds:
        transition.commit.timers["timeout"] = Timer(seconds - elapsed, write(Request("timeout")))
    else:
        time_out(transition)


def time_out(transition: Transition) -> None:
    seconds = transition.run_spec.timeout
    fail(transition, RunTimedOut(f"The run did not finish within its timeout of {seconds:g} s."))


def _end(transition: Transition, status: Status, data: Tree = None, node: str | None = None) -> None:
    transition.commit.status = status
    transition.head.suspended = False
    transition.log(f"run_{status}", data, node)


def _check_options(transition: Transition) -> None:
    run = transition.run_spec
    if run.max_steps is not None and transition.plan.dag:
        raise InvalidInput("A DAG runs each node at most once, so it takes no max_steps.")
    large = run.stored_options
    if (
        node_options := _nodes_with_options(transition, [], options=large)
        if large
        else list(run.node_options)
    ):
        paths = {show_path(path) for path, _ in transition.plan.walk()}
        if unknown := sorted(set(node_options) - paths):
            raise InvalidInput(
                f"node_options names {', '.join(map(repr, unknown))}, which the graph does not have. "
                f"Its nodes are {', '.join(map(repr, sorted(paths)[:30]))}."
            )


@offloadable
def _nodes_with_options(space: Workspace, path: list[str], *, options: ValueId) -> list[str]:
    return list(space.reads.tree(options)[1] or ())


def _compact(transition: Transition) -> None:
    """Store the thread's state whole, so that it rests on no earlier version. None of users' code runs."""
    thread, version = transition.lease.thread, None
    if thread and thread.state:
        version = state.stored_whole(transition, [], version=ValueId(thread.state))
    transition.push(Succeed(TOP_SCOPE, Inline(None), version))


def _continue_fork(transition: Transition, scope: Scope) -> None:
    transition.set_record(f"scope:{TOP_SCOPE}", scope)
    history.add_entry(transition, scope, [], scope.ready, scope.done)
    if scope.kind == "dag":
        dag.adapt(transition.plan, scope)
    transition.head.spec = replace(transition.run_spec, fork=None)
    transition.push(Advance(TOP_SCOPE))
