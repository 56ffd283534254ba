"""Follows a LangGraph stream. It logs the parts, and tells the `Saver` what has begun and what has finished.

The parts of work that is not saved yet are in open streams, which the next attempt retracts. That attempt
leaves out what LangGraph repeats of the saved work, so a reader gets each part that counts once.
"""

from __future__ import annotations

from typing import Any

from langchain_core.messages import BaseMessageChunk
from langgraph.errors import GraphRecursionError

from orchestrator import InnerEvent
from orchestrator.error_text import message_of

from .archive import Addition, finished_tasks, tag_of, writes_in
from .checkpointer import Checkpointer
from .levels import Due, Level, Levels, Task
from .parts import Namespace, Parts, messages_in, small_output
from .progress import Progress
from .request import RunRequest
from .saver import Saver
from .shapes import Shape
from .writer import Writer


class Recorder:
    """Needs the modes `debug` and `values` of all subgraphs."""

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
        self._levels = Levels(progress.entered)
        self.saver = Saver(thread, request.durability, checkpointer, writer, progress, shape, self._levels)

    async def take(self, ns: Namespace, mode: str, data: Any) -> None:
        if mode == "debug" and data["type"] == "checkpoint":
            self._checkpoint(self._levels.at(ns), data)
        elif mode == "debug":
            await (self._start if data["type"] == "task" else self._result)(self._levels.at(ns), data)
            self._checkpointer.memo.clear()
        elif mode == "values":
            self._values(self._levels.at(ns), data)
        elif mode == "updates":
            self._updates(self._levels.at(ns), data)
        else:
            self._live(ns, mode, data)
        await self._writer.keep_up()

    def _values(self, level: Level, values: Any) -> None:
        self._checkpointer.memo.clear()
        self.values = self.values if level.ns else values
        if level.is_resumed and self.parts.wants("messages-tuple", level.ns):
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
        is_repeat, level.replaying = level.replaying, False
        level.repeats.clear()
        # Only the checkpoint that a graph starts from can be an old one, and LangGraph has read that.
        loaded = is_first and self._checkpointer.has_loaded(level.name, checkpoint_id)
        archive = self._checkpointer.archive(self._thread)
        additions = archive.additions(level.name, checkpoint_id) if loaded else []
        level.finished = finished_tasks(writes_in(additions))
        level.logged = finished_tasks(
            writes_in(each for each in additions if tag_of(self._progress.leg) in each.tags)
        )
        if not level.ns:
            self.has_next = bool(payload["next"])
            if self._progress.first_step is None:
                self._progress.first_step = debug["step"] + loaded
            if payload["metadata"]["source"] == "loop" and not loaded:
                self.saver.holds_all = False
        tasks = [(task["id"], task["name"], task["state"] is not None) for task in payload["tasks"]]
        level.planned = {task[0] for task in tasks}
        self.add_view(level.name, checkpoint_id, payload["values"], tasks)
        if not is_repeat:
            self._debug(level, "checkpoints", debug, self._step_stream(level))
            level.step_stream = None

    def add_view(
        self, ns: str, checkpoint_id: str, values: Any, tasks: list[tuple[str, str, bool]] | None
    ) -> None:
        """Without `tasks`, it adds the live values."""
        ranked = [[*task, self._shape.rank(ns, task[1])] for task in tasks or ()]
        data = [self.parts.ref(self._shape.tracked(values)), ranked]
        view = Addition(checkpoint_id, "live" if tasks is None else "view", self._checkpointer.tags, data)
        self._checkpointer.hold(self._thread, ns, view)

    async def _start(self, level: Level, debug: dict[str, Any]) -> None:
        payload, begins_step = debug["payload"], not level.has_begun
        level.replaying = False
        if begins_step:
            self._begin_step(level, debug["step"])
        if payload["id"] in level.logged:
            level.repeats[payload["name"]] += 1
        elif payload["id"] in level.finished:
            # A task of the functional API is repeated only if its caller is.
            caller = None if payload["id"] in level.planned else next(iter(level.tasks.values()), None)
            self._debug(
                level, "tasks", debug, self._task_stream(caller) if caller else self._step_stream(level)
            )
        else:
            task = Task(level, payload["id"], payload["name"], level.checkpoint, started=debug)
            self._levels.start(task)
            self._writer.log(InnerEvent("node_started", task.path, task.id, debug["step"]))
            if self.parts.wants("tasks", level.ns) or self.parts.wants("debug", level.ns):
                self._debug(level, "tasks", debug, self._task_stream(task))
        self.saver.save_due()
        if begins_step and not level.ns:  # LangGraph starts the root's tasks only once this returns.
            await self.saver.catch_up(level)

    def _begin_step(self, level: Level, step: int) -> None:
        first = self._progress.first_step
        if not level.ns and self._limit and first is not None and step > first + self._limit + 1:
            raise GraphRecursionError(f"The recursion limit of {self._limit} was reached.")
        assert level.checkpoint
        left = [task for task in level.tasks.values() if task.checkpoint != level.checkpoint]
        level.tasks = {task.id: task for task in level.tasks.values() if task.checkpoint == level.checkpoint}
        shared, level.shared_stream = [level.shared_stream] if level.shared_stream else [], None
        self.saver.expect(level, Due(None, level.checkpoint, [*shared, *level.step_streams], left))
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
            if level.checkpoint and task.started:  # LangGraph runs a handler again after a crash.
                task.result, shared, level.shared_stream = payload["result"], level.shared_stream, None
                self.saver.expect(level, Due(task, level.checkpoint, [shared] if shared else []))
                del level.tasks[task.id]
                self.saver.save_due()

    def _updates(self, level: Level, updates: dict[str, Any]) -> None:
        if not self.parts.wants("updates", level.ns):
            return
        name = next(iter(updates), "")
        if "__metadata__" in updates and level.repeats[name]:
            level.repeats[name] -= 1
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
        task = self._levels.task_at(tuple(metadata.get("langgraph_checkpoint_ns", "").split("|")))
        level = self._levels.find(ns) or (
            owner.level if (owner := self._levels.task_at(ns)) else self._levels.at(())
        )
        if task is None and level.ns == ns and len(level.tasks) == 1:
            [task] = level.tasks.values()
        if mode == "messages-tuple" and data[0].id in self.parts.sent and _is_whole(data[0]):
            return  # A subgraph's result repeats a message of a lost attempt.
        stream = self._task_stream(task) if task else self._shared_stream(level)
        self.parts.log(
            mode, ns, data, self._progress.stream_id(stream), *((task.path, task.id) if task else ())
        )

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

    def _debug(self, level: Level, mode: str, debug: dict[str, Any], stream: int) -> None:
        for name, data in ((mode, debug["payload"]), ("debug", debug)):
            if self.parts.wants(name, level.ns):
                self._log(name, level, data, stream)

    def _log(self, mode: str, level: Level, data: Any, stream: int) -> None:
        self.parts.log(mode, level.ns, data, self._progress.stream_id(stream))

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


def _is_whole(message: Any) -> bool:
    return not isinstance(message, BaseMessageChunk)
