"""Events, as they are stored in a run's log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from ..errors import UnreadableRecord
from ..graph.plan import show_path
from ..values.codec import Tree, dumps, loads
from .expressions import Picked, Stored, ValueExpr
from .format import from_json, to_json
from .ids import ValueId
from .messages import TaskSpec


class EventRecord(NamedTuple):
    """The text of one log entry, stored as an array. Clients hide the kind "output" from users."""

    kind: str
    node: str | None = None
    step: int | None = None
    attempt: int | None = None
    task: str | None = None
    stream: str | None = None
    data: Tree = None
    hidden: Tree = None
    """What only `run.attempts()` shows: a `reference` to an input or an output, or a failure's traceback."""

    def text(self) -> str:
        items = list(self)
        while items[-1] is None:
            items.pop()
        return dumps(items)

    @classmethod
    def read(cls, text: str) -> EventRecord:
        return cls.read_all([text])[0]

    @classmethod
    def read_all(cls, texts: Sequence[str]) -> list[EventRecord]:
        """Parse many entries in one call, which is much faster. A newer release's fields are skipped."""
        known = len(cls._fields)
        try:
            return [
                cls(*items[:known]) for items, _ in zip(loads(f"[{','.join(texts)}]"), texts, strict=True)
            ]
        except (ValueError, TypeError) as error:
            raise UnreadableRecord(f"An entry of the run's log is damaged: {error}") from error


@dataclass
class OutputChange:
    """The data of an "output" entry: which single-source expressions are the run's output from here on."""

    kept: dict[str, ValueExpr] = field(default_factory=dict)
    added: dict[str, ValueExpr] = field(default_factory=dict)
    void: list[str] = field(default_factory=list)
    """The names of the expressions that are taken out, and whose chunks no longer count."""


def attempt_event(kind: str, spec: TaskSpec, data: Tree = None, hidden: Tree = None) -> str:
    """The text of an event about one attempt."""
    stream = spec.attempt_id if spec.stream else None
    node = show_path(spec.path)
    return EventRecord(kind, node, spec.step, spec.attempt, spec.task, stream, data, hidden).text()


def request_event(action: str, by: str) -> str:
    return EventRecord("requested", data={"action": action, "by": by}).text()


def reference(spec: TaskSpec, value: ValueExpr | None, version: ValueId | None) -> Tree:
    """Stands for a task's input or output: `value` or, in a StateGraph, this `version` of the state.

    Every step stores two, so a state's is just its id and its layer, which begins with a slash.
    """
    return f"{version}{spec.layer}" if spec.on_state else to_json(ValueExpr, value)


def given_references(spec: TaskSpec) -> Tree:
    """The `reference` to a task's input or, if it has a state besides, a dict of both.

    A provisional task's state is not known until the task is confirmed.
    """
    given = reference(spec, spec.input, spec.state)
    if spec.on_state or spec.provisional or spec.layer is None:
        return given
    return {"input": given, "state": f"{spec.state}{spec.layer}"}


def made_references(spec: TaskSpec, output: ValueExpr | None, version: ValueId | None) -> Tree:
    """A `reference` to a task's output or, if it left a new `version` of the state too, a dict of both."""
    made = reference(spec, output, version or spec.state)
    if spec.on_state or version is None or spec.layer is None:
        return made
    return {"output": made, "state": f"{version}{spec.layer}"}


def referenced(stored: Tree) -> ValueExpr:
    if isinstance(stored, str):
        version, slash, layer = stored.partition("/")
        return Picked(Stored(ValueId(version)), [slash + layer], "")
    return cast(ValueExpr, from_json(ValueExpr, stored))
