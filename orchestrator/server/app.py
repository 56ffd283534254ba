"""Puts the HTTP API together."""

import asyncio
import json
from collections.abc import Collection
from functools import cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.openapi.utils import get_openapi
from opentelemetry import trace
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator import AsyncClient, Client, GraphError, OrchestratorError, adapters
from orchestrator import limits as defaults

from . import openapi, problems
from .access import Auth, Authenticator, checked_allowances, checked_link, checked_origins
from .calls import Service, service_of
from .gate import Gate, deadline
from .pages import ConsolePages
from .routes import data, fleet, following, runs, schedules, steering, threads
from .streams import OpenStreams

_SUBJECTS = steering, following, runs, threads, schedules, data, fleet
_ROUTES = [route for subject in _SUBJECTS for route in subject.route.router.routes]


class App(FastAPI):
    """The HTTP API as an ASGI app, which `create_app` makes."""

    def drain(self) -> None:
        """End the open streams, and refuse new ones. Call it as the server begins to stop, from any thread.

        Their readers go on from their last event, on any other server.
        """
        self.state.service.streams.drain()


def create_app(
    client: Client | AsyncClient,
    auth: Auth | None = None,
    *,
    cors_origins: Collection[str] = (),
    user_allow: Collection[str] = (),
    max_body_bytes: int = defaults.HTTP_BODY_BYTES,
    max_streams: int = defaults.HTTP_STREAMS,
    max_tenant_streams: int = defaults.HTTP_TENANT_STREAMS,
    requests_per_minute: int = defaults.HTTP_REQUESTS_PER_MINUTE,
    heartbeat_seconds: float = 15,
    flower_url: str | None = None,
) -> App:
    """Make the HTTP API and the console of a cluster, to serve or to mount. The client stays yours to close.

    `auth` takes the place of API keys. It is a sync or async function that gets the request, without its
    body, and returns a `Caller`, or None to refuse. It is called again at each heartbeat of a stream.

    The other arguments are the settings of `orchestrator serve` that have the same names.
    """
    origins = checked_origins([cors_origins] if isinstance(cors_origins, str) else cors_origins)
    allowed = checked_allowances([user_allow] if isinstance(user_allow, str) else user_allow)
    authenticator = Authenticator(client.as_async(), auth, origins)
    app = App(
        openapi_url=None,
        redirect_slashes=False,
        routes=list(_ROUTES),
        # FastAPI's log records would quote users' values.
        telemetry={"logs": False, "operation_spans": False},
    )
    streams = OpenStreams(max_streams, max_tenant_streams)
    app.state.service = Service(
        client.as_async().as_json(),
        authenticator,
        streams,
        allowed,
        heartbeat_seconds,
        checked_link(flower_url),
        client.as_async(),
    )
    app.add_route("/openapi.json", _describe, include_in_schema=False)
    for path, adapter in adapters.ROUTES.items():
        app.mount(path, _integration(path, adapter))
    for kind in (HTTPException, RequestValidationError, OrchestratorError, Exception):
        app.add_exception_handler(kind, problems.respond)
    app.add_middleware(Gate, authenticator, requests_per_minute, max_body_bytes)
    app.add_middleware(ConsolePages, authenticator)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "Location", "Content-Location", "X-Pagination-Next"],
            allow_credentials=auth is not None,
        )
    app.add_middleware(_without_traced_query)
    return app


def _integration(path: str, adapter: adapters.Adapter) -> ASGIApp:
    router: ASGIApp | None = None

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal router
        try:
            router = router or (await asyncio.to_thread(adapter.load)).router
        except GraphError as error:
            raise problems.Refusal(501, f"This server cannot serve {path}: {error}") from None
        await router(scope, receive, send)

    return serve


def _without_traced_query(app: ASGIApp) -> ASGIApp:
    """FastAPI puts a request's query in its span, and a query may hold a label's value or even a key."""

    async def redacting(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("query_string"):
            trace.get_current_span().set_attribute("url.query", "REDACTED")
        await app(scope, receive, send)

    return redacting


@cache
def _general_document() -> dict[str, Any]:
    return openapi.completed(
        get_openapi(title="Orchestrator", version="1", routes=_ROUTES, separate_input_output_schemas=False)
    )


async def _describe(request: Request) -> Response:
    async with deadline():
        graphs = await service_of(request).client.graphs()
    document = await asyncio.to_thread(lambda: openapi.with_graphs(_general_document(), graphs))
    if mounted_at := request.scope.get("root_path"):
        document["servers"] = [{"url": mounted_at}]
    return Response(json.dumps(document), media_type="application/json")
