"""Follows types along edges, branches, keys and state functions, and decides what a run must still check."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any

from ..values.hints import union
from .assignability import (
    KeyedType,
    Verdict,
    annotation,
    cases,
    certain_keys,
    either,
    every,
    field_type,
    fits,
    fits_as_part,
    keys_of,
    show,
)
from .draft import Draft, Findings, label
from .mappings import TypedEdge, check_fields, selected, with_checked_extractors
from .nodes import TypedNode, checking_input
from .plan import END, START, Edge, FieldPath, Node, Work

_REMEDY = "Change one of the annotations, or put a node between them that converts the value."
_YIELDED = "What it yields are chunks of one value, not items. Return a list instead."
_DEEPEST_KEY = 20
"""Under more output keys than this, a type is left for the run to check."""


@dataclass(frozen=True)
class Arrival:
    """The types of the values that can arrive from one place, which `source` names for messages."""

    source: str
    types: Sequence[Any]
    yielded: bool = False

    @property
    def type(self) -> Any:
        return self.types[0] if len(self.types) == 1 else union(map(annotation, self.types))


class Wiring:
    """The types of one graph. `links` holds its edges, and an edge for each way a branch or parallel goes."""

    def __init__(
        self, draft: Draft, nodes: Mapping[str, TypedNode], links: Sequence[TypedEdge], found: Findings
    ) -> None:
        self._draft, self._nodes, self._found = draft, nodes, found
        self._into: dict[str, list[TypedEdge]] = defaultdict(list)
        for link in links:
            if link.edge.data:
                self._into[link.edge.target].append(link)
        self._gives: dict[str, list[Any]] = {START: [draft.input_type]}
        self.unproven_fields: dict[str, dict[FieldPath, Any]] = defaultdict(dict)
        self._infer()

    def edges_into(self, key: str) -> list[Edge]:
        """The links that bring data to `key`."""
        return [link.edge for link in self._into[key]]

    def entry_type(self, key: str) -> Any:
        """What the value that arrives at a node, or at END, must be."""
        if key == END:
            return self._draft.output_type
        node, before = self._nodes[key].node, self._nodes[key].before
        if before and before.takes is not Any:
            return before.takes
        return node.input_type if node.input_key is None else KeyedType(node.input_key, node.input_type)

    def check_reader(self, source: str, wanted: Any, reader: str) -> Verdict:
        """Whether the output of `source` is what `reader` takes."""
        return self._check([self._arrival_from(source)], wanted, reader)

    def checked_edge(self, link: TypedEdge) -> Edge:
        """The link's edge, with the run-time checks that its extractors need."""
        if not any(link.extractors):
            return link.edge
        return with_checked_extractors(link, self._arrival_from(link.edge.source).type)

    def check_output(self) -> bool:
        """Whether a run must check its result."""
        return not self._check(self._arrivals(END), self._draft.output_type, "the graph's output", "is")

    def check_node(self, key: str) -> Node:
        """The node with the run-time checks that it needs, after noting the types that cannot fit."""
        typed = self._nodes[key]
        node, before, after = typed.node, typed.before, typed.after
        arrivals = self._arrivals(key)
        if before:
            function = f"the before handler of {key!r}"
            node = replace(node, before=before.call_given(self._check(arrivals, before.takes, function)))
            arrivals = [Arrival(function, [self._as_state(before.gives)])]
        if node.input_key is not None:
            arrivals = self._unwrap(arrivals, node.input_key, key)
        if node.body is None:
            passed = union(annotation(each) for each in self._passes(key))
            node = replace(node, input_type=passed, output_type=passed)
        else:
            if self._draft.on_state and node.input_type is Any:
                node = replace(node, input_type=self._draft.state_type)
            if not self._check(arrivals, node.input_type, repr(key)):
                node = checking_input(node)
        if after:
            results = [Arrival(repr(key), self._results(key))]
            verdict = self._check(results, after.takes, f"the after handler of {key!r}")
            node = replace(node, after=after.call_given(verdict))
        if self._draft.on_state:
            self._check_returns_state(key)
        return node

    def _infer(self) -> None:
        """Work out what every node gives. A passthrough gives what its predecessors do."""
        passing = [key for key, typed in self._nodes.items() if typed.node.body is None]
        self._gives |= {key: [] for key in self._nodes}
        self._gives |= {key: self._output(key) for key, typed in self._nodes.items() if typed.node.body}
        waits = {key: {link.edge.source for link in self._into[key]} for key in passing}
        while True:
            try:
                order = list(graphlib.TopologicalSorter(waits).static_order())
                break
            except graphlib.CycleError as error:
                self._gives[error.args[1][0]] = [Any]
                del waits[error.args[1][0]]
        for key in order:
            if key in waits:
                self._gives[key] = self._output(key)

    def _passes(self, key: str) -> list[Any]:
        """The types that go through a passthrough."""
        node, before = self._nodes[key].node, self._nodes[key].before
        types: list[Any] = []
        for link in self._into[key]:
            fields = link.edge.fields
            if not fields:
                types += self._gives[link.edge.source]
            elif fields[0].target:
                types.append(dict[str, Any])
            else:
                types.append(selected(link, 0, self._arrival_from(link.edge.source).type, Findings()))
        if before:
            types = [before.gives]
        if node.input_key is not None:
            types = [inner for each in types if (inner := field_type(each, node.input_key)) is not None]
        return [each for place, each in enumerate(types) if each not in types[:place]] or [Any]

    def _results(self, key: str) -> list[Any]:
        """What a node gives before its `after` function runs."""
        node = self._nodes[key].node
        types = self._passes(key) if node.body is None else [node.output_type]
        if self._draft.on_state:
            return [self._as_state(each) for each in types]
        if node.output_key is None:
            return types
        return [KeyedType(node.output_key, each if _depth(each) < _DEEPEST_KEY else Any) for each in types]

    def _output(self, key: str) -> list[Any]:
        after = self._nodes[key].after
        return [self._as_state(after.gives)] if after else self._results(key)

    def _as_state(self, hint: Any) -> Any:
        """In a StateGraph, None stands for the state, and a doubtful type is Any so that a run checks it."""
        if not self._draft.on_state:
            return hint
        return self._draft.state_type if self._is_state(hint) else Any

    def _is_state(self, hint: Any) -> Verdict:
        return fits(hint, union([self._draft.state_type, NoneType]))

    def _check_returns_state(self, key: str) -> None:
        typed = self._nodes[key]
        givers = {f"Node {key!r}": typed.node.output_type}
        for when, function in (("before", typed.before), ("after", typed.after)):
            givers[f"The {when} handler of {key!r}"] = function.gives if function else Any
        for giver, hint in givers.items():
            if self._is_state(hint) is False:
                state = show(self._draft.state_type)
                self._found.add(f"{giver} returns {show(hint)}. In this StateGraph, return {state} or None.")

    def _arrival_from(self, source: str) -> Arrival:
        node = None if source == START else self._nodes[source].node
        if node and node.after:
            return Arrival(f"the after handler of {source!r}", self._gives[source])
        yields = node and isinstance(node.body, Work) and "stream" in node.body.forms
        return Arrival(label(source), self._gives[source], bool(yields))

    def _arrivals(self, key: str) -> list[Arrival]:
        """The whole values that arrive. Mapped fields are checked on the way."""
        links = self._into[key]
        for link in links:
            if link.edge.fields:
                given = self._arrival_from(link.edge.source).type
                self.unproven_fields[key] |= check_fields(link, given, self.entry_type(key), self._found)
        sources = dict.fromkeys(link.edge.source for link in links if not link.edge.fields)
        return [self._arrival_from(source) for source in sources]

    def _unwrap(self, arrivals: Sequence[Arrival], name: str, key: str) -> list[Arrival]:
        """What `input_key` takes from these arrivals. It is enough that one of the merged dicts has it."""
        inner, dicts = [], []
        for arrival in arrivals:
            types = [field_type(each, name) for each in arrival.types]
            if found := [each for each in types if each is not None]:
                inner.append(Arrival(f"the key {name!r} from {arrival.source}", found))
            elif any(fits(each, Mapping) is not False for each in arrival.types):
                dicts.append(arrival)
            else:
                self._found.add(
                    f"Node {key!r} has input_key={name!r}, but {arrival.source} gives {show(arrival.type)}, "
                    f"which has no such key. Give the source output_key={name!r}, or remove input_key."
                )
        if dicts and not inner:
            given = " and ".join(f"{arrival.source} gives {show(arrival.type)}" for arrival in dicts)
            self._found.add(f"Node {key!r} has input_key={name!r}, but {given}. Use a key that is there.")
        return inner

    def _check(self, arrivals: Sequence[Arrival], wanted: Any, reader: str, verb: str = "takes") -> Verdict:
        if wanted is Any:
            return True
        types = [each for arrival in arrivals for each in arrival.types]
        merges = len(types) > 1 and any(keys_of(choice) is not None for choice in cases(wanted))
        verdicts = [
            either((fits_as_part if merges else fits)(t, wanted) for t in each.types) for each in arrivals
        ]
        for arrival, verdict in zip(arrivals, verdicts, strict=True):
            if verdict is False:
                as_items = arrival.yielded and fits(list[arrival.type], wanted)  # type: ignore[name-defined]
                self._found.add(
                    f"{arrival.source[0].upper()}{arrival.source[1:]} gives {show(arrival.type)}, but "
                    f"{reader} {verb} {show(wanted)}. {_YIELDED if as_items else _REMEDY}"
                )
        if merges and every(verdicts) and not all(fits(each, wanted) for each in types):
            return self._check_complete(types, wanted, reader, verb)
        return every(verdicts)

    def _check_complete(self, parts: Sequence[Any], wanted: Any, reader: str, verb: str) -> Verdict:
        """Whether dicts that each fit as a part have all the keys of a TypedDict between them."""
        listed = [keys_of(part) for part in parts]
        if None in listed or keys_of(wanted) is None:
            return None
        if missing := certain_keys(wanted).difference(*(keys or () for keys in listed)):
            self._found.add(
                f"Nothing gives the keys {sorted(missing)}, but {reader} {verb} {show(wanted)}. "
                "Add an edge from a node that has that output_key."
            )
            return False
        return None if certain_keys(wanted).difference(*map(certain_keys, parts)) else True


def _depth(hint: Any) -> int:
    return 1 + _depth(hint.value) if isinstance(hint, KeyedType) else 0
