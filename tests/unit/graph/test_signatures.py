from __future__ import annotations

import functools
from collections.abc import Awaitable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from orchestrator.errors import GraphError
from orchestrator.graph.graph import Graph
from orchestrator.graph.plan import END, START
from orchestrator.graph.signatures import read_call, read_work
from orchestrator.streams.stream import Stream

if TYPE_CHECKING:
    from collections.abc import AsyncIterator
    from decimal import Decimal


def plain(text: str) -> int: ...
async def waits(text: str, ctx) -> int: ...
def returns_iterator(text: str) -> Iterator[int]: ...
def returns_awaitable(text: str) -> Awaitable[int]: ...
def collects(chunks: Stream[str]) -> int: ...
def takes_iterable(texts: Iterable[str]) -> int: ...
def scaled(factor: float, text: str, *, ctx, unit: bytes) -> int: ...


def yields(text: str) -> Iterable[int]:
    yield 1


async def transforms(chunks: AsyncIterator[str]) -> AsyncIterator[int]:
    yield 1


@functools.wraps(plain)
def decorated(*args, **kwargs): ...


class Caller:
    async def __call__(self, text: str) -> int: ...
    def method(self, text: str) -> int: ...


class Model:
    def invoke(self, text, ctx): ...
    async def stream(self, text: str) -> AsyncIterator[int]: ...
    def collect(self, chunks: Iterable[str]) -> int: ...


@pytest.mark.parametrize(
    ("node", "form", "is_async", "takes_ctx", "name"),
    [
        (plain, "invoke", False, False, "plain"),
        (waits, "invoke", True, True, "waits"),
        (yields, "stream", False, False, "yields"),
        (returns_iterator, "stream", False, False, "returns_iterator"),
        (returns_awaitable, "invoke", True, False, "returns_awaitable"),
        (collects, "collect", False, False, "collects"),
        (transforms, "transform", True, False, "transforms"),
        (decorated, "invoke", False, False, "plain"),
        (functools.partial(scaled, 2.0, unit=b""), "invoke", False, True, "scaled"),
        (functools.partial(waits), "invoke", True, True, "waits"),
        (Caller(), "invoke", True, False, "Caller"),
        (Caller().method, "invoke", False, False, "method"),
    ],
)
def test_a_function_has_one_form(node, form, is_async, takes_ctx, name):
    work, (signature,) = read_work(node, {})
    assert (list(work.forms), work.type_name) == ([form], name)
    assert (signature.call.is_async, signature.call.takes_ctx) == (is_async, takes_ctx)
    assert (signature.takes, signature.gives) == (str, int)


def test_an_object_has_the_forms_of_its_methods(line):
    node = line(str, int, Model()).compile().plan.nodes["a"]
    assert list(node.body.forms) == ["invoke", "stream", "collect"]
    assert node.body.forms["stream"].gives_stream and node.body.forms["collect"].takes_stream
    assert (node.input_type, node.output_type) == (str, int)


def test_an_iterable_is_a_whole_value():
    assert read_call(takes_iterable, "node", {}).takes == Iterable[str]


@pytest.mark.parametrize(("node", "gives"), [(len, Any), (str.upper, Any), (int, int), (lambda x: x, Any)])
def test_builtins_and_lambdas_take_anything(node, gives):
    signature = read_call(node, "node", {})
    assert (signature.takes, signature.gives) == (Any, gives)


def test_only_the_unresolvable_part_of_an_annotation_is_any():
    def node(chunks: Iterator[Decimal]) -> dict[str, Decimal]: ...

    signature = read_call(node, "node", {})
    assert (signature.call.takes_stream, signature.takes, signature.gives) == (True, Any, dict[str, Any])


def test_local_classes_are_found_after_their_function_has_returned():
    def build():
        @dataclass
        class Note:
            text: str

        def write(text: str) -> list["Note"]: ...  # noqa: UP037

        return Note, Graph(str, Any).add_node("a", write).add_edge(START, "a").add_edge("a", END)

    note, graph = build()
    assert graph.compile().plan.nodes["a"].output_type == list[note]


def test_local_classes_are_found_in_the_closure():
    def make():
        class Note: ...

        def write(text: str) -> Note:
            return Note()

        return write

    write = make()
    assert read_call(write, "node", {}).gives is type(write(""))


@pytest.mark.parametrize(
    ("role", "fn", "takes_state"),
    [
        ("condition", lambda value: 0, False),
        ("condition", lambda value, shared: 0, True),
        ("condition", lambda value, state=None: 0, True),
        ("condition", lambda value, key="captured": 0, False),
        ("route", lambda item, state: 0, True),
        ("state function", lambda value: 0, False),
        ("state function", lambda *args: 0, True),
    ],
)
def test_who_takes_the_state(role, fn, takes_state):
    assert read_call(fn, role, {}).call.takes_state is takes_state


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lambda: 0, r"<lambda>\(\) cannot be called"),
        (lambda value, other: 0, r"\(value\) or \(value, ctx\)"),
        (lambda ctx, value: 0, "cannot be called"),
        (Model, r"Pass an instance: Model\(...\)"),
        ("text", "a str cannot be a node"),
    ],
)
def test_what_cannot_be_a_node(node, message):
    with pytest.raises(GraphError, match=message):
        read_work(node, {})


def test_a_condition_gets_no_ctx():
    with pytest.raises(GraphError, match="only nodes get"):
        read_call(lambda value, ctx: END, "condition", {})
