"""`client.usage`."""

import asyncio
import uuid

import pytest
from support.probe import PATIENCE

from orchestrator import AsyncClient, Chain, InvalidInput, MemoryStore, Usage
from orchestrator.ai import Message, register_price
from orchestrator.ai.testing import ScriptedModel

register_price("totals-priced", input=1e6, output=0)


def ask(model: str) -> str:
    reply = Message(role="assistant", usage=Usage(input_tokens=2, total_tokens=2), extra={"model": model})
    return ScriptedModel([reply]).invoke("Well?").text


asking = Chain(str, str).append(ask).compile(name="totals.asking")


def test_usage_is_totalled_by_tenant_graph_or_label_and_an_unknown_cost_stays_unknown(backend):
    batch = {"batch": uuid.uuid4().hex}
    for model, tenant, labels in [
        ("totals-priced", "a", {"plan": "pro"}),
        ("totals-priced", "a", {}),
        ("totals-unpriced", None, {"plan": "pro"}),
    ]:
        backend.invoke(asking, model, tenant=tenant, labels=batch | labels)

    def totals(**arguments):
        found = backend.client.usage(labels=batch, **arguments)
        return [(key, used.calls, used.total_tokens, used.cost) for key, used in found.items()]

    assert totals() == [("a", 2, 4, 4), (None, 1, 2, None)]
    assert totals(by="graph") == [("totals.asking", 3, 6, None)]
    assert totals(by="label:plan") == [("pro", 2, 4, None), (None, 1, 2, 2)]
    assert totals(by="label:plan", tenant="a") == [("pro", 1, 2, 2), (None, 1, 2, 2)]
    assert totals(status="failed") == []
    for by in ("colour", "label:", None):
        with pytest.raises(InvalidInput, match="label:KEY"):
            totals(by=by)


def test_the_async_client_reads_counters_a_page_at_a_time(monkeypatch):
    store, pages = MemoryStore(), []
    read = store.counters_of
    monkeypatch.setattr("orchestrator.client.usage.PAGE", 2)
    monkeypatch.setattr(store, "counters_of", lambda ids: pages.append(len(ids)) or read(ids))

    async def main():
        async with AsyncClient.local(asking, store=store) as client:
            for _ in range(3):
                await (await client.submit(asking, "totals-priced")).result(PATIENCE)
            return await client.usage(by="graph")

    assert (asyncio.run(main())["totals.asking"].cost, pages) == (6, [2, 1])
