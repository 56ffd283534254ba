"""Declares routes. None can be declared without the role that it takes."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel

from orchestrator import to_jsonable

from .access import Role
from .calls import Call, service_of
from .gate import DEADLINE_SECONDS, deadline
from .problems import Refusal

T = TypeVar("T")
Handler = Callable[..., Awaitable[Any]]

MAX_PAGE = 1000

RunId = Annotated[
    str, Path(description="The run's `id`. Within a tenant, also the `run_id` that it was given.")
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items in the page.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
AfterNumber = Annotated[int | None, Query(ge=0, lt=2**53, description="The `next` of the page before.")]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None
    """Pass it as `after` for the next page. It is null on the last."""


def page(found: Sequence[T], limit: int, cursor: Callable[[T], object]) -> dict[str, Any]:
    """`found` has one item more than `limit` if there is another page."""
    return {"items": found[:limit], "next": str(cursor(found[limit - 1])) if len(found) > limit else None}


class Reply(NamedTuple):
    """What a handler returns to give its data another status than its route's."""

    status: int
    data: Any


class Routes:
    def __init__(self, tag: str, id_prefix: str = "") -> None:
        self.router, self._id_prefix = APIRouter(tags=[tag]), id_prefix

    def __call__(
        self,
        line: str,
        role: Role,
        model: Any = None,
        *,
        allow: str | None = None,
        status: int = 200,
        **more: Any,
    ) -> Callable[[Handler], Handler]:
        """`line` is the method and the path, and `model` the type of the reply.

        `allow` is the name by which the operator can open an admin's route to users.
        """
        method, path = line.split()

        async def check(request: Request) -> None:
            call = Call(request)
            if allow:
                call.require(allow)
            elif not call.caller.has(role):
                raise Refusal(403, f"This takes the role {role}, and the caller is a {call.caller.role}.")
            if service_of(
                request
            ).authenticator.uses_keys:  # An `auth` function may have parameters of its own.
                _refuse_unknown_parameters(request)

        def add(handler: Handler) -> Handler:
            @wraps(handler)
            async def endpoint(**arguments: Any) -> Response:
                async with deadline(DEADLINE_SECONDS + arguments.get("wait", 0)):
                    result = await handler(**arguments)
                if isinstance(result, Response):
                    return result
                code, data = result if isinstance(result, Reply) else (status, result)
                if code == 204:
                    return Response(status_code=204)
                text = await asyncio.to_thread(lambda: json.dumps(to_jsonable(data)))  # It may be large.
                return Response(text, code, media_type="application/json")

            self.router.add_api_route(
                path,
                endpoint,
                methods=[method],
                response_model=model,
                status_code=status,
                operation_id=self._id_prefix + handler.__name__,
                dependencies=[Depends(check)],
                openapi_extra={"x-role": role},
                **more,
            )
            return handler

        return add


def _refuse_unknown_parameters(request: Request) -> None:
    """Or a misspelt filter would pass everything, and a misspelt tenant would name other data."""
    parts = [request.scope["route"].dependant]
    for part in parts:
        parts += part.dependencies
    known = [parameter.alias for part in parts for parameter in part.query_params]
    if unknown := [name for name in request.query_params if name not in known]:
        raise Refusal(
            422, f"There is no parameter {unknown[0]!r:.80}. This route has: {', '.join(known) or 'none'}."
        )
