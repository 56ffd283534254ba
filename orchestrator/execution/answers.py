"""Decides which of a task's answers belongs to a call, when the task runs again from its top.

A call that must wait ends the attempt, and leaves a `WaitPoint` that describes it. The answer is stored with
that point. A deploy or live data may change the calls of the next attempt, so a call looks for:

1. an answer that has its key,
2. an answer without a key whose question is equal to its own,
3. if it has no key, the latest answer that was asked for from the same place and position in the same code,
   provided that the questions differ only in timestamps and ids, or else that nothing has been deployed.

Questions, sleeps and signals each have answers of their own. A signal's name is its key. A sleep's length
is its question, but may be computed from the time, so it need not be equal. See `_of_same_sleep`.

A call with no question at all, in a node that has `ctx.saved`, fetches the latest answer.

If there is none, the call waits. An attempt reads each answer once, so a repeated call waits again.
"""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from ..lazy import cached_property
from ..protocol.answers import given_to, in_spec
from ..protocol.evaluation import Values
from ..protocol.messages import TaskSpec, WaitKind, WaitPoint
from ..values.codec import Tree, dumps
from ..values.trees import digest
from .fingerprint import Fingerprint, outline

_watchers: ContextVar[tuple[tuple[Answers, list[int]], ...]] = ContextVar("answer_watchers", default=())


class Match(NamedTuple):
    """What a call found."""

    point: WaitPoint
    """The description of the call, to store if the call has to wait."""
    ordinal: int | None
    """The index of the call's answer in `Answers.trees`, or None if it has none."""
    misread: int | None = None
    """If an earlier call took this call's answer by position, and so by mistake: that answer's index."""


