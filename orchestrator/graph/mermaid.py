"""Draws a plan as a Mermaid flowchart."""

from __future__ import annotations

from collections.abc import Iterator

from .plan import END, START, EachBody, Edge, Node, Plan

_Lines = Iterator["str | _Lines"]
"""Lines of a chart. A nested iterator gives the lines inside a box."""


def to_mermaid(plan: Plan) -> str:
    """The flowchart's text. Ids come from positions and names are only escaped labels, so names stay text."""
    lines, boxes = ["flowchart TD"], [_graph(plan, "n")]
    while boxes:  # A stack, since subgraphs may nest deeper than Python recurses.
        line = next(boxes[-1], None)
        if line is None:
            boxes.pop()
        elif isinstance(line, str):
            lines.append("    " * len(boxes) + line)
        else:
            boxes.append(line)
    return "\n".join(lines) + "\n"


def _graph(plan: Plan, prefix: str) -> _Lines:
    ids = {key: f"{prefix}{place}" for key, place in plan.order.items()}
    yield f"{ids[START]}([START])"
    for key, node in plan.nodes.items():
        yield from _node(node, ids[key], key)
    yield f"{ids[END]}([END])"
    for edge in plan.edges:
        yield f"{ids[edge.source]} {_arrow('-->' if edge.control else '--o', _note(edge))} {ids[edge.target]}"
    for branch in plan.branches:
        for choice, key in branch.targets.items():
            yield f"{ids[branch.source]} {_arrow('-.->', '' if choice == key else choice)} {ids[key]}"
    for parallel in plan.parallels:
        for key in parallel.targets:
            yield f"{ids[parallel.source]} ==> {ids[key]}"
            yield f"{ids[key]} ==> {ids[parallel.then]}"


def _node(node: Node, id: str, title: str) -> _Lines:
    body = node.body
    if isinstance(body, Plan):
        yield from _box(id, title, _graph(body, f"{id}_"))
    elif isinstance(body, EachBody) and "" in body.routes:
        yield from _node(body.routes[""], id, f"{title} (each)")
    elif isinstance(body, EachBody):
        routes = enumerate(body.routes.items())
        lines = (line for place, (key, route) in routes for line in _node(route, f"{id}_{place}", key))
        yield from _box(id, f"{title} (each)", lines)
    else:
        yield f"{id}[{_text(title)}]"


def _box(id: str, title: str, lines: _Lines) -> _Lines:
    yield from (f"subgraph {id} [{_text(title)}]", lines, "end")


def _note(edge: Edge) -> str:
    return ", ".join(".".join(field.target) for field in edge.fields) if edge.data else "no data"


def _arrow(arrow: str, note: str) -> str:
    return f"{arrow}|{_text(note)}|" if note else arrow


def _text(text: str) -> str:
    return '"' + "".join(c if c.isalnum() or c in " _-.,()" else f"#{ord(c)};" for c in text) + '"'
