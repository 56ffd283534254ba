"""Saves a run's checkpoints only at points from which it can safely go on.

LangGraph treats any call that goes on from a checkpoint as a person's resume, which passes its breakpoint.
So a checkpoint is saved only once one of its tasks has started, and a task's writes only if it has succeeded.
All else, such as a stop at a breakpoint, a question or a command, is saved with the leg's ending or with the
next step.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from contextlib import suppress

from . import serde
from .archive import Addition, Saved, writes_in
from .checkpointer import Checkpointer, Item
from .levels import Due, Level, Levels, Task
from .progress import Progress
from .shapes import Shape
from .writer import Writer

_TIGHT_STEPS, _TIGHT_SECONDS = 20, 0.2
"""A run is in a tight loop while so many steps take less than so many seconds."""


class Saver:
    """The stream and the checkpointer learn of work in either order. It is saved once both have."""

    def __init__(
        self,
        thread: str,
        durability: str | None,
        checkpointer: Checkpointer,
        writer: Writer,
        progress: Progress,
        shape: Shape,
        levels: Levels,
    ) -> None:
        self._thread, self._durability, self._checkpointer = thread, durability, checkpointer
        self._writer, self._progress, self._shape, self._levels = writer, progress, shape, levels
        self.holds_all = False
        """While it is set, nothing is saved."""
        self._waiting: set[Level] = set()
        self._loop, self._arrived = asyncio.get_running_loop(), asyncio.Event()
        self._steps: deque[float] = deque(maxlen=_TIGHT_STEPS)
        self._loop_thread = threading.get_ident()
        self._failure: Exception | None = None
        checkpointer.on_put = self._on_put

    async def catch_up(self, root: Level) -> None:
        """Wait until all that is due of the root graph is in the store, if the run's durability asks that.

        By default a run does wait, except in a tight loop, where a write would cost more than the step.
        """
        self._steps.append(now := self._loop.time())
        is_tight = len(self._steps) == _TIGHT_STEPS and now - self._steps[0] < _TIGHT_SECONDS
        self._writer.groups_steps = is_tight and self._durability != "sync"
        if self._durability not in (None, "sync") or self._writer.groups_steps or self.holds_all:
            return
        while root.due and not self._failure:
            self._arrived.clear()
            await self._arrived.wait()
        if self._failure:
            raise self._failure
        await self._writer.flush()

    def forget_stops(self) -> None:
        """After a failure, leave out where subgraphs have stopped, so that no run passes a breakpoint."""
        for level in self._levels:
            if level.ns and level.checkpoint and not level.has_begun:
                self._checkpointer.discard(self._thread, level.name, level.checkpoint)

    def expect(self, level: Level, due: Due) -> None:
        if self._durability != "exit":
            level.due.append(due)
            self._waiting.add(level)

    def save_due(self) -> None:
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

    def _on_put(self, ns: str, error: Exception | None) -> None:
        """Any thread may call it."""
        if error and not ns:
            self._failure = error
        if threading.get_ident() != self._loop_thread:
            self._loop.call_soon_threadsafe(self.save_due)
        elif error or self._waiting:
            self.save_due()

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
        self._levels.forget(task)


def _is_of_task(item: Item, task_id: str) -> bool:
    return isinstance(item, Addition) and item.kind == "writes" and item.data[0] == task_id
