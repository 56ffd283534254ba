"""Decorated functions, partials and callable objects work just as the bare functions do."""

from __future__ import annotations

import asyncio
import functools
import time
from contextlib import asynccontextmanager, contextmanager
from typing import Literal

import pytest

from orchestrator import Chain, Client, Context, GraphError, resource
from orchestrator.ai import Message, ToolsNode, tool
from orchestrator.ai.testing import tool_call


def decorated(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


class ClassDecorator:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


def as_object(fn):
    return type("Object", (), {"__call__": fn})()


def as_partial(fn):
    return functools.partial(fn, None)


# Each function in this file takes a first argument that the shape uses up.
SHAPES = {
    "partial": as_partial,
    "object": as_object,
    "decorated partial": lambda fn: decorated(as_partial(fn)),
    "partial of decorated": lambda fn: as_partial(decorated(decorated(fn))),
    "decorated object": lambda fn: decorated(as_object(fn)),
    "decorated __call__": lambda fn: as_object(decorated(fn)),
    "partial of object": lambda fn: functools.partial(as_object(fn)),
    "class decorator": lambda fn: as_partial(ClassDecorator(fn)),
    "decorated method": lambda fn: type("Service", (), {"method": decorated(fn)})().method,
}


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


def spell(_, text):
    yield from text


async def aspell(_, text):
    for letter in text:
        yield letter


@pytest.mark.parametrize("fn", [spell, aspell])
def test_a_generator_node_streams(shape, fn):
    graph = Chain(str, str).append(shape(fn)).compile()
    assert list(graph.stream("abc")) == ["a", "b", "c"] and graph.invoke("abc") == "abc"


def test_a_decorator_that_uses_up_its_generator_gives_its_own_result():
    @functools.wraps(spell)
    def listed(*args):
        return list(spell(*args))

    graph = Chain(str, list[str]).append(as_partial(listed)).compile()
    assert graph.invoke("ab") == ["a", "b"] and list(graph.stream("ab")) == [["a", "b"]]


Unit = Literal["c", "f"]


def test_a_nodes_annotations_and_context_are_found(shape):
    async def convert(_, unit: Unit, ctx: Context) -> str:
        return f"{unit} {ctx.attempt}"

    assert Chain(Unit, str).append(shape(convert)).compile().invoke("c") == "c 1"
    with pytest.raises(GraphError):
        Chain(int, str).append(shape(convert)).compile()


def answer(fn, middleware=(), options=None, **arguments):
    node = ToolsNode([tool(fn, name="t", **options or {})], middleware=middleware)
    graph = Chain(Message, list[Message]).append(node).compile()
    return graph.invoke(Message.assistant(tool_call("t", **arguments)))[0].text


def test_a_tool_is_described_by_its_function(shape):
    def weather(_, unit: Unit, ctx: Context):
        """Tell the weather.

        Args:
            unit: The scale.
        """

    made = tool(shape(weather), name="weather")
    assert made.description == "Tell the weather."
    assert made.parameters["properties"] == {
        "unit": {"description": "The scale.", "enum": ["c", "f"], "type": "string"}
    }


async def loop_id(_=None):
    return str(id(asyncio.get_running_loop()))


async def loop_id_in_chunks(_):
    yield await loop_id()


@pytest.mark.parametrize("fn", [loop_id, loop_id_in_chunks])
def test_an_async_tool_runs_on_the_shared_event_loop(shape, fn):
    shared = Chain(str, str).append(loop_id).compile().invoke("")
    assert answer(shape(fn)) == answer(lambda: fn(None)) == shared


def test_a_decorated_async_tool_is_cancelled_at_its_timeout():
    cancelled = []

    @decorated
    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    assert answer(slow, options={"timeout": 0.5}).startswith("Error: TimeoutError")
    deadline = time.monotonic() + 20
    while not cancelled:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_decorator_may_run_its_async_function_itself():
    async def shout(text: str) -> str:
        return text.upper()

    blocking = functools.wraps(shout)(lambda text: asyncio.run(shout(text)))
    assert answer(blocking, text="a") == Chain(str, str).append(blocking).compile().invoke("a") == "A"


def test_decorated_async_hooks_of_a_tool_are_awaited():
    class Hooks:
        @decorated
        async def before_tool(self, call, ctx):
            return None

        @decorated
        async def wrap_tool(self, call, ctx, proceed):
            return f"({(await proceed(call)).text})"

        @decorated
        async def after_tool(self, call, result, ctx):
            return f"{result.text}!"

    assert answer(lambda: "hi", [Hooks()]) == "(hi)!"


def opened_and_closed(shape, scope, is_async):
    events = []

    def opener(_):
        yield "open"
        events.append("closed")

    async def aopener(_):
        yield "open"
        events.append("closed")

    wanted = resource(shape(aopener if is_async else opener), scope=scope)

    async def use(_, ctx):
        events.append(await ctx.aresource(wanted))

    graph = Chain(str, None).append(use).compile(name="use")
    with Client.local(graph) as client:
        client.submit(graph, "").result(30)
    return events


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("scope", ["process", "task"])
def test_a_resource_opens_and_closes(shape, scope, is_async):
    assert opened_and_closed(shape, scope, is_async) == ["open", "closed"]


@pytest.mark.parametrize("manager", [contextmanager, asynccontextmanager])
def test_a_resource_may_already_be_a_context_manager(manager):
    events = opened_and_closed(lambda fn: as_partial(manager(fn)), "task", manager is asynccontextmanager)
    assert events == ["open", "closed"]


def test_a_resources_name_does_not_quote_its_arguments():
    assert repr(resource(functools.partial(spell, None, "password"))) == "<resource spell>"
