"""`Each`: one task or subgraph for every item."""

from typing import Any

import pytest
from support import probe
from support.sketch import appends, sketch

from orchestrator import Chain, Context, Each, Failure, InvalidBranch, InvalidInput, NodeFailed, Route


def over(name, each, input=list, **options):
    return Chain(input, Any).append(each, key="each", **options).compile(f"each.{name}")


def last_first(number: int) -> int:
    probe.wait("done", 2 - number)
    probe.record("done", number)
    return 10 * number


reversed_ = over("reversed", Each(last_first))


def test_results_keep_the_order_of_the_items(backend):
    assert backend.invoke(reversed_, [0, 1, 2]) == [0, 10, 20]
    assert probe.values("done") == [2, 1, 0]


keys = over("keys", Each(lambda item, ctx: [item, ctx.node, ctx.idempotency_key]), Any)


def test_no_items_give_no_results(backend):
    assert backend.invoke(keys, []) == []


def test_more_items_than_the_window_each_run_once_with_a_key_of_their_own(backend):
    items, nodes, unique = zip(*backend.invoke(keys, tuple(range(70))), strict=True)
    assert (items, set(nodes), len(set(unique))) == (tuple(range(70)), {"each"}, 70)


@pytest.mark.parametrize("given", ["text", {"a": 1}, None], ids=repr)
def test_only_a_list_has_items(backend, given):
    with pytest.raises(InvalidInput, match="needs a list"):
        backend.invoke(keys, given)


def occupies(number: int) -> int:
    probe.record("in")
    probe.wait("in", number // 2 * 2 + 2)
    probe.record("out")
    return number


narrow = over("narrow", Each(occupies, max_concurrency=2))


def test_max_concurrency_bounds_the_running_items(backend):
    assert backend.invoke(narrow, list(range(6))) == list(range(6))
    calls = probe.calls()
    assert max(calls[:n].count("in") - calls[:n].count("out") for n in range(len(calls))) == 2


def inverts(number: int) -> float:
    return 1 / number


strict = over("strict", Each(inverts))
lenient = over("lenient", Each(inverts, on_error="collect", max_failures=2))


def test_a_failed_item_fails_the_run(backend):
    with pytest.raises(NodeFailed) as caught:
        backend.invoke(strict, [1, 0])
    assert (caught.value.node, caught.value.type) == ("each", "ZeroDivisionError")


def test_collected_failures_stand_in_for_their_items(backend):
    failures = [Failure(index, "ZeroDivisionError", "division by zero") for index in (0, 2)]
    assert backend.invoke(lenient, [0, 2, 0]) == [failures[0], 0.5, failures[1]]


def test_one_failure_more_than_max_failures_fails_the_run(backend):
    with pytest.raises(NodeFailed, match="ZeroDivisionError"):
        backend.invoke(lenient, [0, 0, 1, 0])


def test_an_item_of_the_wrong_type_is_refused(backend):
    with pytest.raises(InvalidInput, match="int"):
        backend.invoke(strict, [1, "2"])


def by_sign(number: int) -> str:
    return "up" if number > 0 else "down"


signed = over("signed", Each(Each({"up": inverts, "down": abs}, route=by_sign, on_error="collect")))


def test_a_route_is_not_given_an_item_of_the_wrong_type_either(backend):
    ((half, three, wrong),) = backend.invoke(signed, [[2, -3, "4"]])
    assert (half, three, wrong.index, wrong.type) == (0.5, 3, 2, "InvalidInput")


def checks(text: str) -> str:
    if text.startswith("bad"):
        raise ValueError(text)
    return text


inner = sketch("S>a>check>b>E", check=checks)
graphs = over("graphs", Each(inner, on_error="collect"))
strict_graphs = over("strict_graphs", Each(inner))


def test_a_failure_inside_a_subgraph_belongs_to_its_item(backend):
    assert backend.invoke(graphs, ["x", "bad", "y"]) == ["xab", Failure(1, "ValueError", "bada"), "yab"]
    assert sorted(probe.values("b")) == ["xa", "ya"]
    with pytest.raises(NodeFailed) as caught:
        backend.invoke(strict_graphs, ["bad"])
    assert caught.value.node == "each/check"


table = over("table", Each(Each(inverts), on_error="collect"))


def test_each_nests(backend):
    result = backend.invoke(table, [[1, 2], [], [4, 0]])
    assert result == [[1.0, 0.5], [], Failure(2, "ZeroDivisionError", "division by zero")]


def where(text: str, ctx: Context) -> str:
    return ctx.node


ROUTES = {"w": Route(where, queue="each-special"), "a": appends("a"), "g": sketch("S>in>E", **{"in": where})}
routed = over("routed", Each(ROUTES, route=lambda text: text[0]))


def test_a_route_picks_the_node_of_each_item(backend):
    assert backend.invoke(routed, ["a1", "w", "g", "a2"]) == ["a1a", "each/w", "each/g/in", "a2a"]


paged = over(
    "paged", Each({"a": appends("a"), "b": str.upper}, route=lambda text: text[0], max_concurrency=60)
)


def test_each_item_of_a_large_list_gets_its_own_input(backend):
    texts = [f"{'ab'[index % 2]}{index}" * (1 if index % 3 else 3000) for index in range(110)]
    assert backend.invoke(paged, texts) == [f"{text}a" if text[0] == "a" else text.upper() for text in texts]


def test_a_route_must_name_one_of_its_nodes(backend):
    with pytest.raises(InvalidBranch, match="chose 'z', but its nodes are 'w', 'a', 'g'"):
        backend.invoke(routed, ["z"])
