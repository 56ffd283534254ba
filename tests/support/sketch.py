"""Small graphs, written as paths."""

from itertools import pairwise
from typing import Any

from support import probe

from orchestrator import END, START, Graph


def appends(name):
    """A node that records its call and adds its name to a string."""

    def node(text: str) -> str:
        probe.record(name, text)
        return text + name

    return node


def held(name, gate):
    """Like `appends`, but it returns only once `gate` is open."""

    def node(text: str) -> str:
        probe.record(name, text)
        probe.wait(gate)
        return text + name

    return node


def sketch(paths, input=str, output=Any, state=None, **nodes):
    """A `Graph` from paths such as "S>a*>E S>b c": S is START, E is END, and a star gives an output key.

    A node is `appends(key)`, unless a keyword gives another, or a pair of a node and its options.
    """
    graph, keys, edges = Graph(input, output, state=state), {}, {}
    for path in paths.split():
        stops = [{"S": START, "E": END}.get(stop, stop.rstrip("*")) for stop in path.split(">")]
        keys |= dict.fromkeys(stop for stop in stops if stop not in (START, END))
        edges |= dict.fromkeys(pairwise(stops))
    starred = {stop[:-1] for stop in paths.replace(">", " ").split() if stop.endswith("*")}
    for key in keys:
        node = nodes.pop(key, None) or appends(key)
        node, options = node if isinstance(node, tuple) else (node, {})
        graph.add_node(key, node, **options, **({"output_key": key} if key in starred else {}))
    assert not nodes, f"No path has {list(nodes)}"
    for source, target in edges:
        graph.add_edge(source, target)
    return graph


def both_modes(graph, name):
    """The graph compiled for Pregel and as a DAG, by trigger."""
    return {trigger: graph.compile(f"{name}.{trigger}", trigger=trigger) for trigger in ("any", "all")}
