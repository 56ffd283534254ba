"""A worker process: Celery's, with Orchestrator's name, logs, signals and place in the fleet."""

from __future__ import annotations

import os
import signal
import socket
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import billiard
import click
from celery import _state as celery_state
from celery import signals
from celery.app.log import Logging
from celery.apps import worker
from celery.concurrency import thread
from celery.exceptions import SecurityWarning
from celery.worker import state

from ..execution import tracing
from ..logs import log
from ..process import restart
from ..process.broker import CONTROL_PATTERN, CeleryApp
from ..process.connect import check_server, open_store
from ..process.loading import load_app
from ..process.log_output import configure_logging
from ..process.membership import Membership, member_id
from ..process.monitoring import endpoints
from ..process.settings import Settings
from ..protocol.records import Member
from ..streams import django_orm
from .consumer import Batching, Consumer, take_over_commands
from .task import NodeTask, Runners


class ThreadPool(thread.TaskPool):  # type: ignore[misc]
    task_join_will_block = False  # A node may wait for a task of the user's own Celery app.

    def on_stop(self) -> None:
        # Celery has just given new sockets a timeout of 5 s, which would hit the nodes that are draining.
        socket.setdefaulttimeout(None)
        super().on_stop()


class _Logging(Logging):  # type: ignore[misc]
    def setup(self, *_args: Any, **_options: Any) -> bool:
        """Leave logging as `Worker` has configured it."""
        return True


class Worker(worker.Worker):  # type: ignore[misc]
    """A Celery worker whose `start()` serves until SIGTERM or SIGINT, lets running tasks finish, and returns.

    A second SIGINT, or SIGQUIT, ends the process at once. Its tasks run elsewhere when their leases end.
    """

    def __init__(self, app: WorkerApp | None = None, hostname: str | None = None, **options: Any) -> None:
        app = app or self.app
        settings = app.settings
        if _on_command_line("loglevel"):
            level = {10: "debug", 20: "info", 30: "warning"}.get(options["loglevel"], "error")
            settings = settings.model_copy(update={"log_level": level})
        configure_logging(settings, options.get("logfile"))
        # billiard reports a child's death, and would print that as plain text.
        pool_log = billiard.get_logger()
        pool_log.propagate = True
        pool_log.setLevel("WARNING")
        # Celery warns against running as root because a pickled message could run anything. Our messages are
        # JSON.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        self._plans, _, self._placeholders = load_app(settings.app)
        django_orm.close_connections()  # The children of a prefork pool would share those of the import.
        tracing.export("worker")
        check_server(settings, CONTROL_PATTERN)  # Fail at once, and do not retry for ever.
        self._store = open_store(settings)
        self._membership: Membership | None = None

        name = member_id("worker", None if _on_command_line("hostname") is False else hostname)
        self._runners = Runners(settings, self._plans, name)
        app.register_task(NodeTask(self._runners))
        take_over_commands()
        self._users_app = celery_state.default_app
        signals.worker_process_init.connect(self._on_child_started)
        signals.worker_process_shutdown.connect(self._on_child_stopped)

        if not _on_command_line("pool"):
            options["pool"] = ThreadPool if settings.pool == "threads" else "prefork"
        elif options["pool"] is thread.TaskPool:
            options["pool"] = ThreadPool
        queues = [queue.strip() for queue in settings.queues.split(",") if queue.strip()]
        options.update(queues=options.get("queues") or queues, without_mingle=True, without_gossip=True)
        super().__init__(app=app, hostname=name, **options)

    def on_consumer_ready(self, consumer: Consumer) -> None:
        queues = list(self.app.amqp.queues.consume_from)
        self._member = Member(self.hostname, "worker", list(self._plans), queues, self.concurrency)
        self._membership = Membership(self._store, self._member)
        log.info(
            "worker ready",
            worker=self.hostname,
            graphs=list(self._plans),
            queues=queues,
            slots=self.concurrency,
        )

    def install_platform_tweaks(self, _worker: Worker) -> None:
        def drain(number: int, _frame: object) -> None:
            restart.cancel()
            state.should_stop = 0
            if number == signal.SIGINT:
                signal.signal(signal.SIGINT, abandon)

        def abandon(number: int, _frame: object) -> None:
            os._exit(128 + number)  # Nothing gentler stops a thread that is inside a node.

        signal.signal(signal.SIGTERM, drain)
        signal.signal(signal.SIGINT, drain)
        signal.signal(signal.SIGQUIT, abandon)

    def on_close(self) -> None:
        super().on_close()
        log.info("worker draining", worker=self.hostname, running=len(state.active_requests))
        if self._membership is not None:
            self._membership.change(replace(self._member, queues=(), slots=0))

    def start(self) -> None:
        restart.when_ready(
            self._placeholders, lambda: setattr(state, "should_stop", 0), lambda: not state.active_requests
        )
        try:
            with endpoints(self.app.settings, self._ready):
                super().start()
        finally:
            self._runners.close()
            if self._membership is not None:
                self._membership.leave()
            self._store.close()
            log.info("worker stopped", worker=self.hostname)
        restart.perform_if_wanted()

    def _ready(self) -> bool:
        return self._membership is not None and self._membership.listed and state.should_stop is None

    def _on_child_started(self, **_signal: Any) -> None:
        # The prefork pool has made our app Celery's default. Give that place back to the user's own app.
        celery_state.set_default_app(self._users_app)
        celery_state._set_task_join_will_block(False)

    def _on_child_stopped(self, **_signal: Any) -> None:
        self._runners.close()
        tracing.flush()


def _on_command_line(option: str) -> bool | None:
    """Whether an option of `celery worker` was on its command line. None under any other command."""
    context = click.get_current_context(silent=True)
    if context is None or "pool_start_method" not in context.params:
        return None
    return context.get_parameter_source(option) is click.core.ParameterSource.COMMANDLINE


class WorkerApp(CeleryApp):
    """The Celery app of a worker. It takes a message only when a slot is free."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, log=_Logging)
        self.steps["consumer"].add(Batching)
        self.conf.update(
            broker_channel_error_retry=True,  # A full Redis, or a replica during a failover.
            worker_concurrency=settings.concurrency,
            worker_consumer=Consumer,
            worker_detect_quorum_queues=False,
            worker_disable_prefetch=True,
            worker_disable_rate_limits=True,
            worker_enable_prefetch_count_reduction=False,
            worker_prefetch_multiplier=1,
            worker_send_task_events=settings.task_events,
        )

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self(Worker)


def serve(settings: Settings, name: str | None = None) -> int:
    """Run a worker until it is told to stop. Gives its exit code."""
    process = WorkerApp(settings).Worker(hostname=name, quiet=True)
    process.start()
    return process.exitcode or 0
