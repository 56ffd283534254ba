"""Handlers: their five timings, their scope and order, and where they fire."""

import os
import re
from collections.abc import Iterator

import pytest
from support import probe
from support.sketch import appends, sketch

from orchestrator import (
    START,
    Client,
    Each,
    GraphError,
    NodeFailed,
    Passthrough,
    StateGraph,
    add_global_handler,
)


class Tracer:
    """Records [timing, node path or graph name, value] under its own name."""

    def __init__(self, name):
        self.name = name

    def note(self, timing, info, value):
        probe.record(self.name, [timing, info.node or info.name, value])

    def on_start(self, info, input):
        self.note("start", info, input)

    def on_end(self, info, output):
        self.note("end", info, output)

    async def on_error(self, info, error):
        self.note("error", info, [type(error).__name__, error.node])

    def on_start_stream(self, info, stream):
        self.note("start_stream", info, list(stream))

    async def on_end_stream(self, info, stream):
        self.note("end_stream", info, [chunk async for chunk in stream])


def p_q(text: str) -> Iterator[str]:
    yield from (text, "q")


def gathers(chunks: Iterator[str]) -> str:
    return "|".join(chunks)


timings = sketch("S>a>p>s>E", p=Passthrough(), s=p_q).compile("handlers.timings", handlers=[Tracer("g")])
collecting = sketch("S>c>E", c=(gathers, {"handlers": [Tracer("c")]})).compile("handlers.collecting")
NODE_TIMINGS = [
    ["start", "a", "x"],
    ["end", "a", "xa"],
    ["start", "s", "xa"],
    ["end_stream", "s", ["xa", "q"]],
]


def test_nodes_fire_the_timings_of_their_own_form_and_a_passthrough_none(backend):
    assert backend.invoke(timings) == "xaq"
    assert probe.values("g") == [["start", timings.name, "x"], *NODE_TIMINGS, ["end", timings.name, "xaq"]]


def test_a_graph_fires_the_timings_of_its_run(backend):
    assert backend.stream(timings) == ["xa", "q"]
    first, last = ["start_stream", timings.name, ["x"]], ["end_stream", timings.name, ["xa", "q"]]
    assert probe.values("g") == [first, *NODE_TIMINGS, last]


def test_a_handler_reads_its_own_copy_of_an_input_stream(backend):
    assert backend.client.runnable(collecting).collect(["a", "b"]) == "a|b"
    assert probe.values("c") == [["start_stream", "c", ["a", "b"]], ["end", "c", "a|b"]]


failing = sketch("S>sub>E", sub=sketch("S>f>E", f=lambda text: 1 / 0))
failing = failing.compile("handlers.failing", handlers=[Tracer("g")])


def test_an_error_is_told_from_the_inside_out_and_there_is_no_end(backend):
    with pytest.raises(NodeFailed):
        backend.invoke(failing)
    path = [failing.name, "sub", "sub/f"]
    errors = [["error", each, ["NodeFailed", "sub/f"]] for each in reversed(path)]
    assert probe.values("g") == [*(["start", each, "x"] for each in path), *errors]


inner = sketch("S>a>b>E", a=(appends("a"), {"handlers": [Tracer("node")]})).compile(
    handlers=[Tracer("inner")]
)
layered = sketch("S>sub>z>E", sub=(inner, {"handlers": [Tracer("sub")]}))
layered = layered.compile("handlers.layered", handlers=[Tracer("top1"), Tracer("top2")])
LAYERS = ["top1", "top2", "sub", "inner", "node"]


def starts(name):
    return [node for timing, node, _ in probe.values(name) if timing == "start"]


def around(node):
    """Who was called just before and just after a node."""
    calls = probe.calls()
    return calls[: calls.index(node)], calls[calls.index(node) + 1 :]


def test_handlers_add_up_from_the_outside_in_and_each_sees_only_its_own_scope(backend):
    assert backend.invoke(layered) == "xabz"
    before, after = around("a")
    assert before[-5:] == after[:5] == LAYERS
    assert starts("top1") == starts("top2") == [layered.name, "sub", "sub/a", "sub/b", "z"]
    assert starts("sub") == starts("inner") == ["sub", "sub/a", "sub/b"]
    assert starts("node") == ["sub/a"]


def test_a_call_in_this_process_adds_handlers_for_itself_alone():
    assert layered.invoke("x", handlers=[Tracer("h1"), Tracer("h2")]) == "xabz"
    with Client.local(layered, handlers=[Tracer("client")]) as client:
        client.submit(layered, "x").result()
    before, after = around("a")
    assert before[-7:] == after[:7] == [*LAYERS, "h1", "h2"]
    assert starts("h1") == starts("h2") == starts("client") == starts("top1")[:5]


