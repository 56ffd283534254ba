"""What happens between nodes, in either kind of graph: state functions, keys, branches, mappings and fan-in.

A value leaves a node (`leave`), is sent along edges and branches (`triggered`), meets what other nodes sent
to the same target (`gather`), and arrives there (`arrive`).
"""

from __future__ import annotations

from typing import Any

from ..graph.lookups import chosen
from ..graph.plan import END, START, Assembly, Branch, FieldMap, Node, Work, show_path
from ..protocol.expressions import Checked, Filled, Inline, Keyed, Merged, Picked, ValueExpr, splits_struct
from ..protocol.ids import ValueId, call_id
from ..protocol.scopes import Inputs, Result, Scope
from . import kept_preview, provisional, sizes, state
from .offloading import offloadable
from .preview import try_all
from .references import arguments_of, joined
from .transition import NeedsCall, Transition
from .workspace import Workspace

Sent = dict[str, ValueExpr | None]
"""What a node sends, by the key of each target. None is a trigger without data."""


def leave(
    transition: Transition, scope: Scope, key: str, output: ValueExpr | None, version: ValueId | None
) -> tuple[ValueExpr, ValueId | None]:
    """A node's output and the state, once its output key and its `after` function are applied."""
    graph = transition.graph(scope)
    value = state.as_expr(scope, version) if graph.on_state or output is None else output
    if key == START:
        return value, version
    node = graph.nodes[key]
    if node.output_key is not None:
        value = Keyed(value, node.output_key)
    if node.after:
        call = call_id(scope.child(key), "after")
        if known := kept_preview.result_of(transition, call):
            return known, version
        if transition.preview:
            raise NeedsCall(call)
        value, version = state.call_state_function(
            transition, [*scope.path, key], "after", scope.layer, value=value, version=version
        )
        kept_preview.note(transition, scope.domain, call, Result(value))
    return value, version


def triggered(
    transition: Transition, scope: Scope, key: str, output: ValueExpr, version: ValueId | None
) -> Sent:
    """Follow a node's control edges and branches."""
    graph = transition.graph(scope)
    data = None if graph.on_state else output
    sent: Sent = {edge.target: data if edge.data else None for edge in graph.edges_from[key] if edge.control}
    if branches := graph.branches_from[key]:
        value = state.as_expr(scope, version) if graph.on_state else output
        choices = try_all(lambda i: _targets(transition, scope, key, i, value, version), range(len(branches)))
        for branch, targets in zip(branches, choices, strict=True):
            for target in targets:
                sent[target] = data if branch.data else sent.get(target)
    return sent


def gather(transition: Transition, scope: Scope, key: str, received: Inputs) -> ValueExpr:
    """The input of a node or of END, from what other nodes sent it."""
    graph, path = transition.graph(scope), [*scope.path, key]
    if graph.on_state:
        return state.as_expr(scope, scope.state)
    parts = [(sender, value) for sender, value in received.items() if value is not None]
    parts.sort(key=lambda part: graph.order.get(part[0], 0))
    if assembly := graph.assemblies.get(key):
        return _assembled(transition, scope, key, assembly, parts)
    if not parts:
        node, codec = graph.nodes.get(key), transition.plan.codec
        if node and node.before_type is not Any:
            return Inline(codec.skeleton(node.before_type, ()))
        default = Inline(codec.skeleton(graph.output_type if node is None else node.input_type, ()))
        return Keyed(default, node.input_key) if node and node.input_key is not None else default
    if len(parts) == 1:
        return parts[0][1]
    merge = Merged(parts)
    _check_size(transition, graph.nodes.get(key), merge, path)
    if not transition.run_spec.stream:
        return joined(transition, path, value=merge)
    if not transition.preview:
        _check_interleaving(transition, path, parts=parts)
    return merge


def arrive(
    transition: Transition, scope: Scope, key: str, input: ValueExpr, version: ValueId | None
) -> tuple[ValueExpr, ValueId | None]:
    """A node's input and the state, once its `before` function and its input key are applied."""
    assert key != END
    node, path = transition.graph(scope).nodes[key], [*scope.path, key]
    if node.before:
        input, version = state.call_state_function(
            transition, path, "before", scope.layer, value=input, version=version
        )
    if node.input_key is not None:
        input = Picked(input, [node.input_key], show_path(path))
    return input, version


