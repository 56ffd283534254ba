"""Runs Flower on Orchestrator's Celery app. Without a login, Flower may listen on loopback only."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from contextlib import suppress

from flower import command
from flower.app import Flower
from flower.urls import settings as web_settings
from tornado.options import Error as OptionError
from tornado.options import options

from ..errors import OrchestratorError
from ..logs import log
from ..process.broker import EVENTS_PATTERN, Broker, CeleryApp
from ..process.connect import check_server
from ..process.log_output import configure_logging
from ..process.settings import Settings
from . import flower_changes

_DEFAULTS = {
    "address": "127.0.0.1",
    "enable_events": False,  # Otherwise Flower overrides the workers' --no-task-events.
    "purge_offline_workers": 3600,  # Workers' names are unique, so the list of dead ones would only grow.
}


def serve(settings: Settings, flags: Sequence[str]) -> None:
    _read_options(_joined(flags))
    configure_logging(settings)
    command.extract_settings()
    command.setup_logging()
    check_server(settings, EVENTS_PATTERN)  # Fail at once, and do not show an empty page.

    flower_changes.apply(Broker(settings))
    flower = Flower(capp=CeleryApp(settings), options=options, **web_settings)
    try:
        port = flower.start_http_server()
    except (OSError, OverflowError) as error:
        raise OrchestratorError(f"Flower cannot listen: {error}. Choose another --port.") from None
    scheme = "https" if options.certfile else "http"
    log.info("flower ready", address=options.unix_socket or f"{scheme}://{options.address}:{port}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()


def _joined(words: Sequence[str]) -> list[str]:
    """Write `--port 5555` as `--port=5555`, which is the only form that Flower reads."""
    flags: list[str] = []
    for word in words:
        if word.startswith("-"):
            # Flower skips a flag that it does not know, even a misspelt --basic-auth.
            if not command.is_flower_option(word):
                raise OrchestratorError(f"Flower has no flag {word.partition('=')[0]}.")
            flags.append(word)
        elif flags and "=" not in flags[-1]:
            flags[-1] += f"={word}"
        else:  # The word is not shown, since it may be a password.
            raise OrchestratorError("A value has no flag before it. Write them as in --port 5555.")
    return flags


def _read_options(flags: Sequence[str]) -> None:
    for name, value in _DEFAULTS.items():
        setattr(options, name, value)
    try:
        command.apply_env_options()
        command.apply_options("orchestrator flower", flags)
    except (OptionError, ValueError, OSError) as error:
        raise OrchestratorError(f"Flower's options are wrong: {error}.") from None
    if not (
        options.unix_socket
        or flower_changes.is_loopback(options.address)
        or options.basic_auth
        or options.auth
    ):
        raise OrchestratorError(
            f"Flower can cancel runs and stop workers, so on {options.address or 'every address'} it needs a "
            "login. Set FLOWER_BASIC_AUTH=user:password, or use --auth."
        )
