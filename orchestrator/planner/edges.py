"""What happens between nodes, in either kind of graph: handlers, keys, branches, mappings and fan-in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..graph.lookups import chosen
from ..graph.plan import END, START, Branch, FieldMap, Node, Work, show_path
from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from . import provisional, state
from .checkpoint import Scope, node_id
from .transition import NeedsCommit, Transition

Sent = dict[str, ValueExpr | None]
"""By target: the data, or None for a trigger alone."""


def leave(
    transition: Transition, scope: Scope, key: str, output: ValueExpr | None, version: str | None
) -> tuple[ValueExpr, str | None]:
    """A node's output and state after its output key and its `after` handler."""
    graph = transition.graph(scope)
    flow = state.flow_of(scope, version) if graph.on_state or output is None else output
    if key == START:
        return flow, version
    node = graph.nodes[key]
    if node.output_key is not None:
        flow = ["key", flow, node.output_key]
    if node.after:
        return state.handled(transition, scope, key, "after", node.after, flow, version)
    return flow, version


def triggered(transition: Transition, scope: Scope, key: str, output: ValueExpr, version: str | None) -> Sent:
    """Follow a node's control edges and branches."""
    graph = transition.graph(scope)
    data = None if graph.on_state else output
    sent: Sent = {edge.target: data if edge.data else None for edge in graph.edges_from[key] if edge.control}
    for index, branch in enumerate(graph.branches_from[key]):
        flow = state.flow_of(scope, version) if graph.on_state else output
        targets = provisional.route(transition, scope, node_id(scope, key), key, index, flow)
        if targets is None:
            targets = _decide(transition, scope, key, branch, flow, version)
        for target in targets:
            sent[target] = data if branch.data else sent.get(target)
    return sent


def _decide(
    transition: Transition, scope: Scope, key: str, branch: Branch, flow: ValueExpr, version: str | None
) -> list[str]:
    condition, path = branch.condition, [*scope.path, key]

    def run() -> list[str]:
        arguments = [state.argument(transition, condition, flow)]
        if condition.takes_state:
            arguments.append(state.decoded(transition, scope, version))
        return chosen(branch, transition.reads.settle(condition.fn(*arguments)), show_path(path))

    return transition.call("The branch condition", path, run)


def gather(
    transition: Transition, scope: Scope, key: str, received: Mapping[str, ValueExpr | None]
) -> ValueExpr:
    """The input of a node or of END, from what its sources sent."""
    graph, path = transition.graph(scope), [*scope.path, key]
    if graph.on_state:
        return state.flow_of(scope, scope.state)
    parts = [(source, flow) for source, flow in received.items() if flow is not None]
    parts.sort(key=lambda part: graph.order.get(part[0], 0))
    assembly = graph.assemblies.get(key)
    if assembly:
        maps = {edge.source: edge.fields for edge in graph.edges_into[key]}
        fields = [
            [list(field.target), _mapped(transition, field, flow, path)]
            for source, flow in parts
            for field in maps.get(source) or [FieldMap((), ())]
        ]
        for pair in fields:
            if tuple(pair[0]) in assembly.expects:
                pair[1] = ["typed", pair[1], pair[0], path]
        fields += [[list(target), ["lit", tree]] for target, tree in assembly.statics]
        fill: ValueExpr = ["fill", fields, assembly.skeleton]
        if (
            transition.job.stream
            and expressions.splits_struct(fill)
            and not _takes_whole(graph.nodes.get(key))
        ):
            return transition.put(transition.whole(fill, path))
        return fill
    if not parts:
        node = graph.nodes.get(key)
        if node and node.before_type is not Any:
            return ["lit", transition.plan.codec.skeleton(node.before_type, ())]
        zero = transition.plan.codec.skeleton(graph.output_type if node is None else node.input_type, ())
        keyed = node is not None and node.input_key is not None
        return ["key", ["lit", zero], node.input_key] if node and keyed else ["lit", zero]
    if len(parts) == 1:
        return parts[0][1]
    merge: ValueExpr = ["merge", [list(part) for part in parts]]
    if not transition.job.stream:
        return transition.put(transition.whole(merge, path))
    if not transition.preview:
        transition.call("A fan-in", path, lambda: transition.reader.check_interleaving(merge))
    return merge


def arrive(
    transition: Transition, scope: Scope, key: str, flow: ValueExpr, version: str | None
) -> tuple[ValueExpr, str | None]:
    """A node's input and state after its `before` handler and its input key."""
    assert key != END
    graph = transition.graph(scope)
    node = graph.nodes[key]
    if node.before:
        flow, version = state.handled(transition, scope, key, "before", node.before, flow, version)
    if node.input_key is not None:
        flow = ["pick", flow, [node.input_key], show_path([*scope.path, key])]
    return flow, version


def _takes_whole(node: Node | None) -> bool:
    """Whether, in a run that streams, a worker joins the node's input before the node sees it."""
    if node is None or node.before or not isinstance(node.body, Work):
        return False
    return not node.body.forms[node.body.form_for(True)].takes_stream


def _mapped(transition: Transition, field: FieldMap, flow: ValueExpr, path: list[str]) -> ValueExpr:
    if field.source:
        flow = ["pick", flow, list(field.source), show_path(path)]
    extract, codec = field.extract, transition.plan.codec
    if extract is None:
        return flow
    if transition.preview:
        raise NeedsCommit

    def run() -> Any:
        return codec.encode(transition.reads.settle(extract.fn(state.argument(transition, extract, flow))))

    return transition.put(transition.call("A field extractor", path, run))
