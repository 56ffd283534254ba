"""Runs Flower on Orchestrator's Celery app. Without a login, Flower may listen on loopback only."""

from __future__ import annotations

import ipaddress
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
from ..process.broker import CeleryApp
from ..process.connect import open_store
from ..process.log_output import configure_logging
from ..process.settings import Settings


def serve(settings: Settings, flags: Sequence[str]) -> None:
    _read_options(flags)
    configure_logging(settings)
    command.extract_settings()
    command.setup_logging()
    store = open_store(settings)
    store.members()  # Fail at once on a wrong URL or password, and do not show an empty page.
    store.close()

    flower = Flower(capp=CeleryApp(settings), options=options, **web_settings)
    try:
        port = flower.start_http_server()
    except (OSError, OverflowError) as error:
        raise OrchestratorError(f"Flower cannot listen: {error}. Choose another --port=N.") from None
    scheme = "https" if options.certfile else "http"
    log.info("flower ready", address=options.unix_socket or f"{scheme}://{options.address}:{port}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()


def _read_options(flags: Sequence[str]) -> None:
    for flag in flags:
        # Flower skips a flag that it does not know, even a misspelt --basic-auth.
        if not flag.startswith("-"):
            raise OrchestratorError("Write Flower's flags with an equals sign, as in --port=5555.")
        if not command.is_flower_option(flag):
            raise OrchestratorError(f"Flower has no flag {flag.partition('=')[0]}.")
    options.address = "127.0.0.1"
    try:
        command.apply_env_options()
        command.apply_options("orchestrator flower", flags)
    except (OptionError, ValueError, OSError) as error:
        raise OrchestratorError(
            f"Flower's options are wrong: {error}. Write them as in --port=5555."
        ) from None
    if not (options.unix_socket or _is_loopback(options.address) or options.basic_auth or options.auth):
        raise OrchestratorError(
            f"Flower can cancel runs and stop workers, so on {options.address or 'every address'} it needs a "
            "login. Set FLOWER_BASIC_AUTH=user:password, or use --auth."
        )


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"
