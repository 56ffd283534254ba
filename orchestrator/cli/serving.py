"""The process of `orchestrator serve`."""

from __future__ import annotations

import gc
import resource
import socket
import warnings
from contextlib import closing, suppress
from types import FrameType

import uvicorn

from .. import Client, ClusterWarning
from ..errors import OrchestratorError, StoreUnavailable
from ..execution import tracing
from ..logs import log
from ..process.log_output import configure_logging
from ..process.monitoring import endpoints
from ..process.settings import Settings
from ..server import App, create_app
from .connecting import connect

DRAIN_SECONDS = 20
"""How long the requests that are under way get, once the server is told to stop."""


class _Server(uvicorn.Server):
    def __init__(self, app: App) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # Or a header could pass for the caller's address.
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)
        self._app = app

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this does not raise the signal again, so a clean stop exits with 0."""
        self.force_exit, self.should_exit = self.should_exit, True
        self._app.drain()


def serve(settings: Settings, host: str, port: int) -> None:
    """Raises `StoreUnavailable` if Redis cannot be reached at the start. It outlasts any later outage."""
    configure_logging(settings)
    warnings.simplefilter("ignore", ClusterWarning)  # Each waiting request would log one.
    tracing.export("server")
    _allow_many_sockets()
    with connect(settings) as client, closing(_listen(host, port)) as listener:
        app = create_app(
            client,
            cors_origins=_listed(settings.cors_origins),
            user_allow=_listed(settings.user_allow),
            max_body_bytes=settings.max_body_bytes,
            max_streams=settings.max_streams,
            max_tenant_streams=settings.max_tenant_streams,
            requests_per_minute=settings.requests_per_minute,
            heartbeat_seconds=settings.heartbeat_seconds,
            flower_url=settings.flower_url,
        )
        if not client.keys.ever_created():
            log.info("there is no key yet, so only this machine is served, as an admin")
        server = _Server(app)
        _collect_less_garbage()
        with endpoints(settings, lambda: not server.should_exit and _reaches_redis(client)):
            log.info("server ready", address=host, port=listener.getsockname()[1])
            server.run([listener])
    log.info("server stopped")


def _collect_less_garbage() -> None:
    """A collection holds up every stream. By default, the objects of waiting streams set off many."""
    gc.freeze()
    gc.set_threshold(10_000)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OrchestratorError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _allow_many_sockets() -> None:
    """Many systems start a process with room for only 1,024, and each stream has one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))


def _reaches_redis(client: Client) -> bool:
    try:
        client.keys.ever_created()
    except StoreUnavailable:
        return False
    return True


def _listed(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()
