"""Serves the web console's files. They hold no data, so they take no key."""

from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator import OrchestratorError

from . import problems
from .access import Authenticator
from .gate import KEY_SECONDS, deadline

_PREFIX = "/console/"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",  # A browser asks each time, so that it never mixes two releases' modules.
}


class ConsolePages:
    """Answers requests for `/` and `/console/...`, and passes all others on to the gate."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator) -> None:
        self._app, self._authenticator = app, authenticator
        self._files = StaticFiles(directory=Path(__file__).with_name("console"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope.get("method") not in ("GET", "HEAD") or not (path == "/" or path.startswith(_PREFIX)):
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            async with deadline(KEY_SECONDS):
                await self._authenticator.check_reach(request)
            response = await self._file("index.html" if path == "/" else path.removeprefix(_PREFIX), scope)
        except (HTTPException, OrchestratorError) as error:
            response = await problems.respond(request, error)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _file(self, name: str, scope: Scope) -> Response:
        if name == "sign-in.json":
            return JSONResponse({"keys": self._authenticator.uses_keys})
        return await self._files.get_response(name, scope)
