"""Results that are too large together are refused by their sizes, on every store."""

from collections.abc import Iterator
from typing import Any

import pytest
from pydantic import BaseModel
from support.by_hand import ByHand

from orchestrator import END, START, Chain, Context, Each, Graph, LimitExceeded, Workflow, limits
from orchestrator.store.cache import StoredValues

SIZE, LIMIT = 1000, 10_000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", LIMIT)
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", LIMIT)


class Notes(BaseModel):
    pages: list[str] = []


def page(n: int) -> str:
    return "x" * SIZE


def line(n: int) -> str:
    return "x" * (SIZE // 5)


def chunks(n: int) -> Iterator[str]:
    yield from ["x" * (SIZE // 2)] * 2


def note(n: int, ctx: Context) -> None:
    ctx.state.pages.append(page(n))


def book(n: int) -> dict[str, str]:
    return {"title": str(n), "text": "x" * (LIMIT // 2)}


def play(bench, graph, input, **options):
    """Gives the run once it is over, and how many tasks ran."""
    hand, count = ByHand(graph, input, bench.store, **options), 0
    while not hand.run.status().finished:
        hand.runner.run(hand.dispatched[count])
        hand.advance()
        count += 1
    hand.runner.release_if_idle()
    return hand.run, count


@pytest.mark.parametrize(
    ("node", "fit", "stream"), [(page, 10, False), (line, 50, False), (chunks, 10, True), (note, 10, False)]
)
def test_an_each_is_refused_long_before_its_last_item(bench, node, fit, stream):
    graph = Chain(list[int], Any, state=Notes).append(Each(node), key="render").compile("g")
    run, count = play(bench, graph, list(range(200)), stream=stream)
    with pytest.raises(LimitExceeded, match=r"of Each 'render' .* limit is 10,000") as caught:
        run.result(0)
    assert caught.value.node == "render"
    assert fit <= count <= fit + 4


def test_only_the_part_of_a_value_that_an_item_gives_is_counted(bench):
    title = Workflow(int, str).add_node("book", book).add_edge(START, "book")
    title.add_edge("book", END, {"": "title"})
    run, _ = play(bench, Chain(list[int], Any).append(Each(title.compile())).compile("g"), [1, 2, 3])
    assert run.result(0) == ["1", "2", "3"]


@pytest.mark.parametrize("trigger", ["any", "all"])
def test_a_fan_in_is_refused_unread(bench, trigger, monkeypatch):
    graph = Graph(int, Any).add_node("bind", len).add_edge("bind", END)
    for key in "abc":
        graph.add_node(key, book, output_key=key).add_edge(START, key).add_edge(key, "bind")
    monkeypatch.setattr(StoredValues, "tree", lambda *_: pytest.fail("A value was read"))
    run, _ = play(bench, graph.compile("g", trigger=trigger), 1)
    with pytest.raises(LimitExceeded, match="meet at 'bind' take at least 15,") as caught:
        run.result(0)
    assert caught.value.node == "bind"
