"""Turns what was passed to `add_node` into a `Node` of the plan."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, get_args

from ..adapters import adapted_node
from ..errors import GraphError
from ..values.hints import union
from ..values.namespaces import Names
from ..values.serializers import Declared
from .assignability import fits, show
from .compiled import CompiledGraph
from .draft import Findings, NodeDraft, NodeOptions, PolicyOptions, as_str, is_key
from .each import Each, Failure, Route
from .lookups import is_set
from .plan import EachBody, Node, Plan, StateUse, Work
from .policies import Cache, Limit, Retry
from .signatures import Signature, read_work


@dataclass(frozen=True)
class Passthrough:
    """A node that gives its input on unchanged. It takes a step, and no worker."""


@dataclass(frozen=True)
class TypedNode:
    """A node with the signatures of its state functions."""

    node: Node
    before: Signature | None = None
    after: Signature | None = None


def build_node(draft: NodeDraft, found: Findings) -> TypedNode:
    """The node for a draft, after noting what is wrong with it."""
    subject, options = f"Node {draft.key!r}", draft.options
    for name in options:
        if name not in NodeOptions.__annotations__:
            found.add(f"{subject} has no option {name!r}.{found.guess(name, NodeOptions.__annotations__)}")
    for name in ("input_key", "output_key"):
        if not isinstance(options.get(name), str | None):
            found.add(f"{subject} has {name}={options[name]!r}. Pass a string.")
    before, after = (
        None
        if options.get(name) is None
        else found.read(options[name], "state function", draft.names, f"The {name} handler of {draft.key!r}")
        for name in ("before", "after")
    )
    node = replace(
        _node(draft.key, draft.node, _policy(options, subject, found), draft.names, subject, found),
        input_key=options.get("input_key"),
        output_key=options.get("output_key"),
        before=before.call if before else None,
        before_type=before.takes if before else Any,
        after=after.call if after else None,
        handlers=found.handlers(options.get("handlers"), f"{subject}: handlers"),
    )
    if (cache := options.get("cache")) is not None:
        node = _cached(node, cache, subject, found)
    return TypedNode(node, before, after)


def _cached(node: Node, cache: object, subject: str, found: Findings) -> Node:
    body = node.body
    if not isinstance(cache, Cache):
        found.add(f"{subject} has cache={cache!r}. Pass a Cache, such as Cache(ttl=3600).")
    elif isinstance(body, EachBody):
        routes = {name: _cached(route, cache, subject, found) for name, route in body.routes.items()}
        return replace(node, body=replace(body, routes=MappingProxyType(routes)))
    elif not isinstance(body, Work):
        found.add(
            f"{subject} has a cache, but only a function's result can be cached. Cache the nodes inside."
        )
    elif all(form.takes_stream for form in body.forms.values()):
        found.add(f"{subject} has a cache, but takes a stream, so its input is not known when it starts.")
    else:
        return replace(node, cache=node.cache or cache)  # A route keeps its own.
    return node


def checking_input(node: Node) -> Node:
    """The node with a run-time check of its input. In an `Each`, a wrong item fails on its own."""
    body = node.body
    if isinstance(body, EachBody):
        routes = {name: checking_input(route) for name, route in body.routes.items()}
        item = get_args(get_args(node.input_type)[0])[0] if body.routes else Any
        route = body.route and replace(body.route, expects=item)
        return replace(node, body=replace(body, routes=MappingProxyType(routes), route=route))
    return replace(node, check_input=node.input_type is not Any)


def _policy(options: Mapping[str, Any], subject: str, found: Findings) -> dict[str, Any]:
    """Check the options of `PolicyOptions`, and give those that are set."""
    queue, retry, timeout = options.get("queue"), options.get("retry"), options.get("timeout")
    limits = found.listed(options.get("limits"), f"{subject}: limits")
    found.check_name(queue, f"{subject}: the queue name")
    if not isinstance(retry, Retry | None):
        found.add(f"{subject} has retry={retry!r}. Pass a Retry, such as Retry(attempts=3).")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        found.add(f"{subject} has timeout={timeout!r}. Pass a number of seconds above 0.")
    if not all(isinstance(limit, Limit) for limit in limits):
        found.add(f"{subject} has limits={list(limits)!r}. Pass Limits, such as Limit('api', rate=10).")
    checked = {**options, "limits": limits}
    return {name: checked[name] for name in PolicyOptions.__annotations__ if is_set(checked.get(name))}


def _node(key: str, given: Any, policy: dict[str, Any], names: Names, subject: str, found: Findings) -> Node:
    with found.about(subject):
        given = _as_node(given)
        if isinstance(given, Route):
            own = _policy(vars(given), subject, found)
            node = _node(key, given.node, policy | own, names, subject, found)
            return node if given.cache is None else _cached(node, given.cache, subject, found)
        if isinstance(given, Passthrough):
            return Node(key, None, **policy)
        if isinstance(given, Each):
            return _each(key, given, policy, {**names, **given._names}, subject, found)
        if isinstance(given, CompiledGraph):
            plan: Plan = given.plan
            for entry in plan.codec.types:
                if isinstance(entry, Declared):
                    found.declare(f"{subject}: {entry.name}", entry.hint)
                else:
                    found.types.append(entry)
            found.state_uses += [StateUse(f"{subject}: {use.user}", use.type) for use in plan.state_uses]
            return Node(key, plan, plan.input_type, plan.output_type, **policy)
        work, signatures = read_work(given, names)
        takes, gives = [each.takes for each in signatures], [each.gives for each in signatures]
        for part, hints in (("input", takes), ("output", gives)):
            for hint in hints:
                found.declare(f"{subject} {part}", hint)
        return Node(key, work, _first_known(takes), _first_known(gives), **policy)
    # The node is broken. Its placeholder takes and gives Any, so later checks report nothing more about it.
    return Node(key, EachBody({}))


def _as_node(given: Any) -> Any:
    """What an object with `as_node()`, or another framework's agent or graph, stands for."""
    if isinstance(given, type) and (given is Passthrough or hasattr(given, "as_node")):
        raise GraphError(f"it is the class {given.__name__}. Pass an instance: {given.__name__}(...).")
    for _ in range(100):
        given = adapted_node(given)
        if not callable(getattr(given, "as_node", None)):
            return given
        given = given.as_node()
    raise GraphError("as_node() never arrives at a node. Return a function, a graph or an Each from it.")


