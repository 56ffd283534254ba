"""The life of a graph's scope: entering it, starting its nodes, advancing it, and leaving it."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import MaxStepsExceeded, RunFailed
from ..graph.lookups import layer_name
from ..graph.plan import END, START, EachBody, Node, Plan, Work, show_path
from ..protocol import expressions
from ..protocol.actions import ReadItems, Receive, StartNode, Succeed
from ..protocol.expressions import Chunks, ValueExpr
from ..protocol.ids import (
    TOP_SCOPE,
    ChildId,
    ScopeId,
    TaskId,
    ValueId,
    item_id,
    name_in_parent,
    offloaded_task,
    parent_of,
)
from ..protocol.messages import TaskSpec
from ..protocol.scopes import NodeRecord, Result, Scope
from . import (
    buckets,
    dag,
    edges,
    interrupts,
    parking,
    pregel,
    progress,
    provisional,
    saved_results,
    state,
    tasks,
    waits,
)
from .offloading import offloadable
from .transition import GraphEvent, Transition
from .workspace import Workspace


class Child(NamedTuple):
    """A node or an item that is about to start."""

    id: ChildId
    path: list[str]
    input: ValueExpr
    state: ValueId | None
    step: int


def enter(transition: Transition, scope: Scope, input: ValueExpr | None, version: ValueId | None) -> None:
    """Begin a graph. Without an input, START is the task that a client feeds, and has yet to finish."""
    graph = transition.graph(scope)
    scope.state = version
    if graph.dag:
        scope.kind, scope.base = "dag", version
    scope.running[START] = NodeRecord(base=scope.base)
    transition.set_record(f"scope:{scope.id}", scope)
    if input is not None:
        transition.graph_events.append(GraphEvent("start", scope.path, input, scope=scope.id))
        deliver(transition, scope.child(START), Result(None if graph.on_state else input, version))


def start_node(transition: Transition, scope: Scope, action: StartNode) -> None:
    key = action.key
    if key in scope.running:
        child = Child(scope.child(key), [*scope.path, key], action.input, action.state, action.step)
        start_child(transition, scope, child)


def start_child(transition: Transition, parent: Scope, child: Child) -> None:
    """Start a node or an item: as a task, as a scope, or not at all if it only passes its input on."""
    node = transition.node(child.path)
    if isinstance(node.body, Work):
        _start_task(transition, parent, child, node.body)
        return
    if node.check_input and not transition.preview:
        _check_type(transition, child.path, value=child.input)
    if node.body is None:
        too_deep = expressions.depth(child.input) > expressions.MAX_DEPTH
        output = _flattened(transition, child.path, value=child.input) if too_deep else child.input
        deliver(transition, child.id, Result(output, child.state))
        return
    scope_id = ScopeId(child.id)
    domain = scope_id if parent.kind == "each" else parent.domain
    scope = Scope(scope_id, child.path, domain=domain, entry_state=child.state, layer=parent.layer)
    if isinstance(node.body, EachBody):
        scope.kind, scope.step, scope.state, scope.items = "each", child.step, child.state, child.input
        transition.set_record(f"scope:{scope_id}", scope)
        transition.push(ReadItems(scope_id))
        return
    graph, version = node.body, child.state
    if graph.state_type is not None and not _shares_state(transition, parent, node, graph):
        scope.layer = layer_name(child.path)
        if graph.on_state:
            version = state.with_value(
                transition, child.path, scope.layer, version=version, value=child.input
            )
        elif not transition.preview:
            version = state.with_first_state(transition, child.path, version=version)
    transition.log("scope_started", node=show_path(child.path), step=child.step)
    enter(transition, scope, child.input, version)


def deliver(transition: Transition, child: ChildId, result: Result) -> None:
    """Send the result of a node or an item to the scope that it belongs to."""
    transition.push(Receive(parent_of(child), name_in_parent(child), result))


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    if key not in scope.running:
        return
    if result.output is not None and scope.layer and transition.graph(scope).on_state:
        # In a StateGraph, the value that a subgraph or an `Each` gives becomes the state.
        before, path = result.state_before, [*scope.path, key]
        version = state.with_value(
            transition, path, scope.layer, version=result.state_after or before, value=result.output
        )
        result = Result(None, before, None if version == before else version)
    (dag.receive if scope.kind == "dag" else pregel.receive)(transition, scope, key, result)


def advance(transition: Transition, scope: Scope) -> None:
    graph = transition.graph(scope)
    if scope.running and not (graph.dag and graph.eager):
        return
    if END in scope.ready:
        _leave(transition, scope, graph)
    elif not scope.ready and not scope.running:
        raise RunFailed(
            f"{_describe(scope)} has no tasks left after step {scope.step}, and nothing reached END. "
            "Check that a branch always chooses a target, and that the path it takes leads to END.",
            node=show_path(scope.path) or None,
        )
    elif scope.ready and not interrupts.holds_up(transition, scope, graph):
        _check_step_limit(transition, scope, graph)
        (dag.launch if graph.dag else pregel.launch)(transition, scope)
        scope.interrupted_before = []


def abandon(transition: Transition, child: ChildId) -> None:
    """Stop a node or an item, with everything inside it."""
    parking.withdraw(transition, offloaded_task(child))
    scope = transition.scope(child)
    if scope is None:
        for spec in transition.tasks([TaskId(child)]):
            provisional.retract(transition, spec)
            if spec.wait:
                waits.withdraw(transition, spec)
            if spec.interrupt:
                interrupts.withdraw(transition, spec.interrupt)
            else:
                transition.head.live_tasks -= 1
            transition.commit.timers[spec.task] = None
            tasks.remove(transition, spec.task)
        return
    items = [item_id(scope.id, index) for index in range(scope.started)]
    children = [*map(scope.child, scope.running), *items]
    transition.fetch([f"scope:{inner}" for inner in children])
    parking.fetch(transition, children)
    for inner in children:
        abandon(transition, inner)
    if scope.size:
        progress.counts(transition, scope).total -= scope.size - scope.finished
        saved_results.end(transition, scope)
    _remove(transition, scope)


def _start_task(transition: Transition, parent: Scope, child: Child, work: Work) -> None:
    call, is_item = work.forms[work.form_for(transition.run_spec.stream)], parent.kind == "each"
    spec = tasks.new_spec(transition, parent, TaskId(child.id), child.path, child.input, child.step)
    spec.on_state = not is_item and transition.graph(parent).on_state
    spec.logs_chunks = spec.stream and call.gives_stream
    spec.reports_open = spec.logs_chunks and not is_item and not spec.on_state
    if transition.preview:
        # In a DAG, a node that only comes after a producer, and reads none of its chunks, waits for its end.
        if (
            call.takes_stream
            and not spec.on_state
            and (parent.kind != "dag" or provisional.is_uncommitted(transition, parent, child.input))
        ):
            _preview_task(transition, spec)
        return
    spec.state = child.state
    # A result that cannot start anything need not wake a coordinator before its siblings are in.
    waits_for_all = not spec.stream and parent.kind == "pregel" and len(parent.running) > 1
    if is_item:
        each = transition.node(parent.path).body
        waits_for_all = isinstance(each, EachBody) and each.max_concurrency is None
    spec.group = f"{parent.id}/" if waits_for_all else None
    transition.head.live_tasks += 1
    if spec.stream and not is_item:
        transition.dirty_domains[spec.domain] = None
        if provisional.confirm(transition, spec):
            return
    tasks.dispatch(transition, spec)


def _preview_task(preview: Transition, spec: TaskSpec) -> None:
    """Ask for a task to start provisionally. If it has started already, go on with its output."""
    streams, task = preview.streams(spec.domain), spec.task
    preview.wanted[task] = spec
    if provisional.has_input(streams, task, spec.input):
        if (outcome := streams.outcomes.get(task)) and outcome.kind == "done":
            deliver(preview, task, Result(outcome.output))
        elif task in streams.producing:
            deliver(preview, task, Result(Chunks(streams.producing[task])))


def _shares_state(transition: Transition, parent: Scope, node: Node, subgraph: Plan) -> bool:
    """Whether a StateGraph works on its parent's layer of the state, and has none of its own."""
    if parent.kind == "each" or not subgraph.on_state or node.input_key is not None:
        return False
    graph = transition.graph(parent)
    return graph.on_state and graph.state_type is subgraph.state_type


