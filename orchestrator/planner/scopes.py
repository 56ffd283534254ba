"""The life of a graph's scope: entering it, starting its nodes, advancing it, and leaving it."""

from __future__ import annotations

from typing import Any

from ..errors import MaxStepsExceeded, RunFailed
from ..graph.lookups import layer_name
from ..graph.plan import END, START, Fanout, Node, Plan, Work, show_path
from ..protocol import expressions
from ..protocol.expressions import Flow
from ..protocol.format import as_json
from . import dag, edges, pregel, provisional, questions, state, tasks
from .checkpoint import Result, Scope, node_id, parent_of, slot_of
from .transition import Notice, Turn


def enter(turn: Turn, scope: Scope, flow: Flow | None, version: str | None) -> None:
    """Begin a graph. Without a flow, START is a task that is yet to finish."""
    graph = turn.graph(scope)
    scope.state = version
    if graph.dag:
        scope.kind, scope.base = "dag", version
    scope.running[START] = {"base": version} if graph.dag else {}
    turn.keep(f"scope:{scope.id}", scope)
    if flow is not None:
        turn.notices.append(Notice("start", scope.path, flow, scope=scope.id))
        deliver(turn, node_id(scope, START), Result(None if graph.on_state else flow, version))


def start(turn: Turn, scope: Scope, key: str, flow: Flow, version: str | None, step: int) -> None:
    """The move that starts one node."""
    if key in scope.running:
        start_child(turn, scope, node_id(scope, key), [*scope.path, key], flow, version, step)


def start_child(
    turn: Turn, parent: Scope, child: str, path: list[str], flow: Flow, version: str | None, step: int
) -> None:
    """Start a node or an item: as a task, as a scope, or at once if it passes its input on."""
    node = turn.node(path)
    body = node.body
    if isinstance(body, Work):
        _start_task(turn, parent, child, path, body, flow, version, step)
        return
    if node.check_input:
        _check(turn, flow, node.input_type, path)
    if body is None:
        deliver(turn, child, Result(_shallow(turn, flow, path), version))
        return
    domain = child if parent.kind == "each" else parent.domain
    scope = Scope(child, path, domain=domain, entry=version, layer=parent.layer)
    if isinstance(body, Fanout):
        scope.kind, scope.step, scope.state, scope.items = "each", step, version, flow
        turn.keep(f"scope:{child}", scope)
        turn.push("unpack", child)
        return
    if body.state_type is not None and not _shares_state(turn, parent, node, body):
        scope.layer = layer_name(path)
        if body.on_state:
            version = state.with_layer(turn, version, scope.layer, turn.whole(flow, path))
        elif not turn.preview:
            first = state.inherited(turn, scope, version, fresh_state(turn, body, path))
            version = state.with_layer(turn, version, scope.layer, first)
    turn.log("scope_started", node=show_path(path), step=step)
    enter(turn, scope, flow, version)


def fresh_state(turn: Turn, graph: Plan, path: list[str]) -> Any:
    return turn.call("The state's constructor", path, lambda: turn.plan.codec.encode(graph.state_type()))


def deliver(turn: Turn, child: str, result: Result) -> None:
    turn.push("receive", parent_of(child), slot_of(child), as_json(result))


def receive(turn: Turn, scope: Scope, key: str, fields: dict[str, Any]) -> None:
    """The move that hands a graph's scope the result of one of its nodes."""
    if key not in scope.running:
        return
    result = Result(**fields)
    if result.output is not None and scope.layer and turn.graph(scope).on_state:
        tree = turn.whole(result.output, [*scope.path, key])
        version = state.with_layer(turn, result.state or result.seen, scope.layer, tree)
        result = Result(None, result.seen, None if version == result.seen else version)
    (dag if scope.kind == "dag" else pregel).receive(turn, scope, key, result)


def advance(turn: Turn, scope: Scope) -> None:
    """The move that looks at what is ready, and ends the graph, pauses it or launches nodes."""
    graph = turn.graph(scope)
    if scope.running and not (graph.dag and graph.eager):
        return
    if END in scope.ready:
        _leave(turn, scope, graph)
    elif not scope.ready and not scope.running:
        where = f"Subgraph {show_path(scope.path)!r}" if scope.path else "The graph"
        raise RunFailed(
            f"{where} has no tasks left after step {scope.step}, and nothing reached END. "
            "Check that a branch always chooses a target, and that the path it takes leads to END.",
            node=show_path(scope.path) or None,
        )
    elif scope.ready and not questions.hold(turn, scope, graph):
        _check_step_limit(turn, scope, graph)
        (dag if graph.dag else pregel).launch(turn, scope)
        scope.passed = []


def abandon(turn: Turn, child: str) -> None:
    """Stop a node or an item, with everything inside it."""
    scope = turn.scope(child)
    if scope is None:
        for spec in turn.tasks([child]):
            provisional.retract(turn, spec)
            if spec.asking:
                questions.withdraw(turn, spec.asking)
            else:
                turn.head.live -= 1
            turn.commit.timers[child] = None
            tasks.remove(turn, child)
        return
    children = [node_id(scope, key) for key in scope.running]
    children += [f"{child}/{index}" for index in range(scope.started)]
    turn.fetch([f"scope:{inner}" for inner in children])
    for inner in children:
        abandon(turn, inner)
    for index in range(scope.started):
        turn.keep(f"item:{child}/{index}", None)
    _forget(turn, scope)


