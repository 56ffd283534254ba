"""The routes of LangGraph's store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from langgraph.store.base import NOT_PROVIDED
from pydantic import Field

from orchestrator.server.calls import AnyCall, Call
from orchestrator.server.problems import Refusal
from orchestrator.server.routing import MAX_PAGE

from ..store import MemoryBackedStore
from .assistants import all_assistants
from .common import Body, Json, routes

route = routes()

Size = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Count = Annotated[int, Field(ge=0)]


class Address(Body):
    namespace: tuple[str, ...]
    key: str


class NewItem(Address):
    value: Json
    index: Literal[False] | list[str] | None = None
    ttl: Annotated[float, Field(gt=0, le=1e7)] | None = None
    """Minutes."""


class Search(Body):
    namespace_prefix: tuple[str, ...] = ()
    filter: Json | None = None
    limit: Size = 10
    offset: Count = 0
    query: str = ""
    refresh_ttl: bool | None = None


class NamespaceSearch(Body):
    prefix: tuple[str, ...] | None = None
    suffix: tuple[str, ...] | None = None
    max_depth: Count | None = None
    limit: Size = 100
    offset: Count = 0


@route("PUT /store/items", "admin", status=204)
async def put_item(call: AnyCall, body: NewItem) -> None:
    with _refusing():
        store = await _store(call)
        await store.aput(body.namespace, body.key, body.value, body.index, ttl=body.ttl or NOT_PROVIDED)


@route("GET /store/items", "viewer")
async def get_item(call: AnyCall, key: str, namespace: str = "", refresh_ttl: bool | None = None) -> Any:
    with _refusing():
        labels = tuple(namespace.split(".")) if namespace else ()
        item = await (await _store(call)).aget(labels, key, refresh_ttl=refresh_ttl)
    return item and item.dict()


@route("DELETE /store/items", "admin", status=204)
async def delete_item(call: AnyCall, body: Address) -> None:
    with _refusing():
        await (await _store(call)).adelete(body.namespace, body.key)


@route("POST /store/items/search", "viewer")
async def search_items(call: AnyCall, body: Search) -> Any:
    if body.query:
        raise Refusal(422, "query: Only a node can search by meaning, as a server has no embedding model.")
    with _refusing():
        options = body.model_dump(exclude={"namespace_prefix", "query"})
        items = await (await _store(call)).asearch(body.namespace_prefix, **options)
    return {"items": [item.dict() for item in items]}


@route("POST /store/namespaces", "viewer")
async def list_namespaces(call: AnyCall, body: NamespaceSearch) -> Any:
    with _refusing():
        return {"namespaces": await (await _store(call)).alist_namespaces(**body.model_dump())}


async def _store(call: Call) -> MemoryBackedStore:
    """It has the settings for expiry that the graphs have from their `langgraph.json`."""
    settings = (each.details.get("store_ttl") for each in await all_assistants(call))
    return MemoryBackedStore(
        call.service.typed_client.as_sync().memory(call.tenant), next(filter(None, settings), None)
    )


@contextmanager
def _refusing() -> Iterator[None]:
    """A store raises `ValueError` for a wrong namespace or filter."""
    try:
        yield
    except ValueError as error:
        raise Refusal(422, f"{error!s:.500}") from None
