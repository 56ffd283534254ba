"""The routes for assistants. Each served LangGraph graph is one, and there are no others."""

import json
from importlib.metadata import version
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid5

from fastapi import Response
from pydantic import Field

from orchestrator import UnknownGraph
from orchestrator.server.calls import AnyCall, Call
from orchestrator.server.problems import Refusal

from ..reading import assistant_details
from .common import Body, Json, Paging, contains, moment, routes, selected

route = routes()

_IDS = UUID("8d0f6c3e-5b1a-4f0e-9c57-2e7b4a61d9c4")
_SCHEMAS = ("input_schema", "output_schema", "state_schema", "context_schema")

Shown = Literal[
    "assistant_id", "graph_id", "name", "description", "config", "context", "created_at", "updated_at",
    "metadata", "version",
]  # fmt: skip


class Assistant(NamedTuple):
    graph: str
    details: Json


class Filter(Body):
    graph_id: str | None = None
    name: str = ""
    metadata: Json = Field(default_factory=dict)


class Search(Filter, Paging):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    select: list[Shown] | None = None


def assistant_id(graph: str) -> str:
    """The same on every server and in every deployment."""
    return str(uuid5(_IDS, graph))


async def all_assistants(call: Call) -> list[Assistant]:
    described = [(graph.name, assistant_details(graph)) for graph in await call.client.graphs()]
    return [Assistant(name, details) for name, details in described if details]


async def find_assistant(call: Call, name: str) -> Assistant:
    """`name` is a graph's name, or its assistant's id."""
    try:
        if details := assistant_details(await call.client.graph(name)):
            return Assistant(name, details)
    except UnknownGraph:
        pass
    known = await all_assistants(call)
    if found := next((each for each in known if assistant_id(each.graph) == name), None):
        return found
    names = ", ".join(repr(each.graph) for each in known[:30]) or "none"
    raise Refusal(404, f"There is no assistant {name!r:.200}. The LangGraph graphs that are served: {names}.")


@route("GET /ok", "viewer")
async def ok() -> Any:
    return {"ok": True}


@route("GET /info", "viewer")
async def info() -> Any:
    return {"langgraph_py_version": version("langgraph"), "flags": {"crons": True}}


@route("POST /assistants/search", "viewer")
async def search_assistants(call: AnyCall, body: Search) -> Any:
    found = await _matching(call, body)
    found.sort(key=lambda each: each[body.sort_by], reverse=body.sort_order == "desc")
    more = {"X-Pagination-Next": str(body.page.stop)} if len(found) > body.page.stop else {}
    text = json.dumps([selected(each, body.select) for each in found[body.page]])
    return Response(text, headers=more, media_type="application/json")


@route("POST /assistants/count", "viewer")
async def count_assistants(call: AnyCall, body: Filter) -> Any:
    return len(await _matching(call, body))


@route("GET /assistants/{assistant}", "viewer")
async def get_assistant(call: AnyCall, assistant: str) -> Any:
    return _shown((await find_assistant(call, assistant)).graph)


@route("GET /assistants/{assistant}/graph", "viewer")
async def get_drawing(call: AnyCall, assistant: str, xray: Literal["false", "true", "0"] = "false") -> Any:
    found = await find_assistant(call, assistant)
    if (drawing := found.details["xray" if xray == "true" else "graph"]) is None:
        raise Refusal(409, f"The graph {found.graph!r} could not be drawn outside a run.")
    return drawing


@route("GET /assistants/{assistant}/schemas", "viewer")
async def get_schemas(call: AnyCall, assistant: str) -> Any:
    found = await find_assistant(call, assistant)
    schemas = {name: found.details["schemas"].get(name) for name in _SCHEMAS}
    return {"graph_id": found.graph, **schemas, "config_schema": schemas["context_schema"]}


async def _matching(call: Call, wanted: Filter) -> list[Json]:
    return [
        shown
        for shown in (_shown(each.graph) for each in await all_assistants(call))
        if wanted.graph_id in (None, shown["graph_id"])
        and wanted.name.lower() in shown["name"].lower()
        and contains(shown["metadata"], wanted.metadata)
    ]


def _shown(graph: str) -> Json:
    return {
        "assistant_id": assistant_id(graph),
        "graph_id": graph,
        "name": graph,
        "description": None,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": moment(0),
        "updated_at": moment(0),
    }
