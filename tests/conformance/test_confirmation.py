"""Nothing that a consumer makes of chunks which are later retracted outlasts its attempt."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import pytest
from support import probe
from support.asking import paused
from support.backend import SINGLE
from support.sketch import sketch

from orchestrator import Context, NodeFailed, Retry, resource, testing


@dataclass
class Notes:
    text: str = ""


@resource(scope="task")
def transaction():
    yield (written := [])
    probe.record("lasting", *written)


@resource(scope="task")
async def atransaction():
    yield (written := [])
    probe.record("lasting", *written)


def lasting(text):
    probe.record("lasting", text)


async def alasting(text):
    lasting(text)


async def awrite(ctx, text):
    (await ctx.aresource(atransaction)).append(text)


WAITS = {
    "state": lambda ctx, text: ctx.state and lasting(text),
    "copy_state": lambda ctx, text: ctx.copy_state() and lasting(text),
    "idempotency_key": lambda ctx, text: ctx.idempotency_key and lasting(text),
    "memory": lambda ctx, text: ctx.memory.put("order", text) or lasting(text),
    "records": lambda ctx, text: ctx.records.put({"order": text}) or lasting(text),
    "thread_records": lambda ctx, text: ctx.thread_records.put({"order": text}) or lasting(text),
    "once": lambda ctx, text: ctx.once("order", lambda: lasting(text)),
    "aonce": lambda ctx, text: ctx.aonce("order", lambda: alasting(text)),
    "resource": lambda ctx, text: ctx.resource(transaction).append(text),
    "aresource": awrite,
}
"""The members of `Context` that wait for confirmation, each with a use whose effect lasts."""

ASYNC_ONLY = {"aonce", "aresource"}

NEEDS_NO_WAIT = {
    "are the same however it started": "run_id graph thread node step attempt options tenant labels tick",
    "are empty until a confirmed attempt has ended": "carry saved unread_questions",
    "end the attempt, with an outcome that is kept until the task is confirmed": "interrupt sleep receive",
    "reads a turn that is over": "turn_events",
    "are about this attempt alone": "cancelled emit log wait",
}


def test_every_member_of_the_context_waits_for_confirmation_or_has_a_reason_not_to():
    members = {name for name in dir(testing.context()) if not name.startswith("_")} - {"emitted", "slept"}
    assert sorted(members) == sorted([*WAITS, *" ".join(NEEDS_NO_WAIT.values()).split()]), (
        "If a new member's effect outlasts the attempt, or it reads what earlier tasks may change, have it "
        "call the backend's wait_until_confirmed() and add it to WAITS. Otherwise add it to NEEDS_NO_WAIT."
    )


def draft(text: str, ctx: Context) -> Iterator[str]:
    """Its first attempt fails once the consumer has got as far as it can."""
    yield f"order {ctx.attempt}"
    if ctx.attempt == 1:
        probe.wait("stuck")
        raise ConnectionError


def until_stuck(backend, graph, **options):
    """Start a run, and let `draft` fail once the consumer has had the time to act on its chunk."""
    run = backend.submit(graph, "x", stream=True, thread=uuid.uuid4().hex, **options)
    probe.wait("read")
    backend.invoke(trivial)  # A whole run takes longer than the consumer's next few calls.
    probe.open_gate("stuck")
    return run


trivial = sketch("S>a>E", a=str.upper).compile("confirm.trivial")


def consume(chunks: Iterator[str], ctx: Context) -> str:
    probe.record("read", first := next(chunks))
    WAITS[ctx.options["use"]](ctx, first)
    return first


async def aconsume(chunks: AsyncIterator[str], ctx: Context) -> str:
    probe.record("read", first := await anext(chunks))
    if asyncio.iscoroutine(pending := WAITS[ctx.options["use"]](ctx, first)):
        await pending
    return first


async def swallow(chunks: AsyncIterator[str], ctx: Context) -> str:
    async def use():
        WAITS[ctx.options["use"]](ctx, first)

    probe.record("read", first := await anext(chunks))
    await asyncio.gather(use(), return_exceptions=True)
    return first


def pipeline(name, consumer, producer=draft, **options):
    graph = sketch("S>a>b>E", state=Notes, a=(producer, {"retry": Retry(delay=0)}), b=(consumer, options))
    return graph.compile(f"confirm.{name}")


pipelines = {node.__name__: pipeline(node.__name__, node) for node in (consume, aconsume, swallow)}


@pytest.mark.parametrize(
    ("node", "use"),
    [
        *(("consume", use) for use in WAITS if use not in ASYNC_ONLY),
        *(("aconsume", use) for use in WAITS),
        ("swallow", "once"),
    ],
)
def test_what_lasts_is_made_only_of_chunks_that_count(backend, node, use):
    run = until_stuck(backend, pipelines[node], options={"use": use})
    assert run.result(timeout=30) == "order 2"
    assert probe.values("read")[0] == "order 1" and probe.values("lasting") == ["order 2"]


def ask(chunks: Iterator[str], ctx: Context) -> list:
    probe.record("read", first := next(chunks))
    return [ctx.interrupt(first), ctx.attempt]


asking = pipeline("asking", ask)


def keyed_draft(text: str, ctx: Context) -> Iterator[str]:
    yield text
    probe.wait("stuck")
    yield ctx.idempotency_key


keyed_pipeline = pipeline("keyed", consume, keyed_draft)


def test_a_consumer_that_waits_for_its_key_lets_its_producer_have_one(backend):
    assert (
        until_stuck(backend, keyed_pipeline, options={"use": "idempotency_key"}).result(probe.PATIENCE) == "x"
    )


def test_nobody_is_asked_about_void_chunks_and_their_attempt_does_not_count(backend):
    run = until_stuck(backend, asking)
    paused(run)
    assert [event.data["info"] for event in run.events(kinds="interrupt_opened")] == ["order 2"]
    assert run.resume("yes").result(timeout=30) == ["yes", 2]


def slow(text: str) -> Iterator[str]:
    yield "p"
    probe.wait("go")
    yield "q"


def reads_all(chunks: Iterator[str]) -> str:
    probe.record("reading")
    return "".join(chunks)


def dawdles(chunks: Iterator[str]) -> str:
    probe.record("reading")
    probe.wait("go")
    return "".join(chunks)


hurried = {node.__name__: pipeline(node.__name__, node, slow, timeout=1) for node in (reads_all, dawdles)}
clock = sketch("S>a>E", a=(lambda text: probe.wait("never"), {"timeout": 1})).compile("confirm.clock")


def test_a_timeout_counts_a_consumer_s_own_time_and_not_its_wait_for_chunks(backend):
    reading, dawdling = (backend.submit(graph, "x", stream=True) for graph in hurried.values())
    probe.wait("reading", 2)
    with pytest.raises(NodeFailed, match="no result within 1 s"):
        backend.invoke(clock)  # So each consumer has run for longer than its timeout.
    probe.open_gate("go")
    assert reading.result(timeout=30) == "pq"
    with pytest.raises(NodeFailed, match=r"'b'.*no result within 1 s"):
        dawdling.result(timeout=30)


def letters(text: str) -> Iterator[str]:
    yield from text


def records(chunks: Iterator[str], ctx: Context) -> Iterator[str]:
    ctx.once("begin", lambda: probe.record(ctx.node))
    yield from chunks


row = sketch("S>a>b>c>E", a=letters, b=records, c=records)
cramped = sketch("S>row>E", row=(row, {"queue": SINGLE})).compile("confirm.cramped")


def test_consumers_that_wait_need_only_one_slot(one_slot):
    assert one_slot.invoke(cramped, "xyz", stream=True) == "xyz"
    assert probe.calls() == ["row/b", "row/c"]
