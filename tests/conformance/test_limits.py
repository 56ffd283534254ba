"""Named limits, fairness between runs, and the sizes that are refused."""

from typing import Any

import pytest
from support import probe
from support.backend import SINGLE
from support.sketch import appends, held

from orchestrator import Chain, Each, GraphError, Limit, LimitExceeded, NodeFailed, Retry, Status, limits


def only(name, node, **options):
    return Chain(Any, Any).append(node, key="work", **options).compile(f"limits.{name}")


def call(item: Any) -> Any:
    probe.record("call", item)
    probe.wait("go")
    if item == "fail":
        raise OSError
    return item


THREE, ONE = Limit("limits.three", concurrency=3), Limit("limits.one", concurrency=1)
sharing = {name: only(name, Each(call), limits=[THREE]) for name in ("first", "second")}
exclusive = only("exclusive", call, limits=[ONE])
both = only("both", Each(call), limits=[THREE, ONE])
paced = only("paced", Each(lambda item: item), limits=[Limit("limits.paced", rate=4, per=0.3)])
daily = only("daily", Each(appends("!")), limits=[Limit("limits.daily", rate=1, per=86_400)], queue=SINGLE)
passer_by = only("passer_by", appends("?"), queue=SINGLE)


def most_at_once(runs):
    steps = {"node_started": 1, "node_finished": -1}
    changes = sorted((event.time, steps[event.kind]) for run in runs for event in run.events(kinds=steps))
    running = 0
    return max(running := running + step for _, step in changes)


def test_a_concurrency_limit_holds_across_runs_graphs_and_workers(backend):
    runs = [backend.submit(graph, list(range(8))) for graph in [*sharing.values()] * 2]
    probe.wait("call", 3)
    probe.open_gate("go")
    assert [run.result(timeout=30) for run in runs] == [list(range(8))] * 4
    assert most_at_once(runs) == 3 and len(probe.values("call")) == 32


def test_a_node_obeys_all_its_limits(backend):
    probe.open_gate("go")
    run = backend.submit(both, list(range(8)))
    assert run.result(timeout=30) == list(range(8)) and most_at_once([run]) == 1


@pytest.mark.parametrize("ending", ["fail", "cancel"])
def test_a_place_is_given_back_however_its_task_ends(backend, ending):
    holder = backend.submit(exclusive, ending)
    probe.wait("call")
    waiter = backend.submit(exclusive, "next")
    if ending == "cancel":
        holder.cancel()
    probe.open_gate("go")
    assert waiter.result(timeout=30) == "next"
    if ending == "fail":
        with pytest.raises(NodeFailed):
            holder.result(timeout=30)


def test_a_rate_limit_holds_in_every_period(backend):
    runs = [backend.submit(paced, list(range(6))) for _ in range(2)]
    assert [run.result(timeout=30) for run in runs] == [list(range(6))] * 2
    starts = sorted(event.time for run in runs for event in run.events(kinds=["node_started"]))
    assert len(starts) == 12
    assert all(later - earlier > 0.2999 for earlier, later in zip(starts, starts[4:], strict=False))


def test_waiting_for_a_limit_holds_no_slot(one_slot):
    waiting = one_slot.submit(daily, list("abc"))
    probe.wait("!")
    assert one_slot.invoke(passer_by) == "x?"
    assert waiting.status() is Status.RUNNING and probe.calls() == ["!", "?"]


@pytest.mark.parametrize(
    "options",
    [{}, {"rate": 0}, {"rate": 0.5}, {"rate": 2.5}, {"concurrency": "2"}, {"rate": 1, "per": float("inf")}],
    ids=repr,
)
def test_a_senseless_limit_is_refused(options):
    with pytest.raises(GraphError, match="needs"):
        Limit("api", **options)


wide = only("wide", Each(held("item", "go")), queue=SINGLE)
_small = Chain(str, str)
for _key in "abc":
    _small.append(appends(_key), key=_key, queue=SINGLE)
small = _small.compile("limits.small")


def test_ten_thousand_items_do_not_starve_a_small_run(one_slot):
    large = one_slot.submit(wide, ["x"] * 10_000)
    probe.wait("item")
    run = one_slot.submit(small, "x")
    probe.open_gate("go")
    assert run.result(timeout=60) == "xabc"
    assert large.cancel().status() is Status.CANCELLED
    assert probe.calls().index("c") < 1000


def nested(depth: int) -> Any:
    probe.record("made")
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def text(size: int) -> str:
    probe.record("made")
    return "x" * size


EAGER = Retry(delay=0)
deep = only("deep", nested, retry=EAGER)
heavy = Chain(int, int).append(text, key="work", retry=EAGER).append(lambda t: len(t)).compile("limits.heavy")


def test_values_larger_and_deeper_than_people_bring_go_through(backend):
    assert backend.invoke(heavy, 8 * 2**20) == 8 * 2**20
    assert backend.invoke(deep, limits.MAX_NESTING) == nested(limits.MAX_NESTING)


@pytest.mark.parametrize(
    ("graph", "size", "says"),
    [(deep, 100_000, "nested over 100 deep"), (heavy, limits.MAX_VALUE_BYTES, "limit is 67,108,864")],
    ids=["deep", "heavy"],
)
def test_an_output_past_a_limit_fails_its_node_with_no_retry(backend, graph, size, says):
    with pytest.raises(LimitExceeded, match=says) as caught:
        backend.invoke(graph, size)
    assert caught.value.node == "work" and probe.calls() == ["made"]


@pytest.mark.parametrize(("make", "size"), [(nested, 100_000), (text, limits.MAX_VALUE_BYTES)])
def test_an_input_past_a_limit_starts_no_run(backend, make, size):
    with pytest.raises(LimitExceeded):
        backend.submit(exclusive, make(size), run_id="limits.refused")
    assert "limits.refused" not in [run.id for run in backend.client.runs(graph=exclusive.name)]


def test_too_many_items_are_refused_before_any_starts(backend):
    with pytest.raises(LimitExceeded, match="100,001 items"):
        backend.invoke(wide, [0] * (limits.MAX_FAN_OUT + 1))
    assert probe.calls() == []
