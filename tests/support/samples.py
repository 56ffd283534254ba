"""Runs in every status and a thread: `populate` leaves them in a store, and `carry_on` finishes them.

The stored samples of each format hold what `populate` left. So a change here must suit the old samples.
"""

import secrets
import time
from collections.abc import Iterator
from datetime import date

from pydantic import BaseModel
from support.asking import answered, paused

from orchestrator import END, START, Context, Each, Graph, StateGraph, Status

CENTURY = 100 * 365 * 24 * 3600
THREAD = "a b:é/.."


class Ledger(BaseModel):
    lines: list[str] = []
    due: date | None = None


def split(text: str, ctx: Context) -> list[str]:
    ctx.state.due = date(2030, 1, 2)
    return text.split()


def check(word: str, ctx: Context) -> str:
    ctx.state.lines.append(word[:4])
    if word == "ask":
        receipt = ctx.once("charge", lambda: secrets.token_hex(4))
        count = ctx.interrupt(receipt, type=int, timeout=CENTURY / 2, save=(1, b"2"))
        return f"{receipt}*{count}{ctx.saved}"
    while word == "hang" and ctx.attempt == 1 and not ctx.cancelled:
        time.sleep(0.02)
    return word.upper()


def join(words: list[str]) -> Iterator[str]:
    yield from (f"{word};" for word in words)


def words(name, **options):
    inner = Graph(str, str).add_node("check", check).add_edge(START, "check").add_edge("check", END)
    graph = Graph(str, str, state=Ledger)
    graph.add_node("split", split).add_node("each", Each(inner)).add_node("join", join)
    graph.add_edge(START, "split").add_edge("split", "each").add_edge("each", "join").add_edge("join", END)
    return graph.compile(name, **options)


def reply(ledger: Ledger) -> None:
    ledger.lines.append(ledger.lines[-1].upper())


pregel, dag = words("pregel"), words("dag", trigger="all", interrupt_before=["join"])
chat = StateGraph(Ledger).add_node("reply", reply).add_edge(START, "reply").compile("chat")
GRAPHS = pregel, dag, chat
LONG = "x" * 300
"""Too long to travel inline."""


def populate(client):
    client.submit(pregel, f"a {LONG}", run_id="finished", stream=True).result(timeout=60)
    paused(client.submit(pregel, "a ask b", run_id="asking"))
    paused(client.submit(dag, "a b", run_id="held"))
    paused(cancelled := client.submit(dag, "a", run_id="cancelled"))
    cancelled.cancel()
    for text in "ab":
        client.submit(chat, Ledger(lines=[text]), run_id=f"turn-{text}", thread=THREAD).result(timeout=60)
    with client.submit(pregel, "a hang", run_id="running").events() as events:
        seen = []
        while (seen.count("node_started"), seen.count("scope_finished")) != (3, 1):
            seen.append(next(events).kind)


def carry_on(client):
    finished, asking, held, cancelled, running = (
        client.run(run_id, graph)
        for run_id, graph in zip(
            ["finished", "asking", "held", "cancelled", "running"],
            [pregel, pregel, dag, dag, pregel],
            strict=True,
        )
    )
    assert {run.id for run in client.runs(status=Status.PAUSED, graph=dag)} == {"held"}
    assert finished.result(timeout=0) == f"A;{LONG.upper()};"
    assert list(finished.stream()) == ["A;", f"{LONG.upper()};"]
    assert [each.nodes for each in finished.history()] == [[], ["split"], ["each"], ["join"]]
    assert finished.state(1) == Ledger(due=date(2030, 1, 2))
    assert finished.fork(1).result(timeout=60) == finished.result()

    (question,) = client.interrupts(graph=pregel)
    assert (question.run_id, question.node) == ("asking", "each/check") and question.deadline > time.time()
    assert answered(asking, 3) == f"A;{question.info}*3(1, b'2');B;"
    assert asking.state().lines == ["a", "ask", "b"]
    assert answered(held) == "A;B;" and answered(cancelled.retry()) == "A;"
    assert running.result(timeout=60) == "A;HANG;"
    for run, again in [(asking, 1), (held, 0), (running, 1)]:
        assert sum(event.attempt > 1 for event in run.events(kinds="node_started")) == again

    thread = client.thread(chat, THREAD)
    assert client.threads(chat) == [THREAD] and [run.id for run in thread.runs()] == ["turn-b", "turn-a"]
    assert client.submit(chat, Ledger(lines=["c"]), thread=THREAD).result(timeout=60).lines == list("aAbBcC")
