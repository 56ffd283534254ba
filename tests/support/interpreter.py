"""What a random graph means: one node at a time, with no planner, store or codec."""

import copy
import graphlib

from support.random_graphs import Function, Items, Unlucky

from orchestrator import END, START, Failure


class Stuck(Exception):
    """The graph ran out of tasks or of steps."""


def interpret(body, value, state):
    """The output of a node or a graph. It changes `state` in place."""
    if body is None:
        return value
    if isinstance(body, Function):
        return body(value, state)
    if isinstance(body, Items):
        return _items(body, value, state)
    return run_graph(body, value, body.state() if body.state else state)


def run_graph(shape, value, state):
    return (_dag if shape.dag else _pregel)(shape, value, state)


def _apart(state, function):
    """What `function` gives on a copy of the state, and the entries that it added."""
    own = copy.deepcopy(state)
    return function(own), own.entries[len(state.entries) :]


def _add(state, entries):
    for entry in entries:
        state.add(entry)


def _items(items, value, state):
    results = []
    for item in items.split(value):
        try:
            results.append(_apart(state, lambda own, item=item: interpret(items.body, item, own)))
        except (Unlucky, Stuck):
            if not items.collects:
                raise
            results.append((Failure(0, "", ""), []))
    _add(state, [entry for _, entries in results for entry in entries])
    return items.join([output for output, _ in results])


def _enter(node, inbox, state):
    value = _united(inbox)
    return node.before(value, state) if node.before else value


def _leave(node, value, state):
    value = {node.output_key: value} if node.output_key else value
    return node.after(value, state) if node.after else value


def _united(inbox):
    return {key: item for value in inbox for key, item in value.items()}


def _send(shape, source, value, state, inboxes):
    targets = {target for each, target in shape.edges if each == source}
    targets.update(*(choice.pick(value, state) for choice in shape.branches if choice.source == source))
    for target in targets:
        inboxes.setdefault(target, []).append(value)


def _pregel(shape, value, state):
    inboxes, steps = {}, 0
    _send(shape, START, value, state, inboxes)
    while END not in inboxes:
        steps += 1
        if not inboxes or steps > len(shape.nodes) + 10:
            raise Stuck
        nodes = {key: node for key, node in shape.nodes.items() if key in inboxes}
        inputs = {key: _enter(node, inboxes[key], state) for key, node in nodes.items()}
        results = {
            key: _apart(state, lambda own, node=node, given=inputs[key]: interpret(node.body, given, own))
            for key, node in nodes.items()
        }
        _add(state, [entry for _, entries in results.values() for entry in entries])
        outputs = {key: _leave(node, results[key][0], state) for key, node in nodes.items()}
        inboxes = {}
        for key, output in outputs.items():
            _send(shape, key, output, state, inboxes)
    return _united(inboxes[END])


def _dag(shape, value, state):
    links = [*shape.edges, *((choice.source, key) for choice in shape.branches for key in choice.targets)]
    parents = {key: {a for a, b in links if b == key} for key in (*shape.nodes, END)}
    ancestors, added, inboxes = {START: set()}, {}, {}

    def inherited(key):
        """The entries of a node's ancestors: each after those of its own, and else in declared order."""
        left, entries = [each for each in shape.nodes if each in ancestors[key] and added.get(each)], []
        while left:
            first = next(each for each in left if ancestors[each].isdisjoint(left))
            left.remove(first)
            entries += added[first]
        return entries

    _send(shape, START, value, state, inboxes)
    for key in list(graphlib.TopologicalSorter(parents).static_order())[1:]:
        ancestors[key] = parents[key].union(*(ancestors[parent] for parent in parents[key]))
        if key != END and key in inboxes:
            node, own = shape.nodes[key], copy.deepcopy(state)
            _add(own, inherited(key))
            seen = len(own.entries)
            output = _leave(node, interpret(node.body, _enter(node, inboxes[key], own), own), own)
            added[key] = own.entries[seen:]
            _send(shape, key, output, own, inboxes)
    if END not in inboxes:
        raise Stuck
    _add(state, inherited(END))
    return _united(inboxes[END])
