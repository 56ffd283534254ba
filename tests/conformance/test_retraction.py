"""A stream that breaks off: its error is passed on, and its chunks never mix with another attempt's."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import pytest
from support import probe
from support.sketch import both_modes, sketch
from support.streaming import drain, forward, marked, upper

from orchestrator import END, Context, NodeFailed, Retry, RetryTask, RunCancelled, StreamRetracted

AGAIN = {"retry": Retry(attempts=2, delay=0)}


def flaky(how: str, ctx: Context) -> Iterator[str]:
    """Its first attempt breaks off once a chunk has been read."""
    if probe.record("flaky") == 1:
        yield "old"
        probe.wait("read")
        raise RetryTask if how == "RetryTask" else ConnectionError("cut off")
    yield from ("new", "er")


def watchful(chunks: Iterator[str]) -> Iterator[str]:
    try:
        yield from chunks
    except NodeFailed as error:
        probe.record("told", [error.node, error.type, error.message])
        yield "making do"


async def awatchful(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    try:
        async for chunk in chunks:
            yield chunk
    except NodeFailed as error:
        probe.record("told", [error.node, error.type, error.message])


def read_until(error, chunks):
    found = []
    with pytest.raises(error) as caught:
        for chunk in chunks:
            found.append(chunk)
            probe.record("read")
    return found, caught.value


broken = {
    node.__name__: sketch("S>a>b>E", a=flaky, b=node).compile(f"retract.{node.__name__}")
    for node in (watchful, awatchful)
}


@pytest.mark.parametrize("consumer", broken)
def test_an_error_partway_reaches_the_consumer_and_the_client(backend, consumer):
    run = backend.submit(broken[consumer], "x", stream=True)
    chunks, error = read_until(NodeFailed, run.stream())
    assert chunks[0] == "old" and (error.node, error.type) == ("a", "ConnectionError")
    probe.wait("told")
    assert probe.values("told") == [["a", "ConnectionError", "cut off"]]


def at_once(text: str) -> Iterator[str]:
    yield from "pq"
    raise ValueError("no more")


sudden = sketch("S>a>E", a=at_once).compile("retract.sudden")


def test_the_chunks_before_a_final_error_reach_the_client_however_fast_it_comes(backend):
    run = backend.submit(sudden, "x", stream=True)
    for _ in ("live", "afterwards"):
        assert read_until(NodeFailed, run.stream())[0] == ["p", "q"]


def steady(text: str) -> Iterator[str]:
    probe.record("steady")
    yield "p"
    probe.wait("go")
    yield "q"


def chokes(chunks: Iterator[str]) -> Iterator[str]:
    first = probe.record("chokes") == 1
    for chunk in chunks:
        yield chunk.upper()
        if first:
            probe.wait("read")
            probe.open_gate("go")
            raise ValueError("choked")


choking = sketch("S>a>b>c>E", a=steady, b=chokes, c=marked).compile("retract.choking")
recovering = sketch("S>a>b>c>E", a=steady, b=(chokes, AGAIN), c=marked).compile("retract.recovering")


def test_an_error_in_the_middle_of_a_pipeline_fails_the_run_at_that_node(backend):
    chunks, error = read_until(NodeFailed, backend.submit(choking, "x", stream=True).stream())
    assert (chunks, error.node) == (["P!"], "b")


def test_a_consumer_that_is_retried_reads_its_input_again_without_its_producer(backend):
    run = backend.submit(recovering, "x", stream=True)
    assert read_until(StreamRetracted, run.stream())[0] == ["P!"]
    assert list(run.stream()) == ["P!", "Q!"]
    assert len(probe.values("steady")) == 1


retried = both_modes(sketch("S>a>b>c>E", a=(flaky, AGAIN), b=upper, c=marked), "retract.retried")


@pytest.mark.parametrize("how", ["an error", "RetryTask"])
def test_a_reader_of_void_chunks_is_stopped_and_then_gets_only_the_valid_ones(backend, trigger, how):
    run = backend.submit(retried[trigger], how, stream=True)
    assert read_until(StreamRetracted, run.stream())[0] == ["OLD!"]
    assert list(run.stream()) == ["NEW!", "ER!"]
    assert run.result() == "NEW!ER!"
    assert list(run.stream()) == ["NEW!", "ER!"]


def test_the_error_of_a_call_has_the_run_to_read_again(backend):
    for runnable in (backend.client.runnable(retried["any"]), retried["any"]):
        with probe.fresh():
            _, error = read_until(StreamRetracted, runnable.stream("x"))
            assert list(error.run.stream()) == ["NEW!", "ER!"]
            assert error.run.result() == "NEW!ER!"


def valid(events):
    """The chunks that a reader is left with, by node, if it obeys the retractions."""
    kept = []
    for event in events:
        if event.kind == "chunk":
            kept.append(event)
        elif event.kind == "attempt_retracted":
            kept = [chunk for chunk in kept if chunk.stream != event.stream]
    return {node: [e.data for e in kept if e.node == node] for node in {e.node for e in kept}}


def test_events_name_the_attempt_of_each_chunk_and_say_which_are_void(backend):
    run = backend.submit(retried["any"], "x", stream=True)
    read_until(StreamRetracted, run.stream())
    assert valid(run.events()) == {"a": ["new", "er"], "b": ["NEW", "ER"], "c": ["NEW!", "ER!"]}
    output = list(run.events(output=True))
    assert [(event.kind, event.node, event.attempt, event.data) for event in output] == [
        ("chunk", "c", 1, "OLD!"),
        ("attempt_retracted", "c", 1, None),
        ("chunk", "c", 2, "NEW!"),
        ("chunk", "c", 2, "ER!"),
        ("run_succeeded", None, None, None),
    ]
    for place, event in enumerate(output, 1):
        assert list(run.events(event.cursor, output=True)) == output[place:]


def bystander(text: str) -> Iterator[str]:
    probe.record("bystander")
    yield "b"
    probe.wait("flaky", 2)
    yield "y"


beside = sketch("S>a>c*>E S>b>d*>E", a=(flaky, AGAIN), b=bystander, c=upper, d=marked)
beside = both_modes(beside, "retract.beside")


def test_only_the_producer_and_its_descendants_run_again(backend, trigger):
    run = backend.submit(beside[trigger], "x", stream=True)
    events = []
    for event in run.events(output=True):
        events.append(event)
        if {"c", "d"} <= {each.node for each in events}:
            probe.record("read")
    assert valid(events) == {"c": [{"c": "NEW"}, {"c": "ER"}], "d": [{"d": "b!"}, {"d": "y!"}]}
    assert [len(probe.values(name)) for name in ("flaky", "upper", "bystander", "marked")] == [2, 2, 1, 1]


def by_age(chunks: Iterator[str]) -> str:
    return "b" if next(chunks) == "old" else "c"


rerouted = sketch("S>a b>E c>E", a=(flaky, AGAIN), b=upper, c=marked).add_branch("a", by_age, ["b", "c", END])
rerouted = both_modes(rerouted, "retract.rerouted")


def test_a_route_that_was_chosen_on_void_chunks_is_chosen_again(backend, trigger):
    run = backend.submit(rerouted[trigger], "x", stream=True)
    assert read_until(StreamRetracted, run.stream())[0] == ["OLD"]
    assert list(run.stream()) == ["new!", "er!"]


def first_only(chunks: Iterator[str]) -> str:
    return next(chunks)


hasty = sketch("S>a>b>E", a=(flaky, AGAIN), b=first_only).compile("retract.hasty")


def test_a_result_that_was_made_of_void_chunks_is_void(backend):
    run = backend.submit(hasty, "x", stream=True)
    assert read_until(StreamRetracted, run.stream())[0] == ["old"]
    assert list(run.stream()) == ["new"]


def test_retrying_a_failed_run_retracts_what_it_had_streamed(backend):
    run = backend.submit(broken["awatchful"], "x", stream=True)
    read_until(NodeFailed, run.stream())
    assert drain(run.retry().stream()) == ["new", "er"]
    assert valid(run.events(output=True)) == {"b": ["new", "er"]}


halted = sketch("S>a>b>E", a=steady, b=forward).compile("retract.halted")


def test_what_was_shown_before_a_cancel_can_be_read_again_and_is_marked_as_partial(backend):
    run = backend.submit(halted, "x", stream=True)
    with suppress(RunCancelled):
        for _ in run.stream():
            run.cancel()
    assert read_until(RunCancelled, backend.client.run(run.id).stream())[0] == ["p"]
    assert [event.kind for event in run.events(output=True)] == ["chunk", "run_cancelled"]