@offloadable
def _check_interleaving(space: Workspace, path: list[str], *, parts: list[tuple[str, ValueExpr]]) -> None:
    space.inspect("A fan-in", path, lambda: space.evaluator.check_interleaving(Merged(parts)))


def _targets(
    transition: Transition, scope: Scope, key: str, index: int, value: ValueExpr, version: ValueId | None
) -> list[str]:
    """The targets that one of a node's branches chooses."""
    call = call_id(scope.child(key), index)
    if isinstance(known := kept_preview.result_of(transition, call), Inline):
        return list(known.tree)
    if (targets := provisional.condition_result(transition, scope, key, index, value)) is None:
        if transition.preview:
            raise NeedsCall(call)
        branch = transition.graph(scope).branches_from[key][index]
        targets = _call_condition(transition, scope, branch, value, version)
    kept_preview.note(transition, scope.domain, call, Result(Inline(targets)))
    return targets


def _call_condition(
    transition: Transition, scope: Scope, branch: Branch, value: ValueExpr, version: ValueId | None
) -> list[str]:
    condition, path = branch.condition, [*scope.path, branch.source]

    def run() -> list[str]:
        arguments = arguments_of(transition, condition, value, scope, version)
        return chosen(branch, transition.reads.resolve(condition.fn(*arguments)), show_path(path))

    return transition.inspect("The branch condition", path, run)


def _assembled(
    transition: Transition, scope: Scope, key: str, assembly: Assembly, parts: list[tuple[str, ValueExpr]]
) -> ValueExpr:
    """An input that a Workflow puts together from mapped fields and static values."""
    graph, path = transition.graph(scope), [*scope.path, key]
    maps = {edge.source: edge.fields for edge in graph.edges_into[key]}
    fields: list[tuple[list[str], ValueExpr]] = []
    for sender, value in parts:
        for field in maps.get(sender) or [FieldMap((), ())]:
            target, mapped = list(field.target), _mapped(transition, sender, field, value, path)
            fields.append(
                (target, Checked(mapped, target, path) if field.target in assembly.expects else mapped)
            )
    fields += [(list(target), Inline(tree)) for target, tree in assembly.statics]
    filled = Filled(fields, assembly.skeleton)
    _check_size(transition, graph.nodes.get(key), filled, path)
    if transition.run_spec.stream and splits_struct(filled) and not _takes_whole(graph.nodes.get(key)):
        return joined(transition, path, value=filled)
    return filled


def _check_size(transition: Transition, node: Node | None, input: ValueExpr, path: list[str]) -> None:
    if not transition.run_spec.stream or _takes_whole(node):
        sizes.check_fan_in(transition, input, path)


def _takes_whole(node: Node | None) -> bool:
    """Whether, in a run that streams, a worker joins the node's input before the node sees it."""
    if node is None or node.before or not isinstance(node.body, Work):
        return False
    return not node.body.forms[node.body.form_for(True)].takes_stream


def _mapped(
    transition: Transition, sender: str, field: FieldMap, value: ValueExpr, path: list[str]
) -> ValueExpr:
    if field.source:
        value = Picked(value, list(field.source), show_path(path))
    return _extracted(transition, path, sender, list(field.target), value=value) if field.extract else value


@offloadable
def _extracted(
    space: Workspace, path: list[str], sender: str, target: list[str], *, value: ValueExpr
) -> ValueExpr:
    """What the function of a mapping makes of the value, for the field `target` of the node at `path`."""
    edges, codec = space.graph_at(path[:-1]).edges_into[path[-1]], space.plan.codec
    fields = (field for edge in edges if edge.source == sender for field in edge.fields)
    extract = next((field.extract for field in fields if list(field.target) == target), None)
    if extract is None:  # This is a worker, and its deploy has none.
        return value

    def run() -> Any:
        return codec.encode(space.reads.resolve(extract.fn(state.argument(space, extract, value))))

    return space.put(space.call("A field extractor", path, run))