@offloadable
def _flattened(space: Workspace, path: list[str], *, value: ValueExpr) -> ValueExpr:
    """Evaluate an expression that a long row or a loop of passthroughs has nested too deeply."""
    codec, tree = space.plan.codec, space.whole(value, path)
    # Encoding refuses a value that output keys have nested too deeply.
    return space.put(space.call("A passthrough", path, lambda: codec.encode(codec.decode(tree))))


@offloadable
def _check_type(space: Workspace, path: list[str], *, value: ValueExpr) -> None:
    """Check the input of a node, or of END."""
    declared = space.graph_at(path[:-1]).output_type if path[-1] == END else space.node(path).input_type
    codec, evaluator, stream = space.plan.codec, space.evaluator, space.stream

    def run() -> None:
        for tree in evaluator.chunks(value) if stream else [evaluator.whole(value)]:
            codec.check(codec.decode(tree), declared, chunk=stream)

    space.inspect("A type check", path, run)


def _check_step_limit(transition: Transition, scope: Scope, graph: Plan) -> None:
    limit = (transition.run_spec.max_steps if scope.id == TOP_SCOPE else None) or graph.max_steps
    if limit is not None and scope.step - scope.counted_from >= limit:
        raise MaxStepsExceeded(
            f"{_describe(scope)} took {limit} steps without reaching END, and "
            f"{', '.join(map(repr, scope.ready))} would run next. Raise max_steps, or check the loop's exit.",
            node=show_path(scope.path) or None,
        )


