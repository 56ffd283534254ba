"""Errors, as the problem documents of RFC 9457."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

import orchestrator as o
from orchestrator.error_text import without_passwords, without_traceback
from orchestrator.logs import log

MEDIA_TYPE = "application/problem+json"

_STATUSES: Mapping[type, int] = {
    **dict.fromkeys([o.UnknownGraph, o.UnknownRun, o.UnknownSchedule], 404),
    **dict.fromkeys([o.GraphError, o.InvalidId, o.InvalidInput, o.LimitExceeded, o.UnencodableValue], 422),
    o.ThreadPruned: 410,
    o.UnreadableRecord: 500,
    o.OrchestratorError: 409,
}
_MAX_MISTAKES = 20


class Mistake(BaseModel):
    field: str
    """Such as `input.lines.2.price`, or the name of a parameter."""
    message: str


class Problem(BaseModel):
    """An error, as RFC 9457 describes one."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    error: str | None = None
    """The name of the Python client's exception, such as `ThreadBusy`."""
    errors: list[Mistake] = []


class Refusal(HTTPException):
    def __init__(self, status: int, detail: str, retry_after: int | None = None) -> None:
        super().__init__(status, detail, None if retry_after is None else {"Retry-After": str(retry_after)})


def problem_of(error: Exception) -> Problem:
    name, mistakes = type(error).__name__ if isinstance(error, o.OrchestratorError) else None, []
    if isinstance(error, HTTPException):
        status, detail = error.status_code, str(error.detail)
    elif isinstance(error, RequestValidationError):
        mistakes = [_mistake(each) for each in error.errors()[:_MAX_MISTAKES]]
        status, detail = 422, " ".join(f"{each.field}: {each.message}." for each in mistakes)
    elif isinstance(error, o.StoreUnavailable):  # Its text names the operator's hosts.
        log.warning("request failed, because the store is unavailable", error=str(error))
        status = 503
        detail = f"The store is {'full' if isinstance(error, o.StoreFull) else 'unavailable'}. Try again."
    elif isinstance(error, o.OrchestratorError):
        status = next(_STATUSES[cls] for cls in type(error).__mro__ if cls in _STATUSES)
        status = 503 if getattr(error, "newer", False) else status
        detail = without_passwords(without_traceback(str(error)))
        if (path := getattr(error, "path", None)) is not None:
            mistakes = [Mistake.model_construct(field=_dotted(["input", *path]), message=detail)]
    else:
        status, detail = 500, "The server failed. Its log has the cause."
    title = HTTPStatus(status).phrase
    return Problem.model_construct(title=title, status=status, detail=detail, error=name, errors=mistakes)


def text_of(problem: Problem) -> str:
    return json.dumps(problem.model_dump())


async def respond(_request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(problem.status, {})
    headers |= (error.headers or {}) if isinstance(error, HTTPException) else {}
    return Response(text_of(problem), problem.status, headers, MEDIA_TYPE)


def _mistake(error: Mapping[str, Any]) -> Mistake:
    if error["type"] == "json_invalid":
        return Mistake(field="body", message=f"It is not JSON, from character {error['loc'][-1]} on")
    if isinstance(error.get("input"), bytes):
        return Mistake(field="body", message="It needs the header `Content-Type: application/json`")
    place = error["loc"][1:]
    if place[:1] == ("delay",):  # The only union. After it comes pydantic's name for one of its types.
        place = place[:1]
    return Mistake.model_construct(field=_dotted(place) or "body", message=error["msg"])


def _dotted(path: Sequence[object]) -> str:
    return ".".join(f"{part!s:.80}" for part in path)
