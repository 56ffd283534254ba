"""The default pool of a worker, in which a task holds a thread only while it runs sync code."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals
from celery.concurrency.base import BasePool, apply_target

from ..errors import NodeFailed
from ..logs import log
from ..streams import background
from ..streams.routines import Routine, run_detached
from .task import NodeTask

_TASK_SIGNALS = (signals.task_prerun, signals.task_postrun, signals.task_success, signals.task_failure)

Callback = Callable[..., object]


class TaskPool(BasePool):  # type: ignore[misc]
    """Runs each task as a detached routine. A slot is only a count, which the consumer keeps to."""

    limit: int
    body_can_be_buffer = True
    signal_safe = False
    task_join_will_block = False  # A node may wait for a task of the user's own Celery app.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._running: set[object] = set()

    def on_apply(
        self,
        target: Callback,
        args: Any,
        _kwargs: Any,
        callback: Callback,
        accept_callback: Callback,
        **_: Any,
    ) -> None:
        name, _id, request, *_body = args
        task = self.app.tasks[name]
        self._running.add(ticket := object())
        accept_callback(os.getpid(), time.monotonic())

        def done(result: object) -> None:
            try:
                callback(result)
            finally:
                self._running.remove(ticket)

        # Celery's own way of calling a task sends its signals, and needs a thread from start to end.
        has_listeners = any(signal.receivers for signal in _TASK_SIGNALS)
        if not isinstance(task, NodeTask) or (has_listeners and not task.is_async(request)):
            background.spawn(partial(apply_target, target, args, {}, done))
        else:
            run_detached(_reporting(task.running(request), done))

    def grow(self, n: int = 1) -> None:
        self.limit += n

    def shrink(self, n: int = 1) -> None:
        if n >= self.limit:
            raise ValueError(f"The worker has {self.limit} slots, and must keep one.")
        self.limit -= n

    def on_stop(self) -> None:
        """Wait for every task, except those that were stopped and will not return."""
        # Celery has just given new sockets a timeout of 5 s, which would hit the nodes that are draining.
        socket.setdefaulttimeout(None)
        watchdog = self.app.tasks[NodeTask.name].runners.watchdog
        while len(self._running) > watchdog.held_slots:
            time.sleep(0.01)


def _reporting(task: Routine[None], done: Callback) -> Routine[None]:
    """Run a task, and pass on its result in Celery's form: whether it failed, its value and its time."""
    began = time.monotonic()
    try:
        yield from task
    except BaseException:  # Whatever it is, the slot must come free.
        if not isinstance(sys.exception(), NodeFailed):
            log.exception("task could not be run")
        done((True, _current_failure(), time.monotonic() - began))
    else:
        done((False, "None", time.monotonic() - began))


def _current_failure() -> ExceptionInfo:
    """The frame that caught the error must not name it, or a reference cycle keeps the node's values."""
    info = ExceptionInfo()
    info.exception = sys.exception()  # Or Flower would show billiard's wrapper.
    return info
