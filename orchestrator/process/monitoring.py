"""The HTTP endpoints of a coordinator or a worker: /metrics, /healthz and /readyz."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app, start_http_server

from ..errors import OrchestratorError
from ..logs import log
from .settings import Settings

BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
"""Seconds, from a step that does nothing to a long call of a model."""


@contextmanager
def endpoints(settings: Settings, ready: Callable[[], bool]) -> Iterator[None]:
    """Serve the process's metrics, the user's own included, if the settings give a port."""
    if settings.metrics_port is None:
        yield
        return
    metrics = make_wsgi_app()

    def route(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return list(metrics(request, respond))
        if path not in ("/healthz", "/readyz"):
            status = "404 Not Found"
        else:
            status = "200 OK" if path == "/healthz" or ready() else "503 Service Unavailable"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    try:
        server, _ = start_http_server(settings.metrics_port, settings.metrics_address)
    except OSError as error:
        raise OrchestratorError(
            f"Cannot serve metrics on {settings.metrics_address}, port {settings.metrics_port}: "
            f"{error.strerror}. Give each process its own --metrics-port."
        ) from None
    server.set_app(route)
    log.info("serving metrics", address=settings.metrics_address, port=server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
