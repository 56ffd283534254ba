"""The part of a worker that talks to the broker: reconnecting, task events, revokes and shutting down."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from queue import Empty
from typing import Any

from celery import bootsteps
from celery.utils.functional import maybe_list
from celery.worker import consumer, control, state

from .. import Client
from ..error_text import without_passwords
from ..errors import AlreadyFinished, InvalidId, OrchestratorError, UnknownRun
from ..logs import log
from ..process.settings import Settings
from ..process.task_message import run_id_of
from ..streams import background

EVENT_SECONDS = 0.25
"""How long task events wait to be sent together."""

MOST_EVENTS = 1000
"""How many task events are sent together at most. Celery's 24 would be a round trip for every 8 tasks."""

MOST_BACKLOG = 256
"""A worker takes no messages while more steps of its tasks than this are waiting for the processor."""

TRICKLE_SECONDS = 0.2
"""The time between two messages that a worker takes while its event loop is overloaded."""

RECONNECT_SECONDS = 1.0
"""The least time between two fresh starts of the consumer."""


class Consumer(consumer.Consumer):  # type: ignore[misc]
    _restart_at = _taken_at = 0.0

    def room(self) -> int:
        """How many more tasks the worker can start now."""
        watchdog = self.controller.watchdog
        if watchdog.loop_is_blocked or background.backlog() > MOST_BACKLOG:
            return 0
        slots: int = self.controller.max_concurrency or self.pool.num_processes
        free = slots - len(state.reserved_requests)
        if watchdog.loop_is_overloaded():  # A few still get in, in case there is no other worker.
            return min(free, int(time.monotonic() > self._taken_at + TRICKLE_SECONDS))
        return free

    def note_taken(self, _request: object) -> None:
        self._taken_at = time.monotonic()

    def ensure_connected(self, conn: Any) -> Any:
        """Try to connect about once a second, without end. Celery's own waits grow to half a minute."""
        reported = False

        def report(error: Exception, _interval: float) -> None:
            nonlocal reported
            if not reported:
                log.warning("Redis is unavailable, retrying", error=str(error))
            reported = True

        conn.ensure_connection(
            report, interval_start=0.2, interval_step=0.4, interval_max=1, callback=state.maybe_shutdown
        )
        self.first_connection_attempt = False
        return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Wait between restarts of the consumer.

        A full Redis accepts each connection and then refuses its first write, so Celery would reconnect in a
        busy loop.
        """
        super().on_connection_error_after_connected(exc)
        time.sleep(max(0, self._restart_at - time.monotonic()))
        self._restart_at = time.monotonic() + RECONNECT_SECONDS

    def on_send_event_buffered(self) -> None:
        """Leave the event for `Batching`. Celery would make a round trip for each, three for every task."""

    def stop(self) -> None:
        super().stop()
        # A pop that is still pending would hide its messages for as long as the drain lasts. Reading its
        # reply with no consumer left puts them back.
        channel = self.task_consumer and self.task_consumer.channel
        if channel and channel._in_poll:
            with suppress(Empty, *self.connection_errors):
                channel._brpop_read()

    def shutdown(self) -> None:
        self._flush_events()
        super().shutdown()


class Batching(bootsteps.StartStopStep):  # type: ignore[misc]
    """Takes messages in batches, and sends buffered task events on a timer."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _timer: Any = None

    def start(self, parent: Consumer) -> None:
        self._timer = parent.timer.call_repeatedly(EVENT_SECONDS, parent._flush_events)
        if parent.event_dispatcher:
            parent.event_dispatcher.buffer_limit = MOST_EVENTS
        parent.task_consumer.channel.take_up_to(parent.room)
        parent.on_task_message.add(parent.note_taken)
        # A task that outlives its connection is still running, so its message must not go back in the queue.
        parent.task_consumer.channel.qos.restore_at_shutdown = False

    def stop(self, parent: Consumer) -> None:
        if self._timer is not None:
            self._timer.cancel()


def revoke(panel: Any, task_id: str | list[str], **_options: Any) -> dict[str, str]:
    """Cancel the runs of these tasks. If only a task's message were dropped, the task would be sent again."""
    ids = set(maybe_list(task_id))
    for request in tuple(state.active_requests):
        if request.id in ids:
            request.send_event("task-revoked", terminated=False, signum=None, expired=False)
            request.eventer = None  # Or Flower would show the task as succeeded once its node stops.
    runs = sorted({run_id_of(message_id) for message_id in ids})
    threading.Thread(target=_cancel, args=(panel.app.settings, runs), name="revoke", daemon=True).start()
    return {"ok": f"cancelling {', '.join(runs)}"}


def take_over_commands() -> None:
    """Replace some of Celery's remote control commands, for the whole process."""
    commands = control.Panel.data
    commands["revoke"] = commands["terminate"] = revoke
    # Flower shows these two. Celery's own masking misses a socket's URL and Sentinel's login.
    commands["conf"] = lambda panel, **options: _masked(control.conf(panel, **options))
    commands["stats"] = lambda panel, **options: _masked(control.stats(panel, **options))


def _masked(reply: Any) -> Any:
    if isinstance(reply, dict):
        return {key: "***" if "password" in str(key) else _masked(value) for key, value in reply.items()}
    return without_passwords(reply) if isinstance(reply, str) else reply


def _cancel(settings: Settings, runs: list[str]) -> None:
    with Client(settings.url, namespace=settings.namespace, min_replicas=settings.min_replicas) as client:
        for run_id in runs:
            try:
                client.run(run_id).cancel()
            except (AlreadyFinished, UnknownRun, InvalidId):
                pass  # Every worker hears a revoke, so another may have cancelled the run first.
            except OrchestratorError as error:
                log.warning("could not cancel the run of a revoked task", run=run_id, error=str(error))
