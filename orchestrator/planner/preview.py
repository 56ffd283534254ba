"""A scratch transition, on which the ordinary actions can be tried without any effect on the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn, TypeVar

from ..graph.plan import NodePath, Plan
from ..protocol.actions import Action
from ..protocol.checkpoint import Head
from ..protocol.expressions import ValueExpr
from ..protocol.ids import ChildId, ScopeId
from ..protocol.messages import RunSpec, Summary
from ..protocol.records import Lease
from ..protocol.scopes import Result
from ..values.blobs import Blobs
from .transition import NeedsCall, NeedsCommit, Transition

T = TypeVar("T")
R = TypeVar("R")

RecordTexts = Callable[[Sequence[str]], Mapping[str, str | None]]


def texts_of(transition: Transition, names: Sequence[str]) -> dict[str, str | None]:
    """These records with the transition's changes so far, read in one round trip."""
    transition.fetch(names)
    return {name: transition.record_text(name) for name in names}


def try_all(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like `map`, but a preview goes on past a blocked item, so that all conditions can start early.

    It then waits for the last such call, since calls tend to end in the order in which they began.
    """
    results, blocked = [], None
    for item in items:
        try:
            results.append(function(item))
        except NeedsCall as needed:
            blocked = needed.call
    if blocked is not None:
        raise NeedsCall(blocked)
    return results


class Preview(Transition):
    """Its commit is thrown away. What the caller wants from it is `wanted` and `output`.

    It is given only immutable things, and reads the real checkpoint as text, from which it builds records of
    its own. So no action can change the real transition through it. An action that needs anything more
    raises `NeedsCommit`.
    """

    preview = True

    def __init__(self, plan: Plan, lease: Lease, spec: RunSpec, texts: RecordTexts) -> None:
        super().__init__(plan, lease, _RecordsOnly(texts), Head(spec), Summary())
        self.news: Mapping[ChildId, Result | None] = {}
        """The `OpenStreams.news` that it is playing."""
        self.blocked: dict[ChildId, Action] = {}
        """What it adds to `OpenStreams.blocked`."""

    def scope_ids(self) -> list[ScopeId]:
        """The scopes that it has read, begun or ended."""
        names = [name for name in self._records if name.startswith("scope:")]
        return [ScopeId(ChildId(name.removeprefix("scope:"))) for name in names]

    def has_touched(self, scope_id: ScopeId) -> bool:
        return f"scope:{scope_id}" in self._records

    def whole(self, expr: ValueExpr, path: NodePath) -> NoReturn:
        raise NeedsCommit


class _RecordsOnly:
    def __init__(self, texts: RecordTexts) -> None:
        self._texts = texts

    def records(self, names: Sequence[str] | None) -> dict[str, str]:
        if names is None:
            raise NeedsCommit
        return {name: text for name, text in self._texts(names).items() if text is not None}

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsCommit

    blobs: Blobs | None = None
    deadline: float | None = None
    chain = packed = tree = load = patch = weight = copier = sizes = add = _refuse
    specs = interrupts = history = call = resolve = _refuse
