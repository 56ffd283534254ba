"""What a node gets from `ctx`: options and resources, in a run and in a unit test."""

import asyncio
import os
import threading
from datetime import date

import pytest
from pydantic import BaseModel
from support import probe
from support.sketch import sketch

from orchestrator import Chain, Context, Each, InvalidInput, NodeFailed, resource, testing


def reads(_, ctx: Context):
    return dict(ctx.options)


inner = sketch("S>a*>E S>b*>E", a=reads, b=reads)
listed = Chain(str, list).append(list).append(Each({"x": reads, "y": reads}, route=str), key="each")
tuned = sketch("S>a*>E S>sub*>E S>all*>E", a=reads, sub=inner, all=listed).compile("context.tuned")


def test_a_node_has_no_options_unless_the_run_does(backend):
    assert backend.invoke(tuned) == {"a": {}, "sub": {"a": {}, "b": {}}, "all": [{}]}


@pytest.mark.parametrize("prompt", ["Short", "Long " * 1000], ids=["small", "large"])
def test_the_nearest_options_win(backend, prompt):
    run = {"tone": "dry", "since": date(2020, 1, 2), "prompt": prompt}
    by_node = {
        "sub/b": {"tone": "warm"},
        "sub": {"tone": "brief", "top": 3},
        "all/each": {"top": 1},
        "all/each/y": {"top": 2},
    }
    assert backend.invoke(tuned, "xy", options=run, node_options=by_node) == {
        "a": run,
        "sub": {"a": run | {"tone": "brief", "top": 3}, "b": run | {"tone": "warm", "top": 3}},
        "all": [run | {"top": 1}, run | {"top": 2}],
    }


def test_a_fork_has_its_own_copy_of_large_options(backend):
    run = backend.submit(tuned, "x", options=(options := {"prompt": "Long " * 1000}))
    assert run.result()["a"] == options
    fork = run.fork(0)
    run.delete()
    assert fork.result()["a"] == options


@pytest.mark.parametrize("top", [1, "Long " * 1000], ids=["small", "large"])
@pytest.mark.parametrize("path", ["b", "", "a/b", "sub/c", "sub/"])
def test_options_for_an_unknown_path_are_refused(backend, path, top):
    with pytest.raises(InvalidInput, match=f"node_options names '{path}'"):
        backend.invoke(tuned, node_options={path: {"top": top}})


@pytest.mark.parametrize(
    "options",
    [{"options": ["top"]}, {"node_options": {"a": 1}}, {"max_steps": 0}, {"max_steps": "3"}],
    ids=str,
)
def test_malformed_call_options_are_refused(backend, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        backend.invoke(tuned, **options)


def spoils(text: str, ctx: Context) -> str:
    ctx.options["tags"].append("spoilt")
    return text


spoiling = sketch("S>a>b>E", a=spoils, b=reads).compile("context.spoiling")


def test_a_node_cannot_change_another_s_options(backend):
    assert backend.invoke(spoiling, options={"tags": []}) == {"tags": []}


@resource
def pool():
    yield [os.getpid(), os.urandom(8).hex()]


@resource
async def session():
    yield id(asyncio.get_running_loop())


@resource(scope="task")
def connection():
    probe.record("open", threading.get_ident())
    try:
        yield "connection"
    finally:
        probe.record("close", threading.get_ident())


async def calls_out(text: str, ctx: Context) -> bool:
    return await ctx.aresource(session) == id(asyncio.get_running_loop())


def queries(text: str, ctx: Context) -> str:
    assert ctx.resource(connection) is ctx.resource(connection)
    probe.record("query", threading.get_ident())
    return {"x": ctx.resource(connection)}[text]


pooled = sketch("S>a>E", list, a=Each(lambda _, ctx: ctx.resource(pool))).compile("context.pooled")
calling = sketch("S>a>E", a=calls_out).compile("context.calling")
querying = sketch("S>a>E", a=queries).compile("context.querying")


def test_a_resource_is_opened_once_in_each_process(backend):
    pools = {tuple(each) for _ in range(2) for each in backend.invoke(pooled, [0] * 6)}
    assert len(pools) == len({pid for pid, _ in pools})


def test_an_async_resource_lives_on_the_loop_of_async_nodes(backend):
    assert backend.invoke(calling) is True


def test_a_task_s_resource_opens_and_closes_on_its_thread_even_if_it_fails(backend):
    assert backend.invoke(querying) == "connection"
    with pytest.raises(NodeFailed, match="KeyError"):
        backend.invoke(querying, "y")
    assert probe.calls() == ["open", "query", "close"] * 2
    assert probe.values("open") == probe.values("query") == probe.values("close")


def test_a_call_in_this_process_can_replace_a_resource():
    assert querying.invoke("x", resources={connection: "fake"}) == "fake"
    assert probe.calls() == ["query"]


class Visits(BaseModel):
    count: int = 0


def greets(name: str, ctx: Context) -> str:
    ctx.state.count += 1
    ctx.emit({"greeting": name})
    ctx.log.debug("greeting")
    title = ctx.interrupt("Which title?")
    numbers = [ctx.once("number", lambda: probe.record("drawn")) for _ in range(2)]
    return f"{ctx.options['word']} {title} {name} {numbers} by {ctx.resource(connection)}"


def test_a_unit_test_calls_a_node_with_a_made_up_context():
    ctx = testing.context(
        state=Visits(), options={"word": "Hi"}, answers=["Dr"], resources={connection: "post"}
    )
    assert greets("Ana", ctx) == "Hi Dr Ana [1, 1] by post"
    assert (ctx.state.count, ctx.emitted, ctx.cancelled, ctx.attempt) == (1, [{"greeting": "Ana"}], False, 1)
    assert isinstance(ctx, Context)


def test_a_made_up_context_serves_async_nodes():
    async def main():
        return await calls_out("x", testing.context(resources={session: id(asyncio.get_running_loop())}))

    assert asyncio.run(main()) is True
