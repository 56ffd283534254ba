"""The life of a graph's scope: entering it, starting its nodes, advancing it, and leaving it."""

from __future__ import annotations

from typing import Any

from ..errors import MaxStepsExceeded, RunFailed
from ..graph.lookups import layer_name
from ..graph.plan import END, START, EachBody, Node, Plan, Work, show_path
from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from ..protocol.format import as_json
from . import dag, edges, pregel, provisional, questions, state, tasks
from .checkpoint import Result, Scope, node_id, parent_of, slot_of
from .transition import GraphEvent, Transition


def enter(transition: Transition, scope: Scope, flow: ValueExpr | None, version: str | None) -> None:
    """Begin a graph. Without a flow, START is a task that is yet to finish."""
    graph = transition.graph(scope)
    scope.state = version
    if graph.dag:
        scope.kind, scope.base = "dag", version
    scope.running[START] = {"base": version} if graph.dag else {}
    transition.keep(f"scope:{scope.id}", scope)
    if flow is not None:
        transition.graph_events.append(GraphEvent("start", scope.path, flow, scope=scope.id))
        deliver(transition, node_id(scope, START), Result(None if graph.on_state else flow, version))


def start(
    transition: Transition, scope: Scope, key: str, flow: ValueExpr, version: str | None, step: int
) -> None:
    """The move that starts one node."""
    if key in scope.running:
        start_child(transition, scope, node_id(scope, key), [*scope.path, key], flow, version, step)


def start_child(
    transition: Transition,
    parent: Scope,
    child: str,
    path: list[str],
    flow: ValueExpr,
    version: str | None,
    step: int,
) -> None:
    """Start a node or an item: as a task, as a scope, or at once if it passes its input on."""
    node = transition.node(path)
    body = node.body
    if isinstance(body, Work):
        _start_task(transition, parent, child, path, body, flow, version, step)
        return
    if node.check_input:
        _check(transition, flow, node.input_type, path)
    if body is None:
        deliver(transition, child, Result(_shallow(transition, flow, path), version))
        return
    domain = child if parent.kind == "each" else parent.domain
    scope = Scope(child, path, domain=domain, entry=version, layer=parent.layer)
    if isinstance(body, EachBody):
        scope.kind, scope.step, scope.state, scope.items = "each", step, version, flow
        transition.keep(f"scope:{child}", scope)
        transition.push("unpack", child)
        return
    if body.state_type is not None and not _shares_state(transition, parent, node, body):
        scope.layer = layer_name(path)
        if body.on_state:
            version = state.with_layer(transition, version, scope.layer, transition.whole(flow, path))
        elif not transition.preview:
            first = state.inherited(transition, scope, version, fresh_state(transition, body, path))
            version = state.with_layer(transition, version, scope.layer, first)
    transition.log("scope_started", node=show_path(path), step=step)
    enter(transition, scope, flow, version)


def fresh_state(transition: Transition, graph: Plan, path: list[str]) -> Any:
    return transition.call(
        "The state's constructor", path, lambda: transition.plan.codec.encode(graph.state_type())
    )


def deliver(transition: Transition, child: str, result: Result) -> None:
    transition.push("receive", parent_of(child), slot_of(child), as_json(result))


def receive(transition: Transition, scope: Scope, key: str, fields: dict[str, Any]) -> None:
    """The move that hands a graph's scope the result of one of its nodes."""
    if key not in scope.running:
        return
    result = Result(**fields)
    if result.output is not None and scope.layer and transition.graph(scope).on_state:
        tree = transition.whole(result.output, [*scope.path, key])
        version = state.with_layer(transition, result.state or result.seen, scope.layer, tree)
        result = Result(None, result.seen, None if version == result.seen else version)
    (dag if scope.kind == "dag" else pregel).receive(transition, scope, key, result)


def advance(transition: Transition, scope: Scope) -> None:
    """The move that looks at what is ready, and ends the graph, pauses it or launches nodes."""
    graph = transition.graph(scope)
    if scope.running and not (graph.dag and graph.eager):
        return
    if END in scope.ready:
        _leave(transition, scope, graph)
    elif not scope.ready and not scope.running:
        where = f"Subgraph {show_path(scope.path)!r}" if scope.path else "The graph"
        raise RunFailed(
            f"{where} has no tasks left after step {scope.step}, and nothing reached END. "
            "Check that a branch always chooses a target, and that the path it takes leads to END.",
            node=show_path(scope.path) or None,
        )
    elif scope.ready and not questions.hold(transition, scope, graph):
        _check_step_limit(transition, scope, graph)
        (dag if graph.dag else pregel).launch(transition, scope)
        scope.passed = []


def abandon(transition: Transition, child: str) -> None:
    """Stop a node or an item, with everything inside it."""
    scope = transition.scope(child)
    if scope is None:
        for spec in transition.tasks([child]):
            provisional.retract(transition, spec)
            if spec.asking:
                questions.withdraw(transition, spec.asking)
            else:
                transition.head.live -= 1
            transition.commit.timers[child] = None
            tasks.remove(transition, child)
        return
    children = [node_id(scope, key) for key in scope.running]
    children += [f"{child}/{index}" for index in range(scope.started)]
    transition.fetch([f"scope:{inner}" for inner in children])
    for inner in children:
        abandon(transition, inner)
    for index in range(scope.started):
        transition.keep(f"item:{child}/{index}", None)
    _forget(transition, scope)


