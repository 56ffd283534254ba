"""Follows a LangGraph stream, and saves the run's checkpoints only at points from which it can safely go on.

LangGraph treats any call that goes on from a checkpoint as a person's resume, which passes its breakpoint.
So a checkpoint is saved only once one of its tasks has started, and a task's writes only if it has succeeded.
All else, such as a stop at a breakpoint, a question or a command, is saved with the leg's ending or with the
next step. The stream parts of unsaved work are in open streams, which the next attempt retracts.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessageChunk
from langgraph.errors import GraphRecursionError

from orchestrator import InnerEvent
from orchestrator.error_text import message_of

from . import serde
from .archive import Addition, Saved, finished_tasks, writes_in
from .checkpointer import Checkpointer, Item
from .levels import Due, Level, Task
from .parts import Namespace, Parts, messages_in, small_output
from .progress import Progress
from .request import RunRequest
from .shapes import Shape, without_ids
from .writer import Writer


class Recorder:
    """Needs the modes `debug` and `values` of all subgraphs. Only `on_put` may run off the event loop."""

    def __init__(
        self,
        thread: str,
        request: RunRequest,
        checkpointer: Checkpointer,
        writer: Writer,
        progress: Progress,
        shape: Shape,
        recursion_limit: int | None,
    ) -> None:
        self._thread, self._request, self._checkpointer = thread, request, checkpointer
        self._writer, self._progress, self._limit = writer, progress, recursion_limit
        self._shape = shape
        self.parts = Parts(request, writer, checkpointer.pieces, checkpointer.memo)
        self.values: Any = None
        """The root graph's latest values."""
        self.has_next = False
        """Whether any task follows the root graph's latest checkpoint."""
        self.holds_all = request.durability == "exit"
        """Set while nothing may be saved. The first whole step clears it, unless `durability` set it."""
        self._entered_before = dict(progress.entered)
        self._levels: dict[Namespace, Level] = {}
        self._tasks: dict[str, Task] = {}
        """The running tasks, by id and by the namespace that a subgraph with its own memory would get."""
        self._waiting: set[Level] = set()
        self._loop, self._arrived = asyncio.get_running_loop(), asyncio.Event()
        self._failure: Exception | None = None

    async def take(self, ns: Namespace, mode: str, data: Any) -> None:
        if mode == "debug" and data["type"] == "checkpoint":
            self._checkpoint(self._level(ns), data)
        elif mode == "debug":
            await (self._start if data["type"] == "task" else self._result)(self._level(ns), data)
            self._checkpointer.memo.clear()
        elif mode == "values":
            self._values(self._level(ns), data)
        elif mode == "updates":
            self._updates(self._level(ns), data)
        else:
            self._live(ns, mode, data)
        await self._writer.keep_up()

    def on_put(self, ns: str, error: Exception | None) -> None:
        if error and not ns:
            self._failure = error
        if self._waiting or error:
            self._loop.call_soon_threadsafe(self._save_due)

    # The stream

    def _values(self, level: Level, values: Any) -> None:
        self._checkpointer.memo.clear()
        self.values = self.values if level.ns else values
        if level.replaying and self.parts.wants("messages-tuple", level.ns):
            self.parts.sent.update(message.id for message in messages_in(values))
        if not level.replaying and self.parts.wants("values", level.ns):
            self._log("values", level, values, self._step_stream(level))

    def _checkpoint(self, level: Level, debug: dict[str, Any]) -> None:
        payload = debug["payload"]
        checkpoint_id = payload["config"]["configurable"]["checkpoint_id"]
        is_first = level.checkpoint is None
        if parent := payload["parent_config"]:
            level.past.add(parent["configurable"]["checkpoint_id"])
        level.checkpoint, level.has_begun = checkpoint_id, False
        level.is_resumed, level.replaying = level.replaying, False
        level.repeats.clear()
        # Only the checkpoint that a graph starts from can be an old one, and LangGraph has read that.
        loaded = is_first and self._checkpointer.has_loaded(level.name, checkpoint_id)
        writes = self._checkpointer.writes(self._thread, level.name, checkpoint_id) if loaded else []
        level.finished = finished_tasks(writes)
        if not level.ns:
            self.has_next = bool(payload["next"])
            if self._progress.first_step is None:
                self._progress.first_step = debug["step"] + loaded
            if payload["metadata"]["source"] == "loop" and not loaded:
                self.holds_all = self._request.durability == "exit"
        if level.is_resumed:
            return
        tasks = [(task["id"], task["name"], task["state"] is not None) for task in payload["tasks"]]
        self.add_view(level.name, checkpoint_id, payload["values"], tasks)
        self._debug(level, "checkpoints", debug, self._step_stream(level))
        level.step_stream = None

    def add_view(
        self, ns: str, checkpoint_id: str, values: Any, tasks: list[tuple[str, str, bool]] | None
    ) -> None:
        """Without `tasks`, it adds the live values."""
        ranked = [[*task, self._shape.rank(ns, task[1])] for task in tasks or ()]
        data = [self.parts.ref(self._shape.tracked(values)), ranked]
        view = Addition(checkpoint_id, "live" if tasks is None else "view", [self._checkpointer.run_id], data)
        self._checkpointer.hold(self._thread, ns, view)

    async def _start(self, level: Level, debug: dict[str, Any]) -> None:
        payload, begins_step = debug["payload"], not level.has_begun
        level.replaying = False
        if begins_step:
            self._begin_step(level, debug["step"])
        if payload["id"] in level.finished:
            level.repeats[payload["name"]] += 1
            if not level.is_resumed:
                self._debug(level, "tasks", debug, None)
        else:
            task = Task(level, payload["id"], payload["name"], level.checkpoint, started=debug)
            level.tasks[task.id] = self._tasks[task.id] = self._tasks[_lasting_name(task)] = task
            self._writer.log(InnerEvent("node_started", task.path, task.id, debug["step"]))
            if self.parts.wants("tasks", level.ns) or self.parts.wants("debug", level.ns):
                self._debug(level, "tasks", debug, self._task_stream(task))
        self._save_due()
        # LangGraph starts the root's tasks only once this returns.
        if begins_step and not level.ns and self._request.durability == "sync" and not self.holds_all:
            while level.due and not self._failure:
                self._arrived.clear()
                await self._arrived.wait()
            if self._failure:
                raise self._failure
            await self._writer.flush()

    def _begin_step(self, level: Level, step: int) -> None:
        first = self._progress.first_step
        if not level.ns and self._limit and first is not None and step > first + self._limit + 1:
            raise GraphRecursionError(f"The recursion limit of {self._limit} was reached.")
        assert level.checkpoint
        left = [task for task in level.tasks.values() if task.checkpoint != level.checkpoint]
        level.tasks = {task.id: task for task in level.tasks.values() if task.checkpoint == level.checkpoint}
        self._await_saving(level, Due(None, level.checkpoint, level.step_streams, left))
        level.has_begun, level.step_streams, level.step_stream = True, [], None

    async def _result(self, level: Level, debug: dict[str, Any]) -> None:
        payload, step = debug["payload"], debug["step"]
        if (task := level.tasks.get(payload["id"])) is None:  # An error handler logs no start.
            task = level.tasks[payload["id"]] = Task(level, payload["id"], payload["name"], level.checkpoint)
        self._announce_messages(task, payload["result"])
        if self.parts.wants("tasks", level.ns) or self.parts.wants("debug", level.ns):
            self._debug(level, "tasks", debug, self._task_stream(task))
        if (error := payload["error"]) is not None:
            problem = {"type": type(error).__name__, "message": message_of(error)}
            self._writer.log(InnerEvent("node_failed", task.path, task.id, step, problem))
        elif payload["interrupts"]:
            self._writer.log(InnerEvent("node_finished", task.path, task.id, step, {"outcome": "asked"}))
        else:
            output = small_output(self._shape.tracked(payload["result"]))
            self._writer.log(InnerEvent("node_finished", task.path, task.id, step, output=output))
            if level.checkpoint:
                task.result, shared, level.shared_stream = payload["result"], level.shared_stream, None
                self._await_saving(level, Due(task, level.checkpoint, [shared] if shared else []))
                del level.tasks[task.id]
                self._save_due()

    def _updates(self, level: Level, updates: dict[str, Any]) -> None:
        if not self.parts.wants("updates", level.ns):
            return
        name = next(iter(updates), "")
        if "__metadata__" in updates and level.repeats[name]:
            level.repeats[name] -= 1
            if not level.is_resumed:
                self._log("updates", level, updates, None)
        elif name == "__interrupt__" or "__metadata__" in updates:
            self._log("updates", level, updates, self._step_stream(level))
        else:
            self._log("updates", level, updates, self._shared_stream(level))

    def _live(self, ns: Namespace, mode: str, data: Any) -> None:
        """A part that a running node has made."""
        mode = "messages-tuple" if mode == "messages" else mode
        if not self.parts.wants(mode, ns):
            return
        metadata = (
            data[1] if mode == "messages-tuple" else data.get("metadata", {}) if mode == "events" else {}
        )
        task = self._task_at(tuple(metadata.get("langgraph_checkpoint_ns", "").split("|")))
        level = self._levels.get(ns) or (owner.level if (owner := self._task_at(ns)) else self._level(()))
        if task is None and level.ns == ns and len(level.tasks) == 1:
            [task] = level.tasks.values()
        if mode == "messages-tuple" and data[0].id in self.parts.sent and _is_whole(data[0]):
            return  # A subgraph's result repeats a message of a lost attempt.
        stream = self._task_stream(task) if task else self._shared_stream(level)
        self.parts.log(mode, ns, data, self._progress.stream_id(stream), task.path if task else None)

    def _announce_messages(self, task: Task, result: Any) -> None:
        """A reader who does not follow subgraphs gets their messages whole, as their root task's."""
        if task.level.ns or not task.levels or self._request.stream_subgraphs or not task.started:
            return
        started, where = task.started["payload"], f"{task.name}:{task.id}"
        metadata = started.get("metadata", {}) | {
            "langgraph_step": task.started["step"],
            "langgraph_node": task.name,
            "langgraph_triggers": started["triggers"],
            "langgraph_checkpoint_ns": where,
        }
        given = {message.id for message in messages_in(started["input"])}
        for message in messages_in(result) if self.parts.wants("messages-tuple") else ():
            if message.id not in given:
                self._live((), "messages", (message, metadata))

    def _debug(self, level: Level, mode: str, debug: dict[str, Any], stream: int | None) -> None:
        for name, data in ((mode, debug["payload"]), ("debug", debug)):
            if self.parts.wants(name, level.ns):
                self._log(name, level, data, stream)

    def _log(self, mode: str, level: Level, data: Any, stream: int | None) -> None:
        self.parts.log(mode, level.ns, data, self._progress.stream_id(stream) if stream else None)

    def _level(self, ns: Namespace) -> Level:
        if (level := self._levels.get(ns)) is None:
            owner = None
            if ns and (owner := self._task_at(ns)) is None:  # A hidden node has called the subgraph.
                root = self._level(())
                owner = root.tasks.setdefault("", Task(root, "", "", root.checkpoint))
            level = self._levels[ns] = Level(
                ns, owner, self._entered_before.pop("|".join(ns), None) is not None
            )
            if owner:
                owner.levels.append(level)
        return level

    def _task_at(self, ns: Namespace) -> Task | None:
        """The innermost running task that a namespace names."""
        for end in range(len(ns), 0, -1):
            _, has_id, task_id = ns[end - 1].rpartition(":")
            if task := self._tasks.get(task_id if has_id else "|".join(ns[:end])):
                return task
        return None

    def _task_stream(self, task: Task) -> int:
        task.stream = task.stream or self._progress.open_stream()
        return task.stream

    def _shared_stream(self, level: Level) -> int:
        level.shared_stream = level.shared_stream or self._progress.open_stream()
        return level.shared_stream

    def _step_stream(self, level: Level) -> int:
        if level.step_stream is None:
            level.step_streams.append(stream := self._progress.open_stream())
            level.step_stream = stream
        return level.step_stream

    # Saving

    def _await_saving(self, level: Level, due: Due) -> None:
        if self._request.durability != "exit":
            level.due.append(due)
            self._waiting.add(level)

    def _save_due(self) -> None:
        self._arrived.set()
        for level in sorted(self._waiting, key=lambda level: len(level.ns)) if not self.holds_all else ():
            while level.due and self._can_save(level, due := level.due[0]):
                level.due.popleft()
                if due.task:
                    self._save_task(level, due.task)
                else:
                    self._save_step(level, due)
                self._progress.open.difference_update(due.streams)
                self._writer.soon()
            if not level.due:
                self._waiting.discard(level)

    def _can_save(self, level: Level, due: Due) -> bool:
        if (owner := level.owner) and self._progress.entered.get(owner.level.name) != owner.checkpoint:
            return False
        held = self._checkpointer.held(self._thread, level.name)
        if due.task:
            return any(_is_of_task(item, due.task.id) for item in held)
        is_held = any(isinstance(item, Saved) and item.id == due.checkpoint for item in held)
        was_saved = self._progress.entered.get(level.name) == due.checkpoint
        return is_held or was_saved or self._checkpointer.has_loaded(level.name, due.checkpoint)

    def _save_step(self, level: Level, due: Due) -> None:
        progress, checkpoint_id = self._progress, due.checkpoint
        is_new = not self._checkpointer.has_loaded(level.name, checkpoint_id)

        def wanted(item: Item) -> bool:
            if item.id == checkpoint_id:
                return is_new and (isinstance(item, Saved) or item.kind == "view")
            return is_new and item.id in level.past and (item.id < checkpoint_id or self._is_old(level, item))

        self._checkpointer.release(self._thread, level.name, wanted)
        for task in due.left:
            self._close(task)
        progress.entered[level.name] = checkpoint_id
        if not level.ns and is_new:
            progress.applied, progress.step_stream = True, due.streams[-1] if due.streams else 0

    def _is_old(self, level: Level, item: Item) -> bool:
        """Ids come from clocks, and one that another machine made may be ahead of ours."""
        return self._checkpointer.has_loaded(level.name, item.id)

    def _save_task(self, level: Level, task: Task) -> None:
        held = self._checkpointer.held(self._thread, level.name)
        own = [item for item in held if isinstance(item, Addition) and _is_of_task(item, task.id)]
        saved = {write.channel for write in writes_in(own)}
        for channel in task.result.keys() - saved:
            self._shape.untracked.add(channel)
            values = self._progress.untracked.setdefault(level.name, {})
            values.pop(channel, None)
            with suppress(TypeError):  # A live object is lost with its process, as it is in LangGraph.
                values[channel] = serde.dumps(task.result[channel])
        self._checkpointer.release(self._thread, level.name, lambda item: _is_of_task(item, task.id))
        self._close(task)

    def _close(self, task: Task) -> None:
        """Save all that the task's subgraphs have left, and let its parts count."""
        progress = self._progress
        progress.open.discard(task.stream or 0)
        for name in (task.id, _lasting_name(task)):
            if self._tasks.get(name) is task:
                del self._tasks[name]
        for level in task.levels:
            self._checkpointer.release(self._thread, level.name)
            inner = [each for due in level.due for each in ([due.task] if due.task else due.left)]
            for each in (*inner, *level.tasks.values()):
                self._close(each)
            streams = [stream for due in level.due for stream in due.streams]
            progress.open.difference_update([*streams, *level.step_streams, level.shared_stream])
            level.due.clear()
            progress.entered.pop(level.name, None)
            progress.untracked.pop(level.name, None)
            self._levels.pop(level.ns, None)


def _is_whole(message: Any) -> bool:
    return not isinstance(message, BaseMessageChunk)


def _is_of_task(item: Item, task_id: str) -> bool:
    return isinstance(item, Addition) and item.kind == "writes" and item.data[0] == task_id


def _lasting_name(task: Task) -> str:
    return without_ids("|".join([*task.level.ns, task.name]))
