"""Checks how nodes are linked, whatever their types."""

from __future__ import annotations

import graphlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from .draft import Draft, EdgeDraft, Findings, NodeDraft, as_str, is_key, label
from .plan import END, START


def check_structure(draft: Draft, dag: bool, found: Findings) -> None:
    """Note every mistake, and leave in `draft` only the nodes and links that later checks can rely on."""
    _make_keys_plain(draft)
    keys = _check_keys(draft, found)
    # A link with a misspelt end still counts here, so that one slip is not reported three times.
    links = list(_control_links(draft, keys))
    _check_ends(draft, keys, found)
    if draft.on_state:
        _check_exits(draft, keys, found)
    if not any(source == START for source, _ in links):
        found.add("Nothing leaves START. Add an edge from START to the first node.")
    else:
        _check_reach(draft, keys, links, found)
    links += _control_links(draft, keys)
    if not any(target == END for _, target in links):
        found.add("Nothing enters END. Add an edge or a branch from the last node to END.")
    if dag:
        _check_cycles(draft, keys, found)


def _make_keys_plain(draft: Draft) -> None:
    def plain(part: Any) -> Any:
        names = vars(part).keys() & {"key", "source", "target", "then"}
        changes = {name: as_str(getattr(part, name)) for name in names}
        if isinstance(targets := getattr(part, "targets", None), tuple):
            changes["targets"] = tuple(map(as_str, targets))
        elif targets:
            changes["targets"] = {as_str(choice): as_str(key) for choice, key in targets.items()}
        return replace(part, **changes)

    for parts in (draft.nodes, draft.edges, draft.branches, draft.parallels, draft.statics):
        parts[:] = map(plain, parts)


def _check_keys(draft: Draft, found: Findings) -> dict[str, NodeDraft]:
    nodes: dict[str, NodeDraft] = {}
    for node in draft.nodes:
        if not is_key(node.key):
            found.add(f"{node.key!r} cannot be a node's key. Use a string that is not empty and has no '/'.")
        elif node.key in (START, END):
            found.add(f"The key {node.key!r} is reserved for {label(node.key)}. Rename the node.")
        elif node.key in nodes:
            found.add(f"Two nodes have the key {node.key!r}. Rename one of them.")
        if isinstance(node.key, str) and node.key not in (START, END):
            nodes.setdefault(node.key, node)
    draft.nodes = list(nodes.values())
    return nodes


def _check_ends(draft: Draft, keys: Collection[str], found: Findings) -> None:
    def known(key: Any, special: str | None, subject: str) -> bool:
        if isinstance(key, str) and (key in keys or key == special):
            return True
        if key in (START, END):
            rule = f"Nothing can {'enter START' if key == START else 'leave END'}"
            found.add(f"{subject} cannot use {label(key)} there. {rule if special else 'Name a node'}.")
        elif key in ("START", "END"):
            found.add(f"{subject} names {key!r}, which is not a node. Import {key}, and drop the quotes.")
        else:
            remedy = found.guess(key, keys) or " Add it with add_node."
            found.add(f"{subject} names {key!r}, which is not a node.{remedy}")
        return False

    edges: dict[tuple[str, str], EdgeDraft] = {}
    for edge in draft.edges:
        subject = f"The edge {label(edge.source)} -> {label(edge.target)}"
        if known(edge.source, START, subject) & known(edge.target, END, subject):
            if (edge.source, edge.target) in edges:
                found.add(f"{subject} is added twice. Keep one.")
            edges.setdefault((edge.source, edge.target), edge)
    draft.edges = list(edges.values())

    branches = []
    for branch in draft.branches:
        subject = f"The branch from {label(branch.source)}"
        targets = {key: key for key in (*keys, END)} if branch.targets is None else branch.targets
        if not targets:
            found.add(f"{subject} has no targets. List the nodes that its condition may choose.")
        targets = {choice: key for choice, key in targets.items() if known(key, END, subject)}
        if not all(isinstance(choice, str) for choice in targets):
            found.add(f"{subject} has the choices {list(targets)}. Use strings.")
        if known(branch.source, START, subject):
            branches.append(replace(branch, targets=targets))
    draft.branches = branches

    parallels = []
    for parallel in draft.parallels:
        subject = f"The parallel from {label(parallel.source)}"
        members = [key for key in parallel.targets if known(key, None, subject)]
        if not parallel.targets or len(set(members)) < len(members):
            found.add(f"{subject} has the targets {list(parallel.targets)}. List one or more, each once.")
        if known(parallel.source, START, subject) & known(parallel.then, END, subject):
            parallels.append(replace(parallel, targets=tuple(members)))
    draft.parallels = parallels
    draft.statics = [static for static in draft.statics if known(static.target, END, "A static value")]


def _check_exits(draft: Draft, keys: Collection[str], found: Findings) -> None:
    """Note each node of a StateGraph that has several exits, and link each node that has none to END."""
    exits = Counter(edge.source for edge in draft.edges)
    exits.update(branch.source for branch in draft.branches)
    exits.update(parallel.source for parallel in draft.parallels)
    for key, count in exits.items():
        if count > 1:
            found.add(
                f"{label(key)} has {count} exits, and a StateGraph allows one. "
                "Use add_parallel to run several nodes, or add_branch to choose one."
            )
    entered = {edge.target for edge in draft.edges} | {parallel.then for parallel in draft.parallels}
    entered |= {key for branch in draft.branches for key in (branch.targets or {}).values()}
    only_parallel = {key for parallel in draft.parallels for key in parallel.targets} - entered
    draft.edges += [EdgeDraft(key, END) for key in keys if key not in exits and key not in only_parallel]


def _control_links(draft: Draft, keys: Collection[str]) -> Iterator[tuple[str, str]]:
    yield from ((str(edge.source), str(edge.target)) for edge in draft.edges if edge.control)
    for branch in draft.branches:
        targets = (*keys, END) if branch.targets is None else branch.targets.values()
        yield from ((str(branch.source), str(key)) for key in targets)
    for parallel in draft.parallels:
        yield from ((str(parallel.source), str(key)) for key in (*parallel.targets, parallel.then))


def _check_reach(draft: Draft, keys: Collection[str], links: list[tuple[str, str]], found: Findings) -> None:
    successors = defaultdict(list)
    for source, target in links:
        successors[source].append(target)
    reached, pending = {START}, [START]
    while pending:
        fresh = set(successors[pending.pop()]) - reached
        reached |= fresh
        pending += fresh
    if lost := [key for key in keys if key not in reached]:
        note = " An edge with control=False does not start a node." if draft.mapped else ""
        found.add(
            f"No path from START reaches {', '.join(map(repr, lost))}. "
            f"Add an edge or a branch that leads there, or remove what is not needed.{note}"
        )


def _check_cycles(draft: Draft, keys: Collection[str], found: Findings) -> None:
    predecessors = defaultdict(list)
    for source, target in (*_control_links(draft, keys), *((e.source, e.target) for e in draft.edges)):
        predecessors[target].append(source)
    while True:
        try:
            return graphlib.TopologicalSorter(predecessors).prepare()
        except graphlib.CycleError as error:
            loop = error.args[1]
        remedy = "use a Graph" if draft.mapped else "compile with trigger='any'"
        found.add(f"A DAG cannot have the loop {' -> '.join(map(repr, loop))}. Remove a link, or {remedy}.")
        for key in loop:
            predecessors.pop(key, None)
