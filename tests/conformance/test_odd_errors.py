"""Any exception is reported once, however its class misbehaves and however large it is."""

import asyncio
import logging
import sys
from dataclasses import dataclass

import pytest
from support import probe

from orchestrator import END, START, Chain, Context, Each, Graph, InvalidInput, NodeFailed, resource
from orchestrator.ai import Message, ToolError, ToolsNode
from orchestrator.ai.testing import tool_call


class Numeric(Exception):
    def __str__(self):
        return 402


class Exiting(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class Proxy(Exception):
    """As an SDK's error that looks up attributes, such as `__notes__`, in a response."""

    def __getattr__(self, name):
        raise KeyError(name)


class Undecided(Exception):
    def __bool__(self):
        raise TypeError


class Empty(Exception):
    def __len__(self):
        return 0


class Unpicklable(Exception):
    def __init__(self, *, needed):
        super().__init__(lambda: needed)


@dataclass(frozen=True)
class Frozen(Exception):
    status: int


class Fatal(BaseException):
    pass


def chained(cause):
    error = ValueError("outer")
    error.__cause__ = cause
    return error


def noted(note):
    error = ValueError("noted")
    error.__notes__ = [note]
    return error


def long_chain():
    error = None
    for _ in range(3000):
        error = chained(error)
    return error


ERRORS = {
    "numeric": Numeric,
    "exiting": Exiting,
    "proxy": Proxy,
    "undecided": Undecided,
    "empty": Empty,
    "unpicklable": lambda: Unpicklable(needed=1),
    "frozen": lambda: Frozen(402),
    "fatal": Fatal,
    "interrupt": KeyboardInterrupt,
    "cancelled": asyncio.CancelledError,
    "digits": lambda: ValueError(10**5000),
    "huge": lambda: ValueError("x" * 3_000_000),
    "surrogate": lambda: ValueError("a\ud800\0"),
    "cause": lambda: chained(Proxy()),
    "note": lambda: noted(Numeric()),
    "huge note": lambda: noted("x\n" * 100_000),
    "chain": long_chain,
    "group": lambda: ExceptionGroup("many", [Numeric(), Proxy(), ValueError("x" * 1_000_000)]),
}


def throw(kind: str) -> str:
    probe.record(kind)
    raise ERRORS[kind]()


async def athrow(kind: str) -> str:
    return throw(kind)


def branching(condition, name):
    graph = Graph(str, str).add_node("same", str.strip).add_edge(START, "same")
    return graph.add_branch("same", condition, [END, "same"]).compile(name=name)


places = {
    "node": Chain(str, str).append(throw).compile(name="odd.node"),
    "async node": Chain(str, str).append(athrow).compile(name="odd.async"),
    "condition": branching(throw, "odd.condition"),
}


@pytest.mark.parametrize("place", places)
def test_any_exception_fails_its_run_after_one_call(backend, place):
    for kind, make in ERRORS.items():
        with pytest.raises(NodeFailed) as failed:
            backend.invoke(places[place], kind)
        error = failed.value
        assert (kind, error.type) == (kind, type(make()).__name__)
        assert len(error.message) <= 16_000 and len(str(error)) < 100_000
        assert ", in throw" in error.traceback, kind
    assert probe.calls() == list(ERRORS)


def test_a_long_message_keeps_its_start_and_its_end():
    failure = NodeFailed.wrap(ValueError(f"start{'x' * 100_000}end"), "Node 'n'")
    assert failure.message.startswith("startxx") and failure.message.endswith("xxend")
    assert "[84,058 characters left out]" in failure.message


class Hostile(Exception):
    def __getattribute__(self, name):
        raise ZeroDivisionError(name)


class OwnInvalid(InvalidInput):
    def __init__(self, field, reason):
        super().__init__(f"{field} is {reason}", field=field, source=object())


def misuse(kind: str) -> str:
    probe.record(kind)
    raise {"own": OwnInvalid("age", "negative"), "number": InvalidInput(7), "hostile": Hostile()}[kind]


misusing = {"node": Chain(str, str).append(misuse).compile(name="odd.own"), "if": branching(misuse, "odd.if")}


@pytest.mark.parametrize("place", misusing)
def test_our_own_errors_may_be_raised_with_anything(backend, place):
    with pytest.raises(InvalidInput, match="age is negative") as failed:
        backend.invoke(misusing[place], "own")
    assert failed.value.field == "age"
    with pytest.raises(InvalidInput, match="7"):
        backend.invoke(misusing[place], "number")
    with pytest.raises(NodeFailed, match="Hostile"):
        backend.invoke(misusing[place], "hostile")
    assert probe.calls() == ["own", "number", "hostile"]


collecting = Chain(list[str], list).append(Each(throw, on_error="collect")).compile(name="odd.each")


def test_an_each_collects_any_exception(backend):
    failures = backend.invoke(collecting, list(ERRORS))
    assert [failure.type for failure in failures] == [type(make()).__name__ for make in ERRORS.values()]


@pytest.mark.parametrize("kind", ["proxy", "fatal", "huge", "cancelled"])
def test_a_handlers_exception_is_logged_briefly_and_changes_nothing(kind, caplog):
    class Handler:
        def on_start(self, info, input):
            throw(kind)

    assert Chain(str, str).append(str.upper).compile().invoke("a", handlers=[Handler()]) == "A"
    lines = [logging.Formatter().format(record) for record in caplog.records]
    assert len(lines) == 2 and all("in throw" in line and len(line) < 100_000 for line in lines)


@resource
async def leaving():
    sys.exit("no key")
    yield


async def use_leaving(_: str, ctx: Context) -> str:
    return await ctx.aresource(leaving)


async def exit_in_a_task(_: str) -> str:
    async def leave():
        sys.exit("no key")

    return await asyncio.create_task(leave())


@pytest.mark.parametrize("node", [use_leaving, exit_in_a_task])
def test_an_exit_on_the_shared_event_loop_fails_only_its_node(node):
    for _ in range(2):
        with pytest.raises(NodeFailed, match="SystemExit: no key"):
            Chain(str, str).append(node).compile().invoke("x", timeout=20)


class Mute(ToolError):
    __str__ = Numeric.__str__


class Awaiting:
    async def wrap_tool(self, call, ctx, proceed):
        return await proceed(call)


def answer(tool, **options):
    graph = Chain(Message, list[Message]).append(ToolsNode([tool], **options)).compile()
    return graph.invoke(Message.assistant(tool_call(tool.__name__)), timeout=20)[0].text


def test_a_tool_error_without_text_still_reaches_the_model():
    def pay():
        raise Mute

    assert "no message: str() raised TypeError" in answer(pay)


def test_stop_iteration_from_a_tool_behind_an_async_hook_is_reported():
    def first():
        return next(iter([]))

    assert "StopIteration" in answer(first, middleware=[Awaiting()])


def test_a_falsy_exception_from_an_async_tool_behind_a_sync_hook_is_reported():
    class Plain:
        def wrap_tool(self, call, ctx, proceed):
            return proceed(call)

    async def check():
        raise Empty("nothing passed")

    assert answer(check, middleware=[Plain()]) == "Error: Empty: nothing passed"