def _start_task(
    turn: Turn,
    parent: Scope,
    task: str,
    path: list[str],
    work: Work,
    flow: Flow,
    version: str | None,
    step: int,
) -> None:
    call, is_item = work.forms[work.form_for(turn.job.stream)], parent.kind == "each"
    spec = tasks.new_spec(turn, parent, task, path, flow, step)
    spec.on_state = not is_item and turn.graph(parent).on_state
    spec.chunky = spec.stream and call.gives_stream
    spec.opens = spec.chunky and not is_item and not spec.on_state
    if turn.preview:
        pipes = turn.pipes(spec.domain)
        if (
            call.takes_stream
            and not spec.on_state
            and (parent.kind != "dag" or _is_early(turn, parent, flow))
        ):
            turn.wanted[task] = spec
            if (outcome := provisional.outcome_for(pipes, task, flow)) and outcome["kind"] == "done":
                deliver(turn, task, Result(outcome["output"]))
            elif task in pipes.open and pipes.early.get(task, {}).get("input") == flow:
                deliver(turn, task, Result(["chunks", pipes.open[task]]))
        return
    spec.state = version
    # A result that cannot start anything need not wake a coordinator before its siblings are in.
    waits_for_all = not spec.stream and parent.kind == "pregel" and len(parent.running) > 1
    if is_item:
        fanout = turn.node(parent.path).body
        waits_for_all = isinstance(fanout, Fanout) and fanout.max_concurrency is None
    spec.group = f"{parent.id}/" if waits_for_all else None
    turn.head.live += 1
    if spec.stream and not is_item:
        turn.stirred[spec.domain] = None
        if provisional.confirm(turn, spec):
            return
    tasks.dispatch(turn, spec)


def _is_early(turn: Turn, scope: Scope, flow: Flow) -> bool:
    """Whether a flow holds anything uncommitted. A node that only follows a producer waits for its end."""
    pipes = turn.pipes(scope.domain)
    uncommitted = {*pipes.open.values(), *(early.get("id") for early in pipes.early.values())}
    return not uncommitted.isdisjoint(expressions.stored(flow))


def _shares_state(turn: Turn, parent: Scope, node: Node, child: Plan) -> bool:
    if parent.kind == "each" or not child.on_state or node.input_key is not None:
        return False
    graph = turn.graph(parent)
    return graph.on_state and graph.state_type is child.state_type


def _shallow(turn: Turn, flow: Flow, path: list[str]) -> Flow:
    """No task reads what a passthrough passes, so in a row or a loop of them a flow would only grow."""
    if expressions.depth(flow) <= expressions.MAX_DEPTH:
        return flow
    codec, tree = turn.plan.codec, turn.whole(flow, path)
    # Encoding refuses a value that keys have nested too deep.
    return turn.put(turn.call("A passthrough", path, lambda: codec.encode(codec.decode(tree))))


def _check(turn: Turn, flow: Flow, declared: Any, path: list[str]) -> None:
    def run() -> None:
        for tree in turn.reader.chunks(flow) if turn.job.stream else [turn.reader.whole(flow)]:
            turn.plan.codec.check(turn.plan.codec.decode(tree), declared, chunk=turn.job.stream)

    if not turn.preview:
        turn.call("A type check", path, run)


def _check_step_limit(turn: Turn, scope: Scope, graph: Plan) -> None:
    limit = (turn.job.max_steps if not scope.id else None) or graph.max_steps
    if limit is not None and scope.step - scope.counted_from >= limit:
        where = f"Subgraph {show_path(scope.path)!r}" if scope.path else "The graph"
        raise MaxStepsExceeded(
            f"{where} took {limit} steps without reaching END, and {', '.join(map(repr, scope.ready))} "
            "would run next. Raise max_steps, or check the loop's exit.",
            node=show_path(scope.path) or None,
        )


def _leave(turn: Turn, scope: Scope, graph: Plan) -> None:
    dropped = [key for key in (*scope.running, *scope.ready) if key != END]
    flow = edges.gather(turn, scope, END, scope.ready[END])
    if not graph.dag:
        for key in dropped:
            edges.gather(turn, scope, key, scope.ready[key])  # A conflict there is still an error.
    if graph.check_output:
        _check(turn, flow, graph.output_type, [*scope.path, END])
    version = dag.lineage(turn, scope, END)[1] if graph.dag else scope.state
    if scope.id:
        shares = graph.on_state and scope.layer != layer_name(scope.path)
        result = Result(None if shares else flow, scope.entry, state.handed_up(turn, scope, version))
        turn.log("scope_finished", node=show_path(scope.path), step=scope.step)
        turn.notices.append(Notice("end", scope.path, flow, scope=scope.id))
        deliver(turn, scope.id, result)
    else:
        turn.push("succeed", "", flow, version, scope.step)
    if dropped:
        nodes = [show_path([*scope.path, key]) for key in dropped]
        turn.log("work_dropped", {"nodes": nodes}, step=scope.step)
    if not turn.preview:
        for key in scope.running:
            abandon(turn, node_id(scope, key))
    _forget(turn, scope)


def _forget(turn: Turn, scope: Scope) -> None:
    if not turn.preview:
        for question in scope.held:
            questions.withdraw(turn, question)
    provisional.discard_under(turn, scope)
    turn.keep(f"scope:{scope.id}", None)
