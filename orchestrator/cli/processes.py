"""The commands that are one long-lived process each. They import Celery and FastAPI only when they run."""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import Annotated

import typer

from ..process.log_output import configure_logging
from ..process.settings import Settings, flag, variable
from .options import CONNECTION, COORDINATOR, METRICS, PROCESS, SERVER, WORKER, with_settings

Name = Annotated[str | None, typer.Option(help="The process's name in the fleet. By default a unique one.")]


def exit_at_once(number: int, _frame: object) -> None:
    """What a signal does by default, except in a container's first process, where the kernel drops it."""
    os._exit(128 + number)


def hide_webhook_secret(settings: Settings) -> None:
    """If the secret is on this process's command line, start again with it in the environment instead.

    Every user can read a command line, and a forked child has that of its parent.
    """
    name, words, kept = flag("webhook_secret"), iter(sys.orig_argv), []
    for word in words:
        if word == name:
            next(words, None)
        elif not word.startswith(f"{name}="):
            kept.append(word)
    if settings.webhook_secret and kept != sys.orig_argv:
        env = os.environ | {variable("webhook_secret"): settings.webhook_secret}
        os.execve(sys.executable, [sys.executable, *kept[1:]], env)


@with_settings(*PROCESS, *COORDINATOR, *METRICS)
def coordinator(settings: Settings, name: Name = None) -> None:
    """Plan the steps of runs and send their tasks. Any number can run at once."""
    from ..coordinator.process import serve

    configure_logging(settings)
    stopping = threading.Event()

    def stop(number: int, _frame: object) -> None:
        signal.signal(number, exit_at_once)  # The same signal again ends the process at once.
        stopping.set()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    serve(settings, stopping, name)


@with_settings(*PROCESS, *WORKER, "queues", *METRICS)
def worker(settings: Settings, name: Name = None) -> None:
    """Run nodes. On SIGTERM or Ctrl-C, finish the running ones and stop."""
    hide_webhook_secret(settings)
    from orchestrator.workers.worker import serve

    # Export the flags, so that a Client or RedisFiles that a node opens with default settings uses this
    # cluster.
    cluster = [variable(setting) for setting in (*CONNECTION, "retention_seconds")]
    os.environ.update({key: value for key, value in settings.environment().items() if key in cluster})
    raise typer.Exit(serve(settings, name))


@with_settings(*CONNECTION, "log_level", "log_format")
def flower(settings: Settings, context: typer.Context) -> None:
    """Start Flower, Celery's web monitor. Its own flags pass through, as in --port 5555."""
    from .flower import serve

    serve(settings, context.args)


@with_settings(*CONNECTION, *SERVER, *METRICS, "log_level", "log_format")
def serve(
    settings: Settings,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Serve the HTTP API and the web console. It needs no graph's code, and any number can run at once."""
    from . import serving

    serving.serve(settings, host, port)