class Answers:
    """The answers of one attempt. Safe to use from any thread.

    Format 1 stored answers without wait points. `logged_questions` gives the questions of those, by ordinal.
    """

    def __init__(self, spec: TaskSpec, logged_questions: Callable[[int], Mapping[int, Tree]]) -> None:
        self.trees, self.points = in_spec(spec)
        """Each answer, and its wait point or None if format 1 asked the question."""
        self.calls = 0
        """How many questions the attempt has asked, which was the position in format 1."""
        self._logged_questions = logged_questions
        self._has_saved = spec.saved is not None
        self._lock = threading.Lock()
        self._read: set[int] = set()
        self._read_by_position: dict[tuple[WaitKind, str], int] = {}
        """The answers that a call with another question took, by the digest of their own question."""
        self._positions: dict[str, int] = {}

    def load(self, spec: TaskSpec, values: Values) -> None:
        """Fetch the answers that are not in the spec, before the node begins."""
        self.trees, self.points = given_to(spec, values)

    def take(self, key: str | None, question: Tree, caller: Fingerprint, kind: WaitKind) -> Match:
        """Find a call's answer, and count it as read."""
        with self._lock:
            position = self._positions.get(caller.place, 0)
            point = WaitPoint(key, _digest(question), *caller, position, kind=kind)
            keyed, equal = self._next_unread(kind, "key", key), self._next_unread(kind, point.question_digest)
            # An answer of format 1 could have no key, and is older than any answer that has one.
            ordinal = equal if keyed is None or (equal is not None and not self.points[equal]) else keyed
            misread = self._read_by_position.get((kind, point.question_digest)) if ordinal is None else None
            if ordinal is None and misread is None:
                ordinal = self._at_position(point, question)
            self._positions[caller.place] = position + 1
            self.calls += kind == "question"
            if ordinal is not None:
                self._mark_read(ordinal)
            return Match(point, ordinal, misread)

    def unread(self, kind: WaitKind = "question") -> list[int]:
        """The ordinals of the answers of this kind that no call has taken."""
        kinds = (point.kind if point else "question" for point in self.points)
        return [ordinal for ordinal, its in enumerate(kinds) if its == kind and ordinal not in self._read]

    @cached_property
    def old_questions(self) -> Mapping[int, Tree]:
        """The questions of the answers that have no wait point, by ordinal."""
        return self._logged_questions(len(self.points)) if None in self.points else {}

    @contextmanager
    def watch(self) -> Iterator[list[int]]:
        """Collect the answers that the enclosed code reads, apart from those of code that runs beside it."""
        read: list[int] = []
        token = _watchers.set((*_watchers.get(), (self, read)))
        try:
            yield read
        finally:
            _watchers.reset(token)

    def skip(self, calls: int, ordinals: Sequence[int] | None = None) -> None:
        """Account for code that does not run again: it read these answers, and ended after `calls` calls."""
        with self._lock:
            self.calls = max(self.calls, calls)
            for ordinal in range(calls) if ordinals is None else ordinals:  # Format 1 kept only the count.
                self._mark_read(ordinal)
                if ordinal < len(self.points) and (point := self.points[ordinal]):
                    reached = self._positions.get(point.place, 0)
                    self._positions[point.place] = max(reached, point.position + 1)

    def _mark_read(self, ordinal: int) -> None:
        self._read.add(ordinal)
        for owner, read in _watchers.get():
            if owner is self:
                read.append(ordinal)

    def _next_unread(self, *name: object) -> int | None:
        waiting = self._index[name]
        while waiting and waiting[0] in self._read:
            waiting.popleft()
        return waiting[0] if waiting else None

    def _at_position(self, point: WaitPoint, question: Tree) -> int | None:
        """The answer of a call whose question has changed since it was asked."""
        ordinal = self._of_same_sleep(point) if point.kind == "sleep" else self._of_same_call(point, question)
        if ordinal is not None:
            asked = owner.question_digest if (owner := self.points[ordinal]) else ""
        elif point.kind == "question" and self.calls < len(self.points) and self.points[self.calls] is None:
            # Format 1 kept no fingerprint, so the question may differ only as a timestamp or an id would.
            ordinal, old = self.calls, self.old_questions.get(self.calls, question)
            if outline(dumps(_sorted(old))) != outline(dumps(_sorted(question))):
                return None
            asked = _digest(old) if ordinal in self.old_questions else ""
        else:
            return None
        if ordinal in self._read:
            return None
        self._read_by_position[point.kind, asked] = ordinal
        return ordinal

    def _of_same_call(self, point: WaitPoint, question: Tree) -> int | None:
        if point.key is not None:
            return None
        # Only the latest answer counts. An earlier one was for an item that has since left the node's list.
        if found := self._index["question", point.place, point.position]:
            asked = self.points[found[-1]]
            same = asked and (asked.wording == point.wording or asked.source == point.source)
            return found[-1] if same else None
        # A node may see from `ctx.saved` that it has asked, and fetch the answer with an empty call.
        for ordinal in reversed(range(len(self.points) if question is None and self._has_saved else 0)):
            if (latest := self.points[ordinal]) is None or latest.kind == "question":
                return ordinal if latest and latest.code == point.code else None
        return None

    def _of_same_sleep(self, point: WaitPoint) -> int | None:
        """The sleep from the same place and position or, if the node's code has changed, the next one."""
        if found := self._index["sleep", point.place, point.position]:
            return found[-1]
        unread = ((ordinal, self.points[ordinal]) for ordinal in self.unread("sleep"))
        return next((ordinal for ordinal, slept in unread if slept and slept.code != point.code), None)

    @cached_property
    def _index(self) -> defaultdict[tuple[object, ...], deque[int]]:
        """The ordinals of the answers, oldest first, under each name by which a call can find them."""
        index: defaultdict[tuple[object, ...], deque[int]] = defaultdict(deque)
        for ordinal, point in enumerate(self.points):
            if point and point.key is not None:
                index[point.kind, "key", point.key].append(ordinal)
            elif point:
                index[point.kind, point.question_digest].append(ordinal)
                index[point.kind, point.place, point.position].append(ordinal)
            elif ordinal in self.old_questions:
                index["question", _digest(self.old_questions[ordinal])].append(ordinal)
        return index


def _digest(question: Tree) -> str:
    return digest(_sorted(question))


def _sorted(tree: Tree) -> Tree:
    """The tree with its keys in order, since equal dicts may have been built in different orders."""
    if type(tree) is list:
        return [_sorted(item) for item in tree]
    if type(tree) is dict:
        return {key: _sorted(tree[key]) for key in sorted(tree)}
    return tree