def test_what_would_never_be_called_is_refused_as_a_handler():
    for add in (
        add_global_handler,
        lambda handler: layered.invoke("x", handlers=[handler]),
        lambda handler: Client.local(layered, handlers=[handler]),
        lambda handler: sketch("S>a>E").compile(handlers=[handler]),
    ):
        with pytest.raises(GraphError, match="print is no handler"):
            add(print)


_removers = []


def installs(text, state=None):
    """Adds a global handler to the process that it runs in, or takes it away again."""
    if text == "remove":
        while _removers:
            _removers.pop()()
    elif not _removers:
        _removers.append(add_global_handler(Tracer("global")))
    return text


def in_every_worker(text):
    probe.wait(text, (probe.record(text) + 8) // 9 * 9)
    return installs(text)


# Nine tasks at once take both workers, and a `before` handler runs on the coordinator.
installing = sketch(
    "S>a>b>E", a=(lambda text: [text] * 9, {"before": installs}), b=Each(in_every_worker), state=dict
)
installing = installing.compile("handlers.installing")


def test_a_global_handler_comes_first_and_sees_everything(backend):
    backend.invoke(installing, "add")
    try:
        told = len(probe.values("global"))
        backend.invoke(layered)
        before, after = around("a")
        assert before[-6:] == after[:6] == ["global", *LAYERS]
        assert probe.values("global")[told:] == probe.values("top1")
    finally:
        backend.invoke(installing, "remove")
    told = len(probe.values("global"))
    backend.invoke(layered)
    assert len(probe.values("global")) == told


class Inspector:
    def on_start(self, info, input):
        assert info.data == {}
        info.data["input"] = input

    def on_end(self, info, output):
        facts = [info.name, info.node, info.kind, info.type, info.run_id, info.step, info.attempt]
        probe.record(info.kind, {"info": facts, "data": info.data, "pid": os.getpid()})


class Locator:
    def invoke(self, text: str) -> int:
        return os.getpid()


inspected = sketch("S>p>sub>E", p=Passthrough(), sub=sketch("S>where>E", where=Locator()))
inspected = inspected.compile("handlers.inspected", handlers=[Inspector(), Inspector()])


def test_a_handler_is_told_what_runs_and_fires_in_the_node_s_process(backend):
    run = backend.submit(inspected, "x")
    pid = run.result()
    info = ["where", "sub/where", "node", "Locator", run.id, 1, 1]
    assert probe.values("node") == [{"info": info, "data": {"input": "x"}, "pid": pid}] * 2
    assert [(each["info"][:3], each["data"]) for each in probe.values("graph")[::2]] == [
        (["sub", "sub", "graph"], {"input": "x"}),
        ([inspected.name, None, "graph"], {"input": "x"}),
    ]


class Vandal:
    def on_start(self, info, input):
        input.clear()
        raise RuntimeError("at the start")

    async def on_end(self, info, output):
        output.clear()
        raise SystemExit("at the end")


vandalised = sketch("S>a>E", list[str], a=lambda items: [*items, "a"])
vandalised = vandalised.compile("handlers.vandalised", handlers=[Vandal(), Tracer("next")])


def test_a_handler_that_raises_or_changes_its_value_harms_nobody(backend, caplog):
    assert backend.invoke(vandalised, ["x"]) == ["x", "a"]
    assert [value for _, _, value in probe.values("next")] == [["x"], ["x"], ["x", "a"], ["x", "a"]]
    logs = "".join(node.output() for node in backend.cluster.nodes) if backend.cluster else caplog.text
    assert re.search(r"hook.{1,4}on_start.{2,4}node.{1,4}a\b", logs)


hooked = StateGraph(str).add_node("l", appends("l")).add_node("r", appends("r"))
hooked.add_parallel(START, ["l", "r"], merge=lambda parent, branches: "+".join(branches))
hooked = hooked.compile("handlers.hooked", handlers=[Tracer("g")])


def test_the_targets_of_a_parallel_fire_with_their_own_state(backend):
    assert backend.invoke(hooked) == "xl+xr"
    first, *middle, last = probe.values("g")
    assert (first, last) == (["start", hooked.name, "x"], ["end", hooked.name, "xl+xr"])
    assert sorted(middle) == [
        ["end", "l", "xl"],
        ["end", "r", "xr"],
        ["start", "l", "x"],
        ["start", "r", "x"],
    ]


items = sketch("S>each>E", list[str], each=(Each(str.upper), {"handlers": [Tracer("n")]}))
items = items.compile("handlers.items")


def test_each_fires_for_every_item(backend):
    backend.invoke(items, ["a", "b"])
    expected = [["end", "each", "A"], ["end", "each", "B"], ["start", "each", "a"], ["start", "each", "b"]]
    assert sorted(probe.values("n")) == expected
