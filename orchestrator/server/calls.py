"""What a route works with: the client, seen through one caller's rights."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response
from starlette.exceptions import HTTPException

from orchestrator import (
    AsyncClient,
    AsyncRun,
    ErrorInfo,
    InvalidId,
    OrchestratorError,
    RunSummary,
    StoreUnavailable,
    UnknownRun,
)
from orchestrator.error_text import without_passwords, without_traceback

from .access import Authenticator, Caller
from .gate import CALLER
from .problems import Refusal
from .streams import EventStream, OpenStreams

T = TypeVar("T")


@dataclass(frozen=True)
class Service:
    """What all requests to one app share."""

    client: AsyncClient
    authenticator: Authenticator
    streams: OpenStreams
    user_allow: frozenset[str]
    heartbeat_seconds: float
    flower_url: str | None
    typed_client: AsyncClient
    """Unlike `client`, it gives values as they are stored, and not as JSON data."""


class Call:
    """One request. Routes reach tenants' data only through `tenant`, `run` and `summary`."""

    def __init__(self, request: Request, tenant: str | None = None) -> None:
        self._request, self.service = request, service_of(request)
        self.client, self.streams = self.service.client, self.service.streams
        self.caller: Caller = request.scope[CALLER]
        self.tenant = self.caller.tenant
        """The caller's own tenant, or else the one that the request names."""
        self.act_for(tenant)

    def act_for(self, tenant: str | None) -> None:
        if tenant is not None and self.tenant not in (None, tenant):
            raise Refusal(403, f"This request can only be for the tenant {self.tenant!r}.")
        self.tenant = self.tenant if tenant is None else tenant

    def may(self, *any_of: str) -> bool:
        """Whether the caller is an admin, or a user to whom one of these is allowed."""
        allowed = self.caller.has("user") and not self.service.user_allow.isdisjoint(any_of)
        return allowed or self.caller.has("admin")

    def require(self, *any_of: str) -> None:
        if not self.may(*any_of):
            hint = f", or a user on a server that has --user-allow {any_of[0]:.80}" if any_of else ""
            raise Refusal(403, f"This takes an admin{hint}.")

    async def run(self, run_id: str) -> tuple[AsyncRun[Any], RunSummary]:
        """Another tenant's run gives the same answer as no run."""
        try:
            run = self.client.run(run_id, tenant=self.tenant)
            return run, await self.summary(run)
        except (UnknownRun, InvalidId):
            raise UnknownRun(
                "There is no such run. It was never submitted, was deleted, or has expired."
            ) from None

    async def summary(self, run: AsyncRun[Any]) -> RunSummary:
        return self.censored(await run.summary())

    def censored(self, holder: T) -> T:
        """A summary, an attempt or a failed item, with as much of its `error` as the caller may see."""
        given: Any = holder
        error: ErrorInfo | None = given.error
        if error is None:
            return holder
        traceback = without_passwords(error.traceback) if self.caller.has("admin") else ""
        shown: T = replace(
            given, error=replace(error, message=self.message(error.message), traceback=traceback)
        )
        return shown

    def message(self, text: str) -> str:
        """An error's text has a traceback of its own if it came out of a graph that a node called."""
        return without_passwords(text if self.caller.has("admin") else without_traceback(text))

    async def stream(self, summary: RunSummary, frames: AsyncGenerator[bytes, None], live: bool) -> Response:
        """A 204 tells a browser's `EventSource` that there is nothing more to reconnect for."""
        at_rest = not live or summary.status.finished or summary.status == "paused"
        if (first := await anext(frames, None) if at_rest else b"") is None:
            return Response(status_code=204)
        seconds = self.service.heartbeat_seconds
        return EventStream(frames, first, self.streams, self.caller.tenant, seconds, self.is_still_known)

    async def is_still_known(self) -> bool:
        seconds = self.service.heartbeat_seconds / 10
        try:
            return await self.service.authenticator.still_knows(self._request, self.caller, seconds)
        except StoreUnavailable:
            return True
        except (HTTPException, OrchestratorError):
            return False


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _call(request: Request) -> Call:
    return Call(request)


async def _tenant_call(
    request: Request,
    tenant: Annotated[
        str | None,
        Query(min_length=1, max_length=128, description="For a caller that has no tenant of its own."),
    ] = None,
) -> Call:
    return Call(request, tenant)


AnyCall = Annotated[Call, Depends(_call)]
TenantCall = Annotated[Call, Depends(_tenant_call)]