def _start_task(
    transition: Transition,
    parent: Scope,
    task: str,
    path: list[str],
    work: Work,
    flow: ValueExpr,
    version: str | None,
    step: int,
) -> None:
    call, is_item = work.forms[work.form_for(transition.job.stream)], parent.kind == "each"
    spec = tasks.new_spec(transition, parent, task, path, flow, step)
    spec.on_state = not is_item and transition.graph(parent).on_state
    spec.chunky = spec.stream and call.gives_stream
    spec.opens = spec.chunky and not is_item and not spec.on_state
    if transition.preview:
        pipes = transition.pipes(spec.domain)
        if (
            call.takes_stream
            and not spec.on_state
            and (parent.kind != "dag" or _is_early(transition, parent, flow))
        ):
            transition.wanted[task] = spec
            if (outcome := provisional.outcome_for(pipes, task, flow)) and outcome["kind"] == "done":
                deliver(transition, task, Result(outcome["output"]))
            elif task in pipes.open and pipes.early.get(task, {}).get("input") == flow:
                deliver(transition, task, Result(["chunks", pipes.open[task]]))
        return
    spec.state = version
    # A result that cannot start anything need not wake a coordinator before its siblings are in.
    waits_for_all = not spec.stream and parent.kind == "pregel" and len(parent.running) > 1
    if is_item:
        fanout = transition.node(parent.path).body
        waits_for_all = isinstance(fanout, EachBody) and fanout.max_concurrency is None
    spec.group = f"{parent.id}/" if waits_for_all else None
    transition.head.live += 1
    if spec.stream and not is_item:
        transition.stirred[spec.domain] = None
        if provisional.confirm(transition, spec):
            return
    tasks.dispatch(transition, spec)


def _is_early(transition: Transition, scope: Scope, flow: ValueExpr) -> bool:
    """Whether a flow holds anything uncommitted. A node that only follows a producer waits for its end."""
    pipes = transition.pipes(scope.domain)
    uncommitted = {*pipes.open.values(), *(early.get("id") for early in pipes.early.values())}
    return not uncommitted.isdisjoint(expressions.stored(flow))


def _shares_state(transition: Transition, parent: Scope, node: Node, child: Plan) -> bool:
    if parent.kind == "each" or not child.on_state or node.input_key is not None:
        return False
    graph = transition.graph(parent)
    return graph.on_state and graph.state_type is child.state_type


def _shallow(transition: Transition, flow: ValueExpr, path: list[str]) -> ValueExpr:
    """No task reads what a passthrough passes, so in a row or a loop of them a flow would only grow."""
    if expressions.depth(flow) <= expressions.MAX_DEPTH:
        return flow
    codec, tree = transition.plan.codec, transition.whole(flow, path)
    # Encoding refuses a value that keys have nested too deep.
    return transition.put(transition.call("A passthrough", path, lambda: codec.encode(codec.decode(tree))))


def _check(transition: Transition, flow: ValueExpr, declared: Any, path: list[str]) -> None:
    def run() -> None:
        for tree in (
            transition.reader.chunks(flow) if transition.job.stream else [transition.reader.whole(flow)]
        ):
            transition.plan.codec.check(
                transition.plan.codec.decode(tree), declared, chunk=transition.job.stream
            )

    if not transition.preview:
        transition.call("A type check", path, run)


def _check_step_limit(transition: Transition, scope: Scope, graph: Plan) -> None:
    limit = (transition.job.max_steps if not scope.id else None) or graph.max_steps
    if limit is not None and scope.step - scope.counted_from >= limit:
        where = f"Subgraph {show_path(scope.path)!r}" if scope.path else "The graph"
        raise MaxStepsExceeded(
            f"{where} took {limit} steps without reaching END, and {', '.join(map(repr, scope.ready))} "
            "would run next. Raise max_steps, or check the loop's exit.",
            node=show_path(scope.path) or None,
        )


def _leave(transition: Transition, scope: Scope, graph: Plan) -> None:
    dropped = [key for key in (*scope.running, *scope.ready) if key != END]
    flow = edges.gather(transition, scope, END, scope.ready[END])
    if not graph.dag:
        for key in dropped:
            edges.gather(transition, scope, key, scope.ready[key])  # A conflict there is still an error.
    if graph.check_output:
        _check(transition, flow, graph.output_type, [*scope.path, END])
    version = dag.lineage(transition, scope, END)[1] if graph.dag else scope.state
    if scope.id:
        shares = graph.on_state and scope.layer != layer_name(scope.path)
        result = Result(None if shares else flow, scope.entry, state.handed_up(transition, scope, version))
        transition.log("scope_finished", node=show_path(scope.path), step=scope.step)
        transition.graph_events.append(GraphEvent("end", scope.path, flow, scope=scope.id))
        deliver(transition, scope.id, result)
    else:
        transition.push("succeed", "", flow, version, scope.step)
    if dropped:
        nodes = [show_path([*scope.path, key]) for key in dropped]
        transition.log("work_dropped", {"nodes": nodes}, step=scope.step)
    if not transition.preview:
        for key in scope.running:
            abandon(transition, node_id(scope, key))
    _forget(transition, scope)


def _forget(transition: Transition, scope: Scope) -> None:
    if not transition.preview:
        for question in scope.held:
            questions.withdraw(transition, question)
    provisional.discard_under(transition, scope)
    transition.keep(f"scope:{scope.id}", None)
