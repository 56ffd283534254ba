"""How a run begins and ends, and what it does with its thread."""

from __future__ import annotations

from ..errors import ConcatError, InvalidInput, OrchestratorError, RunCancelled, error_to_json
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import START, show_path
from ..protocol.expressions import ValueExpr
from ..protocol.format import write
from ..protocol.messages import INPUT_TASK, Request
from ..protocol.records import Status, Timer
from ..values.codec import Tree
from ..values.merge import next_turn, refuse_unknown_fields
from ..values.patches import diff
from . import dag, history, output, scopes, state, tasks
from .checkpoint import Scope
from .transition import GraphEvent, Transition


def begin(transition: Transition, _: str) -> None:
    """The first move of every run."""
    job, plan = transition.job, transition.plan
    _check_job(transition)
    if job.fork is not None:
        _continue_fork(transition, Scope(**job.fork))
    elif job.input is not None:
        open_top(transition, "", job.input)
    else:
        if not plan.on_state:
            open_top(transition, "", None)
        spec = tasks.new_spec(transition, Scope(), INPUT_TASK, [START], None, 0)
        spec.state = top.state if (top := transition.scope("")) else None
        spec.chunky, spec.opens = True, not plan.on_state
        transition.head.live += 1
        tasks.dispatch(transition, spec)


def open_top(transition: Transition, _: str, flow: ValueExpr | None) -> None:
    """Validate the input, make the first state, and enter the top graph."""
    plan, codec, thread = transition.plan, transition.plan.codec, transition.lease.thread
    version = state.compacted(transition, thread.state) if thread else None
    given = None if flow is None else transition.whole(flow, ())
    if transition.job.update and plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} declares no state, so its threads have none to update.")

    def first_state() -> Tree:
        fresh = version is None or transition.job.update == "replace"
        carried = None if fresh else codec.encode(state.decoded(transition, _TOP, version))
        if not plan.on_state and not transition.job.update:
            return carried or codec.encode(plan.state_type())
        if thread:
            refuse_unknown_fields(given, plan.state_type)
        if carried is None:
            return codec.coerce(given, plan.state_type)
        return next_turn(carried, given, plan.state_type, codec)

    if flow is not None and not plan.on_state and not transition.job.update:
        valid = transition.call("The input's validation", (), lambda: codec.coerce(given, plan.input_type))
        flow = transition.put(valid) if diff(given, valid) else flow
    if plan.state_type is None:
        scopes.enter(transition, Scope(), flow, None)
        return
    version = state.with_layer(
        transition, version, ROOT_LAYER, transition.call("The state's class", (), first_state)
    )
    if transition.job.update:
        transition.push("succeed", "", state.flow_of(_TOP, version), version)
    else:
        flow = state.flow_of(_TOP, version) if plan.on_state else flow
        scopes.enter(transition, Scope(layer=ROOT_LAYER), flow, version)


def succeed(transition: Transition, _: str, flow: ValueExpr, version: str | None, step: int = 0) -> None:
    """The last move."""
    transition.output = flow
    if transition.preview:
        return
    result: ValueExpr | None = flow
    if flow[0] not in ("lit", "ref") and not transition.plan.on_state and not transition.job.chunks_only:
        try:
            result = transition.put(transition.whole(flow, ()))
        except (ConcatError, InvalidInput) as error:
            # Chunks that do not join, or that lack a key, are still a good stream.
            if not transition.job.stream:
                raise
            result, transition.summary.error = None, error_to_json(error)
    if transition.job.stream:
        output.bind(transition, flow)
    transition.summary.result, transition.summary.state, transition.summary.step = result, version, step
    transition.graph_events.append(GraphEvent("end", (), flow))
    end(transition, Status.SUCCEEDED)


def fail(transition: Transition, error: OrchestratorError) -> None:
    transition.summary.error = error_to_json(error)
    transition.graph_events.append(GraphEvent("error", (), error=error))
    data = {"error": transition.summary.error["error"], "message": error.args[0]}
    end(transition, Status.FAILED, data, error.node)


def cancel(transition: Transition, why: str) -> None:
    error = RunCancelled(f"Run {transition.lease.run.id!r} was {why}.")
    transition.summary.error = error_to_json(error)
    transition.graph_events.append(GraphEvent("error", (), error=error))
    end(transition, Status.CANCELLED)


def end(transition: Transition, status: Status, data: Tree = None, node: str | None = None) -> None:
    transition.commit.status = status
    transition.head.frozen = False
    transition.log(f"run_{status}", data, node)


def set_timeout(transition: Transition) -> None:
    if transition.job.timeout is not None:
        transition.commit.timers["timeout"] = Timer(transition.job.timeout, write(Request("timeout")))


def _check_job(transition: Transition) -> None:
    if transition.job.max_steps is not None and transition.plan.dag:
        raise InvalidInput("A DAG runs each node at most once, so it takes no max_steps.")
    if transition.job.node_options:
        paths = {show_path(path) for path, _ in transition.plan.walk()}
        if unknown := sorted(set(transition.job.node_options) - paths):
            raise InvalidInput(
                f"node_options names {', '.join(map(repr, unknown))}, which the graph does not have. "
                f"Its nodes are {', '.join(map(repr, sorted(paths)[:30]))}."
            )


def _continue_fork(transition: Transition, scope: Scope) -> None:
    transition.keep("scope:", scope)
    history.mark(transition, scope, [], ready=scope.ready, done=scope.done)
    if scope.kind == "dag":
        dag.survey(transition.plan, scope, transition.plan.order.keys() - {START})
    transition.job.fork = None
    del transition.head.job["fork"]
    transition.push("advance", "")


_TOP = Scope(layer=ROOT_LAYER)
