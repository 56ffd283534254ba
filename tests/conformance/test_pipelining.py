"""Chunks pass from node to node, and to the client, while they are still being produced."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any, TypedDict

import pytest
from pydantic import BaseModel
from support import probe
from support.backend import SINGLE
from support.sketch import both_modes, sketch
from support.streaming import drain, forward, gives, marked, paced, upper

from orchestrator import (
    END,
    START,
    Chain,
    Context,
    Each,
    InvalidBranch,
    InvalidInput,
    MergeConflict,
    NodeFailed,
    Passthrough,
    Workflow,
    register_merge,
)


def live(backend, graph, input="x"):
    return drain(backend.submit(graph, input, stream=True).stream())


def order_of(run):
    kinds = ["node_started", "node_finished"]
    return [(event.node, event.kind.removeprefix("node_")) for event in run.events(kinds=kinds)]


row = both_modes(sketch("S>a>b>c>E", a=paced("p", "q", "r"), b=upper, c=marked), "pipes.row")


def test_a_chunk_crosses_three_nodes_before_the_next_is_made(backend, trigger):
    run = backend.submit(row[trigger], "x", stream=True)
    assert drain(run.stream()) == ["P!", "Q!", "R!"]
    assert run.result() == "P!Q!R!"
    assert probe.values("upper") == probe.values("marked") == [None]


inner = sketch("S>pass>in>E", **{"pass": Passthrough(), "in": sketch("S>b>E", b=upper)})
nested = sketch("S>source>relay>c>E", source=sketch("S>a>E", a=paced("p", "q")), relay=inner, c=marked)
nested = both_modes(nested, "pipes.nested")


def test_chunks_flow_out_of_subgraphs_and_through_them(backend, trigger):
    assert live(backend, nested[trigger]) == ["P!", "Q!"]


def tagged(text: str) -> Iterator[dict[str, str]]:
    yield {"other": "-"}
    for chunk in paced("p", "q")(text):
        yield {"k": chunk}


keyed = sketch("S>a>b*>E", a=tagged, b=(upper, {"input_key": "k"})).compile("pipes.keyed")


def test_keys_apply_to_each_chunk_and_a_chunk_without_the_key_is_dropped(backend):
    assert live(backend, keyed) == [{"b": "P"}, {"b": "Q"}]


mapped = Workflow(str, dict[str, str]).add_node("a", tagged).add_node("b", upper).add_edge(START, "a")
mapped = mapped.add_edge("a", "b", {"": "k"}).add_edge("b", END, {"loud": ""}).compile("pipes.mapped")


def test_workflow_mappings_apply_to_each_chunk(backend):
    assert live(backend, mapped) == [{"loud": "P"}, {"loud": "Q"}]


static = Workflow(dict[str, Any], dict[str, Any]).add_node("a", forward).add_edge("a", END)
static = static.add_edge(START, "a", {"who": "u.name"}).set_static("a", "lang", "fr").compile("pipes.static")


def test_a_static_value_is_a_chunk_of_its_own_and_a_missing_source_gives_none(backend):
    assert backend.stream(static, {"u": {"name": "Ana"}}) == [{"who": "Ana"}, {"lang": "fr"}]
    assert backend.stream(static, {"z": 1}) == [{"lang": "fr"}]


class Form(BaseModel):
    count: int = 0
    text: str = ""


def fill_in(form: Form) -> Form:
    return form


filled = Workflow(str, Form).add_node("n", len).add_node("t", gives("p", "q")).add_node("f", fill_in)
filled.add_edge(START, "n").add_edge(START, "t").add_edge("f", END)
filled = filled.add_edge("n", "f", {"count": ""}).add_edge("t", "f", {"text": ""}).compile("pipes.filled")


def test_a_node_that_takes_a_value_gets_each_mapped_field_joined(backend):
    assert backend.stream(filled, "xyz") == [Form(count=3, text="pq")]


class Stats(TypedDict):
    count: int
    unmapped: int


class Sheet(TypedDict):
    stats: Stats
    text: str
    lang: str | None


def assembled(name, kind, count, text, static=None):
    """A number and a stream are mapped into the input of a node that passes its chunks on."""

    def relay(chunks: Iterator[kind]) -> Iterator[kind]:
        yield from chunks

    flow = Workflow(str, kind).add_node("n", len).add_node("t", text).add_node("f", relay)
    flow.add_edge(START, "n").add_edge(START, "t").add_edge("f", END)
    flow.add_edge("n", "f", {count: ""}).add_edge("t", "f", {"text": ""})
    return (flow.set_static("f", *static) if static else flow).compile(f"pipes.{name}")


def after_count(text: str) -> Iterator[str]:
    probe.wait("read", 3)
    yield "p"
    probe.wait("read", 4)
    yield "q"


sheet = assembled("sheet", Sheet, "stats.count", after_count, ("lang", "fr"))
form = assembled("form", Form, "count", gives("p", "q"))


def test_a_chunk_of_a_typed_dict_has_only_its_own_field_so_no_zero_replaces_a_number(backend):
    run = backend.submit(sheet, "xyz", stream=True)
    assert drain(run.stream()) == [
        *({"stats": {"count": 3}}, {"lang": "fr"}, {"stats": {"unmapped": 0}}),
        *({"text": "p"}, {"text": "q"}),
    ]
    whole = {"stats": {"count": 3, "unmapped": 0}, "text": "pq", "lang": "fr"}
    assert run.result() == backend.invoke(sheet, "xyz") == whole


def test_a_model_that_is_filled_from_several_sources_is_one_chunk(backend):
    assert backend.stream(form, "xyz") == [Form(count=3, text="pq")]


class Envelope(TypedDict):
    form: Form
    size: int


letter = Workflow(str, Envelope).add_node("t", paced("p", "q")).add_edge(START, "t")
letter = letter.add_edge("t", END, {"form.text": ""}).compile("pipes.letter")


def test_a_model_with_one_mapped_field_still_streams(backend):
    assert [chunk for chunk in live(backend, letter) if chunk != {"size": 0}] == [
        {"form": Form(text="p")},
        {"form": Form(text="q")},
    ]


dataless = Workflow(str, str).add_node("a", gives("p")).add_node("b", upper).add_edge(START, "a")
dataless = dataless.add_edge("a", "b", data=False).add_edge("b", END).compile("pipes.dataless")


def test_a_node_without_data_waits_for_its_trigger_and_gets_one_zero_chunk(backend):
    run = backend.submit(dataless, "x", stream=True)
    assert list(run.stream()) == [""]
    assert order_of(run).index(("a", "finished")) < order_of(run).index(("b", "started"))


def twice_paced(text: str) -> Iterator[str]:
    for count, chunk in enumerate("pq", 1):
        yield chunk
        probe.wait("read", 2 * count)


diamond = sketch("S>a>b*>d>E a>c*>d", a=twice_paced, b=upper, c=marked, d=forward)
diamond = both_modes(diamond, "pipes.diamond")


def test_fan_out_copies_a_stream_and_fan_in_interleaves(backend, trigger):
    run = backend.submit(diamond[trigger], "x", stream=True)
    chunks = drain(run.stream())
    assert sorted(chunks[:2], key=str) == [{"b": "P"}, {"c": "p!"}]
    assert sorted(chunks[2:], key=str) == [{"b": "Q"}, {"c": "q!"}]
    assert run.result() == {"b": "PQ", "c": "p!q!"}


mixed = both_modes(sketch("S>a*>E S>b*>E", a=twice_paced, b=str.upper), "pipes.mixed")


def test_a_finished_value_joins_a_stream_that_is_still_open(backend, trigger):
    probe.record("read")
    probe.record("read")
    chunks = live(backend, mixed[trigger])
    assert sorted(chunks, key=str) == [{"a": "p"}, {"a": "q"}, {"b": "X"}]


@dataclass
class Tally:
    n: int


def add_tallies(tallies):
    probe.record("merged")
    return Tally(sum(tally.n for tally in tallies))


def tally(n):
    def node(text: str) -> Tally:
        return Tally(n)

    return node


register_merge(Tally, add_tallies)
tallies = sketch("S>a>E S>b>E", a=tally(2), b=tally(5)).compile("pipes.tallies")
unmergeable = sketch("S>a>E S>b>E", a=lambda text: text, b=lambda text: text).compile("pipes.unmergeable")
repeated = sketch("S>a>c>E S>b>c", a=lambda _: {"k": "a"}, b=lambda _: {"k": "b"}, c=forward)
repeated = repeated.compile("pipes.repeated")


def test_a_streamed_fan_in_never_calls_the_merge(backend):
    assert sorted(chunk.n for chunk in backend.stream(tallies)) == [2, 5]
    assert probe.calls() == []


@pytest.mark.parametrize("graph", [unmergeable, repeated], ids=lambda graph: graph.name)
def test_what_cannot_merge_as_values_cannot_as_streams(backend, graph):
    with pytest.raises(MergeConflict):
        backend.stream(graph)


def first_chunk(chunks: Iterator[str]) -> str:
    return {"go": "b", "stop": "c"}.get(first := next(chunks), first)


async def afirst_chunk(chunks: AsyncIterator[str]) -> str:
    return first_chunk(iter([await anext(chunks)]))


def words(text: str) -> Iterator[str]:
    yield from paced(*text.split())(text)


def routed(condition):
    return sketch("S>a b>E c>E", a=words, b=upper, c=marked).add_branch("a", condition, ["b", "c"])


routes = both_modes(routed(first_chunk), "pipes.routes")
async_routes = routed(afirst_chunk).compile("pipes.async_routes")


def test_a_stream_condition_routes_on_the_first_chunk_and_its_target_gets_them_all(backend, trigger):
    assert live(backend, routes[trigger], "go on and on") == ["GO", "ON", "AND", "ON"]
    assert "marked" not in probe.calls()


def test_a_stream_condition_may_be_async(backend):
    assert live(backend, async_routes, "stop here") == ["stop!", "here!"]


def test_a_stream_condition_must_choose_a_target(backend):
    probe.record("read")
    with pytest.raises(InvalidBranch, match="'astray'"):
        live(backend, routes["any"], "astray")


def patient(chunks: Iterator[str]) -> str:
    probe.record("deciding")
    return "b" if list(chunks) else END


def waits_for_z(text: str) -> Iterator[str]:
    yield "p"
    probe.wait("z")


def after_deciding(text: str) -> str:
    probe.wait("deciding")
    return text


busy = sketch("S>a b*>E S>y>z*>E", a=waits_for_z, b=upper, y=after_deciding)
busy = busy.add_branch("a", patient, ["b", END]).compile("pipes.busy", trigger="all")


def test_a_waiting_stream_condition_does_not_hold_up_the_rest_of_the_run(backend):
    assert backend.invoke(busy, stream=True) == {"b": "P", "z": "xz"}


def model(text: str) -> Iterator[str]:
    if text == "x":
        yield from ("tool", " call")
    else:
        yield from paced("an", "swer")(text)


def tool_or_end(chunks: Iterator[str]) -> str:
    return "tool" if next(chunks) == "tool" else END


agent = sketch("S>model tool>model", model=model).add_branch("model", tool_or_end, ["tool", END])
agent = agent.compile("pipes.agent")


def test_in_a_loop_only_the_pass_that_reaches_end_is_the_output(backend):
    assert live(backend, agent) == ["an", "swer"]
    assert probe.values("tool") == ["tool call"]


whole = sketch("S>a>b>E", a=gives("p", "q")).compile("pipes.whole")
guarded = sketch(
    "S>a>b>E", state=Form, a=gives("p", "q"), b=(upper, {"before": lambda text, state: text + "?"})
)
guarded = guarded.compile("pipes.guarded")


@pytest.mark.parametrize(("graph", "chunks"), [(whole, ["pqb"]), (guarded, ["PQ?"])], ids=["value", "before"])
def test_a_node_that_needs_the_whole_value_starts_only_after_its_producer(backend, graph, chunks):
    run = backend.submit(graph, "x", stream=True)
    assert list(run.stream()) == chunks
    assert order_of(run) == [("a", "started"), ("a", "finished"), ("b", "started"), ("b", "finished")]


def first_only(chunks: Iterator[str]) -> str:
    return next(chunks)


def fails_late(text: str) -> Iterator[str]:
    yield "p"
    probe.wait("read")
    if text == "fail":
        raise ValueError("too late")


hasty = sketch("S>a>b>E", a=fails_late, b=first_only).compile("pipes.hasty")


def test_a_consumer_may_finish_first_but_the_run_ends_with_its_producer(backend):
    assert live(backend, hasty) == ["p"]


def test_what_a_consumer_made_of_a_failed_stream_is_no_result(backend):
    with pytest.raises(NodeFailed, match="too late"):
        live(backend, hasty, "fail")


@dataclass
class Notes:
    seen: list[str] = field(default_factory=list)


def noting(text: str, ctx: Context) -> Iterator[str]:
    yield "p"
    probe.wait("consuming")
    ctx.state.seen.append("a")
    yield "q"


def state_first(chunks: Iterator[str], ctx: Context) -> Iterator[str]:
    probe.record("consuming")
    ctx.state.seen.append(f"b saw {ctx.state.seen}")
    yield from chunks


async def astate_first(chunks: AsyncIterator[str], ctx: Context) -> AsyncIterator[str]:
    try:
        ctx.state.seen.append(f"b saw {ctx.state.seen}")
    finally:  # Any sooner, and the producer could end in time for the first attempt to be confirmed.
        probe.record("consuming")
    async for chunk in chunks:
        yield chunk


async def astate_last(chunks: AsyncIterator[str], ctx: Context) -> AsyncIterator[str]:
    async for chunk in chunks:
        probe.record("consuming")
        yield chunk
    ctx.state.seen.append(f"b saw {ctx.state.seen}")


stateful = {
    node.__name__: sketch("S>a>b>E", state=Notes, a=noting, b=node).compile(f"pipes.{node.__name__}")
    for node in (state_first, astate_first, astate_last)
}


@pytest.mark.parametrize(("name", "attempts"), [("state_first", 1), ("astate_first", 2), ("astate_last", 1)])
def test_an_early_consumer_sees_the_state_that_its_producer_left(backend, name, attempts):
    run = backend.submit(stateful[name], "x", stream=True)
    assert list(run.stream()) == ["p", "q"]
    assert run.state() == Notes(["a", "b saw ['a']"])
    assert order_of(run).count(("b", "started")) == attempts


def spell(word: str) -> Iterator[str]:
    yield word[0]
    probe.wait(word)
    yield word[1:]


def heard(chunks: Iterator[str]) -> Iterator[str]:
    for chunk in chunks:
        probe.record({"a": "ab", "c": "cd"}.get(chunk, "rest"))
        yield chunk.upper()


items = Chain(list[str], list[str]).append(Each(sketch("S>a>b>E", a=spell, b=heard)), key="each")
items = items.compile("pipes.items")


def test_each_item_has_a_pipeline_of_its_own(backend):
    run = backend.submit(items, ["ab", "cd"], stream=True)
    assert list(run.stream()) == [["AB", "CD"]]
    by_task = {}
    for event in run.events(kinds=["chunk"], nodes=["each/b"]):
        by_task.setdefault(event.task, []).append(event.data)
    assert sorted(by_task.values()) == [["A", "B"], ["C", "D"]]


def anything(text: str) -> Iterator[Any]:
    yield from ("p", 2)


mistyped = sketch("S>a>b>E", a=anything, b=upper).compile("pipes.mistyped")


def test_each_chunk_is_checked_where_compile_could_not_prove_its_type(backend):
    with pytest.raises(InvalidInput, match="'b'"):
        backend.stream(mistyped)


def counts_on(chunks: Iterator[int]) -> str:
    return END if next(chunks) else "a"


misrouted = sketch("S>a", a=lambda text: text).add_branch("a", counts_on, [END, "a"])
misrouted = misrouted.compile("pipes.misrouted")


@pytest.mark.parametrize("streams", [False, True])
def test_so_is_each_chunk_that_a_stream_condition_reads(backend, streams):
    with pytest.raises(InvalidInput, match="expected int, got str"):
        backend.invoke(misrouted, stream=streams)


def reads_state(chunks: Iterator[Any], ctx: Context) -> Iterator[Any]:
    ctx.state.seen.append(ctx.node)
    yield from chunks


def on_one_slot(name, trigger, paths, **nodes):
    graph = sketch(paths, **nodes)
    if name == "branch":
        graph.add_branch("a", first_chunk, ["b", "c"])
    outer = sketch("S>sub>E", state=Notes, sub=(graph.compile(trigger=trigger), {"queue": SINGLE}))
    return outer.compile(f"pipes.one_slot.{name}.{trigger}")


CRAMPED = {
    "row": ("S>a>b>c>E", {"b": upper, "c": marked}, "GO!ON!"),
    "fan-in": ("S>a*>c>E S>b*>c", {"b": gives("p", "q"), "c": forward}, {"a": "goon", "b": "pq"}),
    "diamond": (
        "S>a>b*>d>E a>c*>d",
        {"b": reads_state, "c": upper, "d": reads_state},
        {"b": "goon", "c": "GOON"},
    ),
    "branch": ("S>a b>E c>E", {"b": upper, "c": marked}, "GOON"),
}
cramped = {
    (name, trigger): on_one_slot(name, trigger, paths, a=gives("go", "on"), **nodes)
    for name, (paths, nodes, _) in CRAMPED.items()
    for trigger in ("any", "all")
}


@pytest.mark.parametrize("name", CRAMPED)
def test_streams_need_only_one_slot(one_slot, name, trigger):
    assert one_slot.invoke(cramped[name, trigger], stream=True) == CRAMPED[name][2]
