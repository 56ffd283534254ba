"""No context variable passes from one run to another, whichever kind of code sets it."""

import asyncio
import contextvars
import decimal
import threading
from collections.abc import AsyncIterator, Iterator
from functools import partial

import pytest
from support import probe
from support.backend import SINGLE
from support.probe import PATIENCE

from orchestrator import (
    END,
    START,
    AsyncClient,
    Chain,
    Client,
    Context,
    Graph,
    Interrupted,
    NodeFailed,
    resource,
)
from orchestrator.engine import run_contexts

tenant = contextvars.ContextVar("tenant", default="nobody")
CLEAN = "nobody 28"


def swap(name):
    """Give what this code finds in its context, and leave something else there."""
    found = f"{tenant.get()} {decimal.getcontext().prec}"
    tenant.set(name)
    decimal.getcontext().prec = 3
    return found


def plain(name: str) -> str:
    return swap(name)


async def awaited(name: str) -> str:
    return swap(name)


def generator(name: str) -> Iterator[str]:
    yield swap(name)


async def async_generator(name: str) -> AsyncIterator[str]:
    yield swap(name)


async def in_executor(name: str) -> str:
    return await asyncio.get_running_loop().run_in_executor(None, swap, name)


def waiting(name: str, ctx: Context) -> str:
    return ctx.wait(awaited(name))


@resource(scope="task")
def session():
    yield swap("the resource's")


def with_resource(name: str, ctx: Context) -> str:
    return ctx.resource(session)


nodes = {
    fn.__name__: Chain(str, str).append(fn, queue=SINGLE).compile(name=f"isolation.{fn.__name__}")
    for fn in (plain, awaited, generator, async_generator, in_executor, waiting, with_resource)
}


@pytest.mark.parametrize("kind", nodes)
def test_every_attempt_starts_clean(one_slot, kind):
    assert [one_slot.invoke(nodes[kind], name) for name in ("acme", "bolt", "core")] == [CLEAN] * 3


class Meddler:
    def on_start(self, info, input):
        probe.record(info.kind, swap(input))


def choose(name: str) -> str:
    probe.record("condition", swap(name))
    return END


meddled = Graph(str, str).add_node("same", str.strip, queue=SINGLE).add_edge(START, "same")
meddled = meddled.add_branch("same", choose, [END, "same"]).compile(
    name="isolation.hooks", handlers=[Meddler()]
)


def test_conditions_and_handlers_start_clean(one_slot):
    for name in ("acme", "bolt", "core"):
        one_slot.invoke(meddled, name)
    assert [probe.values(kind) for kind in ("graph", "node", "condition")] == [[CLEAN] * 3] * 3


def as_tenant(name, call):
    def inside():
        tenant.set(name)
        decimal.setcontext(decimal.Context(prec=9))
        return call()

    return contextvars.Context().run(inside)


@pytest.mark.parametrize("callback_seconds", [None, 30])
def test_a_local_run_starts_from_its_submitters_context(callback_seconds):
    with as_tenant("opener", partial(Client.local, meddled, callback_seconds=callback_seconds)) as client:
        for name in ("acme", "bolt"):
            as_tenant(name, partial(client.submit, meddled, "x")).result(PATIENCE)
    assert [probe.values(kind) for kind in ("graph", "node", "condition")] == [["acme 9", "bolt 9"]] * 3


def test_an_async_local_run_starts_from_its_submitters_context():
    async def request(client, name):
        tenant.set(name)
        return await (await client.submit(nodes["awaited"], "x")).result(PATIENCE)

    async def main():
        async with AsyncClient.local(nodes["awaited"]) as client:
            return await asyncio.gather(request(client, "acme"), request(client, "bolt"))

    assert asyncio.run(main()) == ["acme 28", "bolt 28"]


def test_a_node_changes_neither_its_callers_decimal_context_nor_the_next_nodes():
    twice = Chain(str, str).append(plain, key="a").append(plain, key="b").compile()
    assert as_tenant("acme", lambda: (twice.invoke("x"), swap("x"))) == ("acme 9", "acme 9")


def test_a_stream_has_the_context_of_its_call_and_not_of_its_reader():
    stream = as_tenant("acme", partial(nodes["generator"].stream, "x"))
    assert as_tenant("bolt", partial(list, stream)) == ["acme 9"]


def moody(name: str, ctx: Context) -> str:
    if tenant.get() == "unlucky":
        raise ValueError
    ctx.interrupt("Go on?")
    return tenant.get()


def test_a_resumed_run_keeps_its_context_and_a_retried_run_gets_the_callers():
    graph = Chain(str, str).append(moody).compile(name="moody")
    with Client.local(graph) as client:
        run = as_tenant("unlucky", partial(client.submit, graph, "x", run_id="one"))
        with pytest.raises(NodeFailed):
            run.result(PATIENCE)
        as_tenant("acme", run.retry)
        with pytest.raises(Interrupted):
            run.result(PATIENCE)
        as_tenant("repeater", partial(client.submit, graph, "x", run_id="one"))
        as_tenant("approver", partial(run.resume, True))
        assert run.result(PATIENCE) == "acme"


def test_only_the_contexts_of_unfinished_runs_are_kept(monkeypatch):
    monkeypatch.setattr(run_contexts, "_SPARE", 2)
    go = threading.Event()
    slow = Chain(str, str).append(lambda x: go.wait(PATIENCE) and x).append(plain).compile(name="slow")
    with Client.local(slow, nodes["plain"]) as client:
        run = as_tenant("acme", partial(client.submit, slow, "x"))
        for _ in range(20):
            client.submit(nodes["plain"], "x").result(PATIENCE)
        assert len(client._session.driver.get().contexts._contexts) <= 4
        go.set()
        assert run.result(PATIENCE) == "acme 9"


def test_a_shared_resource_neither_sees_nor_changes_the_context_of_the_run_that_opens_it():
    closed = []

    @resource
    def pool():
        seen, token = tenant.get(), tenant.set("the pool's")
        yield seen
        tenant.reset(token)
        closed.append(tenant.get())

    graph = Chain(str, list).append(lambda _, ctx: [ctx.resource(pool), tenant.get()]).compile(name="pool")
    with Client.local(graph) as client:
        assert as_tenant("acme", partial(client.submit, graph, "x")).result(PATIENCE) == ["nobody", "acme"]
    assert closed == ["nobody"]
