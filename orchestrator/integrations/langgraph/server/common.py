"""What the routes share."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from orchestrator.server.calls import Call
from orchestrator.server.routing import MAX_PAGE, Routes

Json = dict[str, Any]

MOST_EXAMINED = 5000
"""How many threads, runs or crons one request may pass over."""


class Body(BaseModel):
    """A field that is not built is refused by its name. The SDKs send null for one that was left out."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return (
            {key: given[key] for key in given if given[key] is not None} if isinstance(given, dict) else given
        )


class Paging(Body):
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 10
    offset: Annotated[int, Field(ge=0, le=MOST_EXAMINED - MAX_PAGE)] = 0
    sort_order: Literal["asc", "desc"] = "desc"

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


def routes() -> Routes:
    return Routes("langgraph", id_prefix="langgraph_")


def logged_mode(mode: str) -> Any:
    """A worker logs tokens once, and the server makes both modes for messages of them."""
    return "messages-tuple" if mode == "messages" else mode


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def selected(shown: Json, fields: Collection[str] | None) -> Json:
    return {name: shown[name] for name in fields} if fields else shown


def contains(value: Any, part: Any) -> bool:
    """How a search matches metadata and values: they have at least the keys and items of its filter."""
    if isinstance(part, Mapping):
        return isinstance(value, Mapping) and all(
            key in value and contains(value[key], part[key]) for key in part
        )
    if isinstance(part, list):
        return isinstance(value, list) and all(any(contains(has, item) for has in value) for item in part)
    return bool(value == part)


def censored(call: Call, shown: Any) -> Any:
    """A state, a task or a stream part about one, with as much of its errors as the caller may see."""
    if isinstance(shown, list):
        return [censored(call, each) for each in shown]
    if not isinstance(shown, dict):
        return shown
    inner = {key: censored(call, shown[key]) for key in ("payload", "tasks", "state") if key in shown}
    return shown | inner | {key: _cleaned(call, shown[key]) for key in ("error",) if key in shown}


def _cleaned(call: Call, error: Any) -> Any:
    if isinstance(error, dict):
        return {key: _cleaned(call, part) for key, part in error.items()}
    return call.message(error) if isinstance(error, str) else error