def _describe(scope: Scope) -> str:
    return f"Subgraph {show_path(scope.path)!r}" if scope.path else "The graph"


def _leave(transition: Transition, scope: Scope, graph: Plan) -> None:
    """End a graph that has reached END. Its nodes that are still ready or running are dropped."""
    dropped = [key for key in (*scope.running, *scope.ready) if key != END]
    output = edges.gather(transition, scope, END, scope.ready[END])
    if not graph.dag:
        for key in dropped:
            # A conflict in a dropped node's fan-in is still an error.
            edges.gather(transition, scope, key, scope.ready[key])
    if graph.check_output and not transition.preview:
        _check_type(transition, [*scope.path, END], value=output)
    version = dag.record_at_start(transition, scope, END).state_before if graph.dag else scope.state
    if scope.id == TOP_SCOPE:
        transition.push(Succeed(TOP_SCOPE, output, version, scope.step))
    else:
        shares_state = graph.on_state and scope.layer != layer_name(scope.path)
        outer_state = state.for_parent(transition, scope, version)
        transition.log("scope_finished", node=show_path(scope.path), step=scope.step)
        transition.graph_events.append(GraphEvent("end", scope.path, output, scope=scope.id))
        deliver(
            transition, scope.id, Result(None if shares_state else output, scope.entry_state, outer_state)
        )
    if transition.preview:
        transition.set_record(f"scope:{scope.id}", None)
        return
    if dropped:
        nodes = [show_path([*scope.path, key]) for key in dropped]
        transition.log("work_dropped", {"nodes": nodes}, step=scope.step)
    for key in scope.running:
        abandon(transition, scope.child(key))
    _remove(transition, scope)


def _remove(transition: Transition, scope: Scope) -> None:
    for interrupt in scope.held_by:
        interrupts.withdraw(transition, interrupt)
    provisional.discard_under(transition, scope)
    for name in buckets.names(scope):
        transition.set_record(name, None)
    transition.set_record(f"scope:{scope.id}", None)
