"""Reads a thread and a run's stream parts as LangGraph's protocol shows them, with no graph code."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from langgraph.constants import TASKS
from langgraph.types import Interrupt, Send

from orchestrator import Event, GraphInfo, Records, to_jsonable

from . import serde
from .archive import Addition, Archive, Saved, Write, finished_tasks, is_output, writes_in
from .cache import RecordCache
from .checkpointer import has_metadata
from .pieces import Pieces, Ref
from .shapes import without_ids

Json = dict[str, Any]


class Part(NamedTuple):
    """Its `mode` is one of `StreamMode`, or "result" for the `Ending` of a run that the server started."""

    mode: str
    ns: list[str]
    data: Any


def assistant_details(graph: GraphInfo) -> Json | None:
    """The `graph`, `xray` and `schemas` of a served LangGraph graph. None for any other graph."""
    details: Json | None = (graph.details.get("graph") or {}).get("langgraph")
    return details


class ThreadReader:
    """`records` are a thread's, or those of a run that has none, whose `thread` is its own id.

    It keeps all that it has read, so make a new one to see new checkpoints. Its methods block.
    """

    def __init__(self, records: Records, thread: str) -> None:
        cache = RecordCache(records)
        self._thread, self._archive, self._pieces = thread, Archive(cache, thread), Pieces(cache)

    def state(self, ns: str = "", checkpoint_id: str | None = None, subgraphs: bool = False) -> Json | None:
        """As `get_state` gives it. None if there is no such checkpoint."""
        saved = self._archive.checkpoint(ns, checkpoint_id)
        return saved and self._state(ns, saved, checkpoint_id is None, subgraphs)

    def history(
        self,
        ns: str = "",
        before: str | None = None,
        limit: int = 10,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[Json]:
        found = (saved for saved in self._archive.history(ns, before) if has_metadata(saved, metadata))
        return [self._state(ns, saved, False, False) for saved in islice(found, limit)]

    def checkpoint_id(self, ns: str = "", wanted: str | None = None) -> str | None:
        """That of the latest checkpoint, or `wanted` if there is such a checkpoint."""
        saved = self._archive.checkpoint(ns, wanted)
        return saved.id if saved else None

    @staticmethod
    def mode_of(event: Event) -> str | None:
        """The mode of the stream part that an event stands for, if it stands for one. It does not block."""
        return event.data["mode"] if event.kind == "progress" and "/#" in (event.task or "") else None

    def part(self, event: Event) -> Part | None:
        """The stream part that an event stands for, if it stands for one."""
        part = event.data
        if self.mode_of(event) is None:
            return None
        if "ref" not in part:
            return Part(part["mode"], part["ns"], part["data"])
        [stored] = self._shown([part["ref"]])
        if part["mode"] == "messages-tuple":
            stored = [stored[0] | part["data"], stored[1]]
        return Part(part["mode"], part["ns"], stored)

    def _state(self, ns: str, saved: Saved, live: bool, subgraphs: bool) -> Json:
        """A `live` state has the writes of finished tasks applied, as `get_state` does without an id."""
        additions = self._archive.additions(ns, saved.id)
        views = [each for each in additions if each.kind == "view" or (live and each.kind == "live")]
        planned = self._planned(saved, views)
        writes = writes_in(additions)
        finished = finished_tasks(writes)
        by_task: dict[str, list[tuple[str, Any]]] = {task_id: [] for task_id, _, _ in planned}
        shown = [write for write in writes if write.task_id in by_task and _is_shown(write)]
        values, *written = self._shown(
            [views[-1].data[0] if views else serde.dumps({}), *(w.value for w in shown)]
        )
        for write, value in zip(shown, written, strict=True):
            by_task[write.task_id].append((write.channel, value))
        tasks = [
            self._task(ns, *task, by_task[task[0]], task[0] in finished, live, subgraphs) for task in planned
        ]
        metadata = to_jsonable(serde.loads(saved.metadata, lenient=True))
        return {
            "values": values,
            "next": [name for task_id, name, _ in planned if not (live and task_id in finished)],
            "tasks": tasks,
            "checkpoint": self._checkpoint(ns, saved.id, metadata),
            "parent_checkpoint": self._checkpoint(ns, saved.parent, metadata) if saved.parent else None,
            "metadata": metadata,
            "created_at": saved.checkpoint["ts"],
            "interrupts": [each for task in tasks for each in task["interrupts"]],
        }

    def _planned(self, saved: Saved, views: list[Addition]) -> list[tuple[str, str, bool]]:
        """The tasks of its `Send`s, and then the others by rank. A later `goto` adds none."""
        tasks: list[list[Any]] = next((each.data[1] for each in views if each.kind == "view"), [])
        has_sends = len(tasks) > 1 and TASKS in saved.values
        sent = len(self._pieces.get([saved.values[TASKS]], lenient=True)[0]) if has_sends else 0
        return [
            (task[0], task[1], task[2]) for task in tasks[:sent] + sorted(tasks[sent:], key=itemgetter(3))
        ]

    def _task(
        self,
        ns: str,
        task_id: str,
        name: str,
        has_subgraph: bool,
        writes: list[tuple[str, Any]],
        finished: bool,
        live: bool,
        subgraphs: bool,
    ) -> Json:
        inner = "|".join(filter(None, [ns, f"{name}:{task_id}"]))
        lasting = without_ids(inner)
        state = (
            (self.state(inner, None, True) or self.state(lasting, None, True))
            if has_subgraph and subgraphs
            else None
        )
        special = {channel: value for channel, value in writes if not is_output(channel)}
        return {
            "id": task_id,
            "name": name,
            "error": special.get("__error__"),
            "interrupts": [] if live and finished else special.get("__interrupt__", []),
            "checkpoint": {"thread_id": self._thread, "checkpoint_ns": inner}
            if has_subgraph and not state
            else None,
            "state": state,
            "result": _result([each for each in writes if is_output(each[0])]) if finished else None,
        }

    def _checkpoint(self, ns: str, checkpoint_id: str, metadata: Json) -> Json:
        found: Json = {"thread_id": self._thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
        if parents := metadata.get("parents"):
            found["checkpoint_map"] = parents | {ns: checkpoint_id}
        return found

    def _shown(self, refs: list[Ref]) -> list[Any]:
        return [to_jsonable(_plain(value)) for value in self._pieces.get(refs, lenient=True)]


def _is_shown(write: Write) -> bool:
    """The other channels only route the graph."""
    if write.channel.startswith("__"):
        return write.channel in ("__error__", "__interrupt__", "__return__", "__end__", "__root__")
    return not write.channel.startswith(("branch:", "join:"))


def _result(writes: list[tuple[str, Any]]) -> Any:
    grouped: dict[str, list[Any]] = {}
    for channel, value in writes:
        grouped.setdefault(channel, []).append(value)
    result = {channel: each[0] if len(each) == 1 else {"$writes": each} for channel, each in grouped.items()}
    return next((result[whole] for whole in ("__return__", "__end__", "__root__") if whole in result), result)


def _plain(value: Any) -> Any:
    """LangGraph's own objects, in the protocol's form."""
    if isinstance(value, Interrupt):
        schema = {"response_schema": value.response_schema} if value.response_schema else {}
        return {"value": value.value, "id": value.id, **schema}
    if isinstance(value, Send):
        return {"node": value.node, "input": value.arg}
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if type(value) is list else value
