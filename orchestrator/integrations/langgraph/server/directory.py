"""Finds LangGraph's threads, which exist before their first run and have metadata. Ours do neither.

| Key in the tenant's memory | Value |
|---|---|
| `langgraph/threads/ID` | A `Listing` |
| `langgraph/thread-index/TERM/AGE` | The thread's id. TERM is `all`, or stands for a text in its metadata. |

Once a thread has a graph, our thread of that graph owns these keys, so any way of deleting it removes them.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256

from orchestrator import AsyncThread, LimitExceeded
from orchestrator.server.calls import Call
from orchestrator.server.problems import Refusal

from ..reading import ThreadReader
from ..store import key_part
from .assistants import all_assistants, assistant_id
from .common import Json

MOST_METADATA_KEYS = 100

_INDEX = "langgraph/thread-index/"
_COMMON = ("graph_id", "assistant_id")
"""The keys of metadata that narrow a search least."""


@dataclass(frozen=True)
class Listing:
    id: str
    created: float
    updated: float
    metadata: Json = field(default_factory=dict)
    graph: str | None = None
    """That of its first run."""

    def of_graph(self, graph: str) -> "Listing":
        named = {"graph_id": graph, "assistant_id": assistant_id(graph)}
        return replace(self, graph=graph, metadata=self.metadata | named)

    def index_keys(self) -> set[str]:
        age = f"{10**17 - int(self.created * 1e6):017}-{key_part(self.id)}"
        return {f"{_INDEX}{term}/{age}" for term in ("all", *_terms(self.metadata))}


class Directory:
    """The threads of one caller's tenant."""

    def __init__(self, call: Call) -> None:
        self._call, self._memory = call, call.client.memory(call.tenant)

    def handle(self, graph: str, thread_id: str) -> AsyncThread:
        return self._call.service.typed_client.thread(graph, thread_id, tenant=self._call.tenant)

    def reader(self, graph: str, thread_id: str) -> ThreadReader:
        return ThreadReader(self.handle(graph, thread_id).records, thread_id)

    async def get(self, thread_id: str) -> Listing:
        if (found := await self.find(thread_id)) is None:
            raise Refusal(404, f"There is no thread {thread_id!r:.200}.")
        return found

    async def find(self, thread_id: str) -> Listing | None:
        """A thread that was begun through our own API is found too."""
        listing = await self._stored(thread_id)
        for graph, _ in await all_assistants(self._call) if not (listing and listing.graph) else ():
            turns = await self.handle(graph, thread_id).runs(1)
            latest = await asyncio.to_thread(self.reader(graph, thread_id).checkpoint_id, "", None)
            if turns or latest:
                began = turns[0].created if turns else time.time()
                return (listing or Listing(thread_id, began, began)).of_graph(graph)
        return listing

    async def change(
        self, first: Listing, change: Callable[[Listing], Listing], reindex: bool = True
    ) -> Listing:
        """Store `change` of the thread's listing, or of `first` if it has none.

        Without `reindex`, the index is written only if the thread is new, or has just got its graph.
        """
        before: Listing | None = None

        def changed(stored: Json | None) -> Json:
            nonlocal before
            before = Listing(**stored) if stored else None
            old = before or first
            new = change(old.of_graph(first.graph) if first.graph and not old.graph else old)
            if len(new.metadata.keys() - _COMMON) > MOST_METADATA_KEYS:
                raise LimitExceeded(f"A thread's metadata may have {MOST_METADATA_KEYS} keys.")
            return asdict(new)

        listing = Listing(**await self._memory.update(_key(first.id), changed))
        if reindex or before is None or before.graph != listing.graph:
            await self._index(listing, before.index_keys() if before else set())
        return listing

    async def bind(self, listing: Listing, graph: str) -> Listing:
        """Note that a run of `graph` is about to join the thread."""

        def bound(old: Listing) -> Listing:
            if old.graph not in (None, graph):
                raise Refusal(
                    409, f"The thread belongs to the graph {old.graph!r}, and cannot run {graph!r}."
                )
            return replace(old if old.graph else old.of_graph(graph), updated=time.time())

        return await self.change(listing, bound, reindex=False)

    async def forget(self, listing: Listing) -> None:
        await asyncio.gather(*map(self._memory.delete, listing.index_keys()))
        await self._memory.delete(_key(listing.id))

    async def newest_first(self, metadata: Json, size: int) -> AsyncIterator[list[Listing]]:
        """Pages that hold all threads with this metadata, and others unless it is one text."""
        narrow = {key: value for key, value in metadata.items() if key not in _COMMON}
        prefix, after = f"{_INDEX}{[*_terms(narrow), *_terms(metadata), 'all'][0]}/", None
        while page := await self._memory.list(prefix, after=after, limit=size):
            found = await asyncio.gather(*map(self._stored, page.values()))
            yield [each for key, each in zip(page, found, strict=True) if each and key in each.index_keys()]
            if len(page) < size:
                return
            after, size = next(reversed(page)), 100

    async def _stored(self, thread_id: str) -> Listing | None:
        stored = await self._memory.get(_key(thread_id))
        return Listing(**stored) if stored else None

    async def _index(self, listing: Listing, had: set[str]) -> None:
        """Another request may change or delete the thread meanwhile, so it goes on until nothing has."""
        latest: Listing | None = listing
        while True:
            wanted = latest.index_keys() if latest else set()
            writes = [self._memory.put(key, listing.id) for key in wanted]
            await asyncio.gather(*writes, *map(self._memory.delete, had - wanted))
            if graph := latest.graph if latest else listing.graph:
                await self.handle(graph, listing.id).own([*wanted, _key(listing.id)] if latest else [])
            had, latest = wanted, await self._stored(listing.id)
            if (latest.index_keys() if latest else set()) == had:
                return


def _key(thread_id: str) -> str:
    return f"langgraph/threads/{key_part(thread_id)}"


def _terms(metadata: Json) -> list[str]:
    texts = [json.dumps([key, value]) for key, value in metadata.items() if isinstance(value, str)]
    return [sha256(text.encode()).hexdigest()[:24] for text in texts]