def _first_known(types: list[Any]) -> Any:
    return next((each for each in types if each is not Any), Any)


def _each(key: str, each: Each, policy: dict[str, Any], names: Names, subject: str, found: Findings) -> Node:
    collects = each.on_error == "collect"
    found.check_count(each.max_concurrency, 1, f"{subject}: max_concurrency")
    found.check_count(each.max_failures, 0, f"{subject}: max_failures")
    if each.on_error not in ("fail", "collect"):
        found.add(f"{subject} has on_error={each.on_error!r}. Pass 'fail' or 'collect'.")
    elif each.max_failures is not None and not collects:
        found.add(f"{subject} has max_failures, but fails at its first error. Pass on_error='collect'.")
    routed = isinstance(each.node, Mapping)
    if routed != (each.route is not None) or (routed and not each.node):
        raise GraphError("Each takes one node, or a dict of at least one node together with route=.")

    routes: dict[str, Node] = {}
    for name, node in each.node.items() if routed else [("", each.node)]:
        if routed and not is_key(name):
            found.add(f"{subject} has the route {name!r}. Use a string that is not empty and has no '/'.")
        where = f"{subject}, route {name!r}" if routed else subject
        routes[as_str(name)] = _node(as_str(name), node, policy, names, where, found)

    route = found.read(each.route, "route", names, f"The route of {key!r}") if routed else None
    item = _first_known([route.takes if route else Any, union(node.input_type for node in routes.values())])
    for name, node in routes.items():
        verdict = fits(item, node.input_type)
        routes[name] = node if verdict else checking_input(node)
        if verdict is False:
            found.add(
                f"{subject} routes items of type {show(item)}, but its route {name!r} takes "
                f"{show(node.input_type)}. Change one of the annotations."
            )
    if route and fits(route.gives, str) is False:
        found.add(f"The route of {key!r} returns {show(route.gives)}. Return one of {list(routes)}.")
    results = [item if node.body is None else node.output_type for node in routes.values()]
    result = union([*results, Failure] if collects else results)
    call = route.call if route else None
    body = EachBody(MappingProxyType(routes), call, each.max_concurrency, collects, each.max_failures)
    items = list[item] | tuple[item, ...]  # type: ignore[valid-type]
    return Node(key, body, items, list[result], **policy)  # type: ignore[valid-type]
