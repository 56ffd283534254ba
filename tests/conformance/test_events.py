"""Reading a run's events: progress, filters and cursors."""

import asyncio
import re
from collections.abc import Iterator
from datetime import date

import pytest
from support import probe
from support.sketch import sketch
from support.streaming import gives, upper

from orchestrator import Context, InvalidId, InvalidInput, LimitExceeded, Retry, limits


def reporting(text: str, ctx: Context) -> str:
    ctx.emit({"on": date(2030, 1, 2)})
    probe.wait("seen")
    ctx.emit(None)
    return text


async def areporting(text: str, ctx: Context) -> str:
    ctx.emit("async")
    return text


progress = sketch("S>a>sub>E", a=reporting, sub=sketch("S>b>E", b=areporting)).compile("events.progress")


@pytest.mark.parametrize("streams", [False, True])
def test_progress_arrives_while_its_node_runs_and_is_no_output(backend, streams):
    run = backend.submit(progress, "x", stream=streams)
    seen = []
    for event in run.events(kinds="progress"):
        seen.append((event.node, event.data))
        probe.open_gate("seen")
    assert seen == [("a", {"on": date(2030, 1, 2)}), ("a", None), ("sub/b", "async")]
    assert [(event.kind, event.data) for event in run.events(output=True)] == [
        ("chunk", "x"),
        ("run_succeeded", None),
    ]


def counting(count: int, ctx: Context) -> Iterator[str]:
    for number in range(count):
        yield f"n{number} "
        if number == count // 2:
            ctx.emit("half")
            probe.wait("go")


layered = sketch(
    "S>sub>subway>E", input=int, sub=sketch("S>a>b>E", input=int, a=counting, b=upper), subway=upper
)
layered = layered.compile("events.layered")


def numbers(count):
    return [f"N{number} " for number in range(count)]


def test_filters_keep_nodes_with_all_inside_them_and_kinds(backend):
    probe.open_gate("go")
    run = backend.submit(layered, 2, stream=True)
    everything = list(run.events())
    assert {event.node for event in run.events(nodes=["sub"])} == {"sub", "sub/a", "sub/b"}
    assert [event.data for event in run.events(nodes="sub/a", kinds=["chunk"])] == ["n0 ", "n1 "]
    assert list(run.events(kinds=["progress", "run_started"])) == [
        event for event in everything if event.kind in ("progress", "run_started")
    ]
    assert [event.data for event in run.events(output=True, kinds=["chunk"])] == numbers(2)


def test_a_misspelt_kind_is_refused(backend):
    probe.open_gate("go")
    with pytest.raises(InvalidInput, match=r"'chunks'.*node_started"):
        backend.submit(layered, 1).events(kinds=["chunks"])


def test_a_run_that_does_not_stream_logs_no_chunks(backend):
    probe.open_gate("go")
    run = backend.submit(layered, 2)
    assert list(run.events(kinds=["chunk"])) == []
    assert list(run.stream()) == ["N0 N1 "]


def one_at_a_time(client, run_id, **filters):
    """Read as a client does that loses its connection after every event."""
    cursor = None
    while True:
        with client.run(run_id).events(cursor, **filters) as events:
            event = next(events, None)
        if event is None:
            return
        yield event
        cursor = event.cursor


@pytest.mark.parametrize(
    "filters", [{}, {"output": True}, {"nodes": ["sub/b"], "kinds": ["chunk"]}], ids=["all", "output", "sub"]
)
def test_unbroken_reconnecting_and_late_readers_get_the_same_events(backend, filters):
    run = backend.submit(layered, 8, stream=True)
    unbroken, broken = [], []
    for event, twin in zip(
        run.events(**filters), one_at_a_time(backend.client, run.id, **filters), strict=True
    ):
        unbroken.append(event)
        broken.append(twin)
        if event.data == "N4 ":
            probe.open_gate("go")
    assert unbroken == broken == list(run.events(**filters))
    assert all(re.fullmatch(r"[0-9.]+", event.cursor) for event in unbroken)


def test_a_long_stream_is_the_same_from_any_cursor(backend):
    probe.open_gate("go")
    run = backend.submit(layered, 1300, stream=True)
    output = list(run.events(output=True))
    assert [event.data for event in output[:-1]] == numbers(1300)
    for place in (1, 500, 501, 1300):
        assert list(run.events(output[place - 1].cursor, output=True)) == output[place:]


def test_an_async_reader_gets_what_a_sync_one_does(backend):
    async def read():
        found = []
        async for event in run.events():
            found.append(event)
            if event.kind == "progress":
                probe.open_gate("go")
        return found

    run = backend.submit(layered, 4, stream=True)
    assert asyncio.run(read()) == list(run.events())


short = sketch("S>a>E", a=gives("p")).compile("events.short")


@pytest.mark.parametrize("cursor", ["latest", "-1", "1.2", "9999", 3])
def test_a_cursor_that_is_not_of_this_run_is_refused(backend, cursor):
    run = backend.submit(short, "x", stream=True)
    for output in (False, True):
        with pytest.raises(InvalidId):
            list(run.events(cursor, output=output))


def flood(how: str, ctx: Context) -> Iterator[str]:
    probe.record("flood")
    while True:
        yield "x" * 2**22 if how == "chunks" else ctx.emit("x" * 1000) or ""


flooding = sketch("S>a>E", a=(flood, {"retry": Retry(attempts=3, delay=0)})).compile("events.flooding")


def test_a_stream_past_the_limit_fails_its_node_for_good(backend):
    with pytest.raises(LimitExceeded, match=r"Node 'a'.*67,108,864 bytes"):
        backend.invoke(flooding, "chunks")
    assert probe.calls() == ["flood"]


def test_progress_counts_towards_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAM_BYTES", 10_000)
    with pytest.raises(LimitExceeded, match="10,000 bytes"):
        list(flooding.stream("progress"))
