"""Checks a draft and makes the plan, reporting every mistake at once."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType, NoneType
from typing import Any, Literal, get_origin

from ..errors import GraphError
from ..values.codec import Codec
from ..values.hints import union
from .assignability import fits, show
from .draft import Draft, Findings, as_str, label
from .each import Failure
from .mappings import TypedEdge, assemble, build_edge, build_statics, check_overlaps
from .nodes import build_node
from .plan import END, Assembly, Branch, EachBody, Edge, Node, Parallel, Plan
from .policies import Budget
from .structure import check_structure
from .wiring import Wiring

EXTRA_STEPS = 10
"""How many more steps than it has nodes a graph may take by default."""


def compile_plan(
    draft: Draft,
    *,
    name: str | None,
    dag: bool,
    eager: bool,
    max_steps: int | None,
    budget: Budget | None,
    interrupt_before: Iterable[str],
    interrupt_after: Iterable[str],
    handlers: Sequence[Any],
    cloner: Callable[[Any], Any] | None,
) -> Plan:
    """The plan for a draft, which this changes. Raises `GraphError` with every mistake in `problems`."""
    found = Findings(draft.problems)
    found.declare("Input", draft.input_type)
    found.declare("Output", draft.output_type)
    found.types.append(Failure)
    found.check_name(name, "The graph name")
    found.check_count(max_steps, 1, "max_steps")
    if not isinstance(budget, Budget | None):
        found.add(f"budget= takes a Budget, such as Budget(tokens=50_000), not {budget!r:.80}.")
    if dag and max_steps is not None:
        found.add("A DAG runs each node at most once, so it has no step limit. Remove max_steps.")
    check_structure(draft, dag, found)

    typed = {node.key: build_node(node, found) for node in draft.nodes}
    edges = [build_edge(edge, found) for edge in draft.edges]
    wiring = Wiring(draft, typed, [*edges, *map(TypedEdge, _other_links(draft))], found)
    nodes = {key: wiring.check_node(key) for key in typed}
    check_output = wiring.check_output()
    branches = _branches(draft, wiring, found)
    parallels = _parallels(draft, found)
    statics = build_statics(draft.statics, found)
    _check_state(draft, nodes, cloner, found)
    for key, node in nodes.items():
        if draft.on_state and node.cache and node.cache.key:
            found.add(
                f"Node {key!r} gives the whole state, so its cache must go by the whole state. "
                "Remove key=, or do the work in a graph whose node takes only what it needs."
            )

    codec = Codec(_distinct(found.types))
    plan = Plan(
        name=name,
        nodes=MappingProxyType(nodes),
        edges=tuple(wiring.checked_edge(edge) for edge in edges),
        branches=branches,
        codec=codec,
        input_type=draft.input_type,
        output_type=draft.output_type,
        check_output=check_output,
        state_type=draft.state_type,
        on_state=draft.on_state,
        parallels=parallels,
        assemblies=_assemblies([*nodes, END] if draft.mapped else [], wiring, statics, codec, found),
        dag=dag,
        eager=eager,
        budget=budget,
        max_steps=None if dag else max_steps or len(nodes) + EXTRA_STEPS,
        interrupt_before=_interrupts(interrupt_before, "interrupt_before", nodes, found),
        interrupt_after=_interrupts(interrupt_after, "interrupt_after", nodes, found),
        handlers=found.handlers(handlers, "handlers"),
        cloner=cloner,
        state_uses=tuple(found.state_uses) if draft.state_type is None else (),
    )
    if problems := list(dict.fromkeys(found.problems)):
        count = "1 mistake" if len(problems) == 1 else f"{len(problems)} mistakes"
        title = f"Graph {name!r} has {count}:" if name else f"The graph has {count}:"
        raise GraphError("\n- ".join([title, *problems]), problems=problems)
    return plan


def _other_links(draft: Draft) -> Iterable[Edge]:
    """The ways that a value can go, apart from edges."""
    for branch in draft.branches:
        yield from (Edge(branch.source, key, data=branch.data) for key in (branch.targets or {}).values())
    for parallel in draft.parallels:
        yield from (Edge(parallel.source, key) for key in parallel.targets)
        yield from (Edge(key, parallel.then) for key in parallel.targets)


def _branches(draft: Draft, wiring: Wiring, found: Findings) -> tuple[Branch, ...]:
    branches = []
    for branch in draft.branches:
        where = f"condition of the branch from {label(branch.source)}"
        condition = found.read(branch.condition, "condition", branch.names, f"The {where}")
        if condition is None or not branch.targets:
            continue
        verdict = wiring.check_reader(branch.source, condition.takes, f"the {where}")
        if condition.gives not in (Any, str) and fits(condition.gives, _choices(branch.targets)) is False:
            found.add(
                f"The {where} returns {show(condition.gives)}. "
                f"Return one of {list(branch.targets)}, or a list of them."
            )
        targets = MappingProxyType(dict(branch.targets))
        branches.append(Branch(branch.source, condition.call_given(verdict), targets, branch.data))
    return tuple(branches)


def _choices(targets: Iterable[str]) -> Any:
    one: Any = Literal[tuple(map(str, targets))]
    return union([one, list[one], set[one], frozenset[one], tuple[one, ...]])


def _parallels(draft: Draft, found: Findings) -> tuple[Parallel, ...]:
    parallels, state = [], draft.state_type
    for parallel in draft.parallels:
        subject = f"The merge of the parallel from {label(parallel.source)}"
        merge = (
            None if parallel.merge is None else found.read(parallel.merge, "merge", parallel.names, subject)
        )
        if merge and False in (
            fits(state, merge.takes),
            fits(list[state], merge.second),  # type: ignore[valid-type]
            fits(merge.gives, union([state, NoneType])),
        ):
            found.add(
                f"{subject} is ({show(merge.takes)}, {show(merge.second)}) -> {show(merge.gives)}. "
                f"Make it ({show(state)}, list[{show(state)}]) -> {show(state)}."
            )
        call = merge.call if merge else None
        parallels.append(Parallel(parallel.source, parallel.targets, parallel.then, call))
    return tuple(parallels)


def _check_state(draft: Draft, nodes: Mapping[str, Node], cloner: Any, found: Findings) -> None:
    state = draft.state_type
    if cloner is not None and not callable(cloner):
        found.add(f"cloner is a {type(cloner).__name__}. Pass a function that copies the state.")
    for key, node in nodes.items():
        if cloner is None and _has_cloner(node):
            found.add(f"Node {key!r} was compiled with cloner=, which only the outermost graph can have.")
        if draft.on_state and (node.input_key is not None or node.output_key is not None):
            found.add(f"Node {key!r} takes and gives the whole state. Remove input_key and output_key.")
        functions = [call for call in (node.before, node.after) if call]
        if draft.on_state and any(call.takes_stream or call.gives_stream for call in functions):
            found.add(f"Node {key!r} has a handler that streams. In a StateGraph it gets the whole state.")
        inner = node.body.state_type if isinstance(node.body, Plan) and node.body.on_state else state
        if draft.on_state and inner != state and fits(state, inner) is not False:
            found.add(f"Node {key!r} is a StateGraph of {show(inner)}. Build it on {show(state)}.")
    if state is None:
        return
    found.declare("State", state)
    if not draft.on_state and not _needs_no_arguments(get_origin(state) or state):
        found.add(
            f"A run makes its state by calling {show(state)}() with no arguments. "
            "Pass a class as state=, and give each of its fields a default."
        )
    for use in found.state_uses:
        if fits(state, use.type) is False:
            found.add(
                f"{use.user} takes a state of type {show(use.type)}, but the graph's is {show(state)}. "
                "Change the annotation, or the graph's state."
            )


def _has_cloner(node: Node) -> bool:
    if isinstance(node.body, Plan):
        return node.body.cloner is not None
    return isinstance(node.body, EachBody) and any(map(_has_cloner, node.body.routes.values()))


def _needs_no_arguments(cls: Any) -> bool:
    try:
        inspect.signature(cls).bind()
    except TypeError:
        return False
    except ValueError:  # A builtin such as dict has no signature.
        pass
    return isinstance(cls, type)


def _assemblies(
    keys: Iterable[str], wiring: Wiring, statics: Mapping[str, Any], codec: Codec, found: Findings
) -> Mapping[str, Assembly]:
    assemblies = {}
    for key in keys:
        edges, values = wiring.edges_into(key), statics.get(key, [])
        check_overlaps(key, edges, values, found)
        if not values and not any(edge.fields for edge in edges):
            continue
        if assembly := assemble(key, wiring.entry_type(key), edges, values, codec, found):
            assemblies[key] = replace(assembly, expects=wiring.unproven_fields[key])
    return MappingProxyType(assemblies)


def _interrupts(given: Iterable[str], option: str, keys: Collection[str], found: Findings) -> frozenset[str]:
    names = (given,) if isinstance(given, str) else found.listed(given, option)
    for name in names:
        if not isinstance(name, str) or name not in keys:
            remedy = found.guess(name, keys) or " A subgraph lists its own nodes when it is compiled."
            found.add(f"{option} names {name!r}, which is not a node of this graph.{remedy}")
    return frozenset(str(as_str(name)) for name in names)


def _distinct(types: Iterable[Any]) -> list[Any]:
    """The types without repeats, compared by identity because an annotation need not be hashable."""
    return list({id(each): each for each in types}.values())
