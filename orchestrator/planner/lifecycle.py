"""How a run begins and ends, and what it does with its thread."""

from __future__ import annotations

from ..errors import ConcatError, InvalidInput, OrchestratorError, RunCancelled, error_to_json
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import START, show_path
from ..protocol.expressions import Flow
from ..protocol.format import write
from ..protocol.messages import INPUT_TASK, Request
from ..protocol.records import Status, Timer
from ..values.codec import Tree
from ..values.merge import next_turn, refuse_unknown_fields
from ..values.patches import diff
from . import dag, history, output, scopes, state, tasks
from .checkpoint import Scope
from .transition import Notice, Turn


def begin(turn: Turn, _: str) -> None:
    """The first move of every run."""
    job, plan = turn.job, turn.plan
    _check_job(turn)
    if job.fork is not None:
        _continue_fork(turn, Scope(**job.fork))
    elif job.input is not None:
        open_top(turn, "", job.input)
    else:
        if not plan.on_state:
            open_top(turn, "", None)
        spec = tasks.new_spec(turn, Scope(), INPUT_TASK, [START], None, 0)
        spec.state = top.state if (top := turn.scope("")) else None
        spec.chunky, spec.opens = True, not plan.on_state
        turn.head.live += 1
        tasks.dispatch(turn, spec)


def open_top(turn: Turn, _: str, flow: Flow | None) -> None:
    """Validate the input, make the first state, and enter the top graph."""
    plan, codec, thread = turn.plan, turn.plan.codec, turn.lease.thread
    version = state.compacted(turn, thread.state) if thread else None
    given = None if flow is None else turn.whole(flow, ())
    if turn.job.update and plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} declares no state, so its threads have none to update.")

    def first_state() -> Tree:
        fresh = version is None or turn.job.update == "replace"
        carried = None if fresh else codec.encode(state.decoded(turn, _TOP, version))
        if not plan.on_state and not turn.job.update:
            return carried or codec.encode(plan.state_type())
        if thread:
            refuse_unknown_fields(given, plan.state_type)
        if carried is None:
            return codec.coerce(given, plan.state_type)
        return next_turn(carried, given, plan.state_type, codec)

    if flow is not None and not plan.on_state and not turn.job.update:
        valid = turn.call("The input's validation", (), lambda: codec.coerce(given, plan.input_type))
        flow = turn.put(valid) if diff(given, valid) else flow
    if plan.state_type is None:
        scopes.enter(turn, Scope(), flow, None)
        return
    version = state.with_layer(turn, version, ROOT_LAYER, turn.call("The state's class", (), first_state))
    if turn.job.update:
        turn.push("succeed", "", state.flow_of(_TOP, version), version)
    else:
        flow = state.flow_of(_TOP, version) if plan.on_state else flow
        scopes.enter(turn, Scope(layer=ROOT_LAYER), flow, version)


def succeed(turn: Turn, _: str, flow: Flow, version: str | None, step: int = 0) -> None:
    """The last move."""
    turn.output = flow
    if turn.preview:
        return
    result: Flow | None = flow
    if flow[0] not in ("lit", "ref") and not turn.plan.on_state and not turn.job.chunks_only:
        try:
            result = turn.put(turn.whole(flow, ()))
        except (ConcatError, InvalidInput) as error:
            # Chunks that do not join, or that lack a key, are still a good stream.
            if not turn.job.stream:
                raise
            result, turn.summary.error = None, error_to_json(error)
    if turn.job.stream:
        output.bind(turn, flow)
    turn.summary.result, turn.summary.state, turn.summary.step = result, version, step
    turn.notices.append(Notice("end", (), flow))
    end(turn, Status.SUCCEEDED)


def fail(turn: Turn, error: OrchestratorError) -> None:
    turn.summary.error = error_to_json(error)
    turn.notices.append(Notice("error", (), error=error))
    data = {"error": turn.summary.error["error"], "message": error.args[0]}
    end(turn, Status.FAILED, data, error.node)


def cancel(turn: Turn, why: str) -> None:
    error = RunCancelled(f"Run {turn.lease.run.id!r} was {why}.")
    turn.summary.error = error_to_json(error)
    turn.notices.append(Notice("error", (), error=error))
    end(turn, Status.CANCELLED)


def end(turn: Turn, status: Status, data: Tree = None, node: str | None = None) -> None:
    turn.commit.status = status
    turn.head.frozen = False
    turn.log(f"run_{status}", data, node)


def set_timeout(turn: Turn) -> None:
    if turn.job.timeout is not None:
        turn.commit.timers["timeout"] = Timer(turn.job.timeout, write(Request("timeout")))


def _check_job(turn: Turn) -> None:
    if turn.job.max_steps is not None and turn.plan.dag:
        raise InvalidInput("A DAG runs each node at most once, so it takes no max_steps.")
    if turn.job.node_options:
        paths = {show_path(path) for path, _ in turn.plan.walk()}
        if unknown := sorted(set(turn.job.node_options) - paths):
            raise InvalidInput(
                f"node_options names {', '.join(map(repr, unknown))}, which the graph does not have. "
                f"Its nodes are {', '.join(map(repr, sorted(paths)[:30]))}."
            )


def _continue_fork(turn: Turn, scope: Scope) -> None:
    turn.keep("scope:", scope)
    history.mark(turn, scope, [], ready=scope.ready, done=scope.done)
    if scope.kind == "dag":
        dag.survey(turn.plan, scope, turn.plan.order.keys() - {START})
    turn.job.fork = None
    del turn.head.job["fork"]
    turn.push("advance", "")


_TOP = Scope(layer=ROOT_LAYER)
