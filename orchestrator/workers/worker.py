"""A worker process: Celery's, with Orchestrator's name, logs, signals and place in the fleet."""

from __future__ import annotations

import atexit
import os
import signal
import threading
import warnings
from functools import cached_property
from typing import Any

import billiard
import click
from celery import _state as celery_state
from celery import signals
from celery.app.log import Logging
from celery.apps import worker
from celery.concurrency import solo, thread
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
from .metrics import STUCK, start_at_zero
from .pool import TaskPool
from .task import NodeTask, Runners
from .watchdog import CHECKS_PER_LEASE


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
        self._plans, _, self._missing_parts, _ = load_app(settings)
        django_orm.close_connections()  # The children of a prefork pool would share those of the import.
        tracing.export("worker")
        check_server(settings, CONTROL_PATTERN)  # Fail at once, and do not retry for ever.
        self._store = open_store(settings)
        self._membership: Membership | None = None

        name = member_id("worker", None if _on_command_line("hostname") is False else hostname)
        self._runners = Runners(settings, self._plans, name)
        self.watchdog = self._runners.watchdog
        self._listing, self._draining, self._ended = threading.Lock(), False, threading.Event()
        STUCK.set_function(self._stuck_slots)
        app.register_task(NodeTask(self._runners))
        take_over_commands()
        self._users_app = celery_state.default_app
        signals.worker_process_init.connect(self._on_child_started)
        signals.worker_process_shutdown.connect(self._on_child_stopped)

        if not _on_command_line("pool"):
            options["pool"] = TaskPool if settings.pool == "threads" else "prefork"
        elif options["pool"] is thread.TaskPool:
            options["pool"] = TaskPool
        queues = [queue.strip() for queue in settings.queues.split(",") if queue.strip()]
        options.update(queues=options.get("queues") or queues, without_mingle=True, without_gossip=True)
        super().__init__(app=app, hostname=name, **options)
        if settings.metrics_port is not None:
            start_at_zero(self._plans, app.amqp.queues.consume_from)

    def on_consumer_ready(self, consumer: Consumer) -> None:
        member = self._member()
        self._membership = Membership(self._store, member)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        log.info(
            "worker ready", worker=member.id, graphs=member.graphs, queues=member.queues, slots=member.slots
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
        self._draining = True
        self._runners.subprocesses.drain()
        self._update_listing()

    def start(self) -> None:
        restart.when_ready(
            self._missing_parts,
            lambda: setattr(state, "should_stop", 0),
            lambda: len(state.active_requests) <= self.watchdog.held_slots,
        )
        try:
            with endpoints(self.app.settings, self._ready, self._fault):
                super().start()
        finally:
            self._leave()
            self._limit_wait_for_threads()
        restart.perform_if_wanted()

    def _leave(self) -> None:
        self._runners.close()
        with self._listing:
            self._ended.set()
        if self._membership is not None:
            self._membership.leave()
        self._store.close()
        log.info("worker stopped", worker=self.hostname)

    def _member(self) -> Member:
        """The worker as it is now, since Flower can change its queues and its slots."""
        slots = 0 if self._draining else max(0, self.pool.num_processes - self._stuck_slots())
        queues = list(self.app.amqp.queues.consume_from) if slots else []
        return Member(self.hostname, "worker", list(self._plans), queues, slots, self.watchdog.trouble())

    def _stuck_slots(self) -> int:
        return int(self.pool.num_processes if self.watchdog.loop_is_blocked else self.watchdog.held_slots)

    def _watch(self) -> None:
        while not self._ended.wait(self.app.settings.lease_seconds / CHECKS_PER_LEASE):
            self.watchdog.check()
            self._update_listing()
            # The solo pool runs a node on the very thread that would end the process.
            if state.should_stop is not None and self.pool_cls is solo.TaskPool and self.watchdog.held_slots:
                self._leave()
                self._exit()

    def _update_listing(self) -> None:
        with self._listing:
            if self._membership is not None and not self._ended.is_set():
                self._membership.change(self._member())

    def _limit_wait_for_threads(self) -> None:
        """Python waits at exit for the threads of users' code, and a stopped node may have left one."""
        waiting, done = threading.Event(), threading.Event()

        def watch() -> None:
            waiting.wait()
            if not done.wait(self.app.settings.lease_seconds):
                log.warning("exiting without waiting for threads")
                self._exit()

        threading.Thread(target=watch, name="exit", daemon=True).start()
        threading._register_atexit(waiting.set)  # type: ignore[attr-defined]  # Called before that wait.
        atexit.register(done.set)

    def _exit(self) -> None:
        tracing.flush()
        os._exit(self.exitcode or 0)

    def _fault(self) -> str | None:
        return self.watchdog.trouble() if self._stuck_slots() >= self.pool.num_processes else None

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
