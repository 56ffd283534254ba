"""A scratch transition, on which the ordinary actions can be tried without any effect on the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from ..graph.plan import NodePath, Plan
from ..protocol.checkpoint import Head
from ..protocol.expressions import ValueExpr
from ..protocol.messages import RunSpec, Summary
from ..protocol.records import Lease
from .transition import NeedsCommit, Transition

RecordText = Callable[[str], str | None]


class Preview(Transition):
    """Its commit is thrown away. What the caller wants from it is `wanted` and `output`.

    It is given only immutable things, and reads the real checkpoint as text, from which it builds records of
    its own. So no action can change the real transition through it. An action that needs anything more
    raises `NeedsCommit`.
    """

    preview = True

    def __init__(self, plan: Plan, lease: Lease, spec: RunSpec, record_text: RecordText) -> None:
        super().__init__(plan, lease, _RecordsOnly(record_text), Head(spec), Summary())

    def whole(self, expr: ValueExpr, path: NodePath) -> NoReturn:
        raise NeedsCommit


class _RecordsOnly:
    def __init__(self, record_text: RecordText) -> None:
        self._record_text = record_text

    def records(self, names: Sequence[str] | None) -> dict[str, str]:
        if names is None:
            raise NeedsCommit
        return {name: text for name in names if (text := self._record_text(name)) is not None}

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsCommit

    tree = load = patch = weight = copier = sizes = add = _refuse
    specs = interrupts = history = call = resolve = _refuse
