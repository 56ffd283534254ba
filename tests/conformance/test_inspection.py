"""What a client can see of a run's values, its attempts, the graphs and the fleet."""

import asyncio
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel, SecretStr
from support import probe
from support.backend import UNSERVED
from support.cluster import wait_until
from support.probe import PATIENCE

from orchestrator import (
    END,
    START,
    Chain,
    Context,
    Each,
    EdgeInfo,
    FieldChange,
    Graph,
    Interrupted,
    InvalidInput,
    Limit,
    NodeFailed,
    NodeInfo,
    Retry,
    RunConflict,
    StateGraph,
    UnknownGraph,
    to_jsonable,
)


def halve(number: int, ctx: Context) -> int:
    if number == 3 or (number == 2 and ctx.attempt == 1):
        raise ValueError(f"cannot halve {number}")
    return number // 2


def count(results: list) -> int:
    return len(results)


each = Each(halve, on_error="collect")
batch = (
    Chain(list[int], int)
    .append(each, key="halve", retry=Retry(2, delay=0))
    .append(count, key="count")
    .compile("inspect-batch")
)


class Login(BaseModel):
    user: str
    password: SecretStr
    notes: str = ""


def greet(login: Login) -> str:
    return f"{login.user}:{len(login.password.get_secret_value())}"


login = Chain(Login, str).append(greet).compile("inspect-login")


@dataclass
class Tally:
    seen: list[str] = field(default_factory=list)


def first(state: Tally, ctx: Context) -> None:
    state.seen.append(ctx.interrupt("which?"))


def second(state: Tally) -> None:
    state.seen.append("second")


builder = StateGraph(Tally)
builder.add_node("first", first)
builder.add_node("second", second)
builder.add_edge(START, "first")
builder.add_edge("first", "second")
builder.add_edge("second", END)
tally = builder.compile("inspect-tally")


def spell(text: str):
    yield from text


def shout(text: str) -> dict:
    return {"loud": text.upper()}


def refuse(both: dict) -> str:
    raise RuntimeError("no")


builder = Graph(str, str)
builder.add_node("spell", spell, output_key="spelt")
builder.add_node("shout", shout)
builder.add_node("refuse", refuse)
for key in ("spell", "shout"):
    builder.add_edge(START, key)
    builder.add_edge(key, "refuse")
builder.add_edge("refuse", END)
fan_in = builder.compile("inspect-fan-in")


def remember(text: str, ctx: Context) -> str:
    ctx.state.seen.append(text)
    return text + "!"


stateful = Chain(str, str, state=Tally).append(remember).append(remember).compile("inspect-stateful")
stuck = Chain(str, dict).append(shout, queue=UNSERVED).compile("inspect-stuck")


def test_attempts_show_values_and_handled_failures_in_pages(backend):
    run = backend.submit(batch, [8, 2, 3])
    assert run.result(PATIENCE) == 3
    attempts = run.attempts()
    halves = sorted((a.items, a.attempt, a.outcome, a.input()) for a in run.attempts("halve"))
    assert halves == [
        ([0], 1, "finished", 8),
        ([1], 1, "failed", 2),
        ([1], 2, "finished", 2),
        ([2], 1, "failed", 3),
        ([2], 2, "failed", 3),
    ]
    assert sorted(a.output() for a in attempts if a.outcome == "finished") == [1, 3, 4]
    assert all(a.worker and a.queued <= a.started <= a.ended for a in attempts)
    failed = run.attempts(failed=True)
    assert len(failed) == 3
    for each in failed:
        assert (each.error.type, each.error.message) == ("ValueError", f"cannot halve {each.input()}")
        assert "in halve" in each.error.traceback
        with pytest.raises(RunConflict, match="no output"):
            each.output()
    paged = run.attempts(limit=2)
    while page := run.attempts(after=paged[-1].id, limit=2):
        paged += page
    assert paged == attempts
    assert "in halve" not in repr(list(run.events()))


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_nodes_input_is_shown_as_it_was_merged(backend, stream):
    run = backend.submit(fan_in, "ab", stream=stream)
    with pytest.raises(NodeFailed):
        run.result(PATIENCE)
    without_code = backend.client.run(run.id)
    assert without_code.input() == "ab"
    assert without_code.attempts("spell")[0].output() == "ab"
    assert without_code.attempts(failed=True)[-1].input() == {"spelt": "ab", "loud": "AB"}


def test_an_attempt_shows_the_state_that_it_began_with(backend):
    run = backend.submit(stateful, "a")
    run.result(PATIENCE)
    assert [(each.input(), each.state()) for each in run.attempts()] == [("a", Tally()), ("a!", Tally(["a"]))]
    stateless = backend.submit(batch, [8])
    stateless.result(PATIENCE)
    with pytest.raises(RunConflict, match="no state"):
        stateless.attempts()[0].state()


def test_a_state_graphs_attempts_show_the_state_and_who_asked(backend):
    run = backend.submit(tally, {"seen": ["given"]}, by="ada")
    with pytest.raises(Interrupted):
        run.result(PATIENCE)
    run.cancel(by="bo").cancel(by="again").retry(by="cy").resume("answer", by="di").result(PATIENCE)
    asked, answered, last = run.attempts()
    assert [each.outcome for each in (asked, answered, last)] == ["asked", "finished", "finished"]
    assert asked.input() == answered.input() == Tally(["given"])
    assert answered.output() == last.input() == Tally(["given", "answer"])
    assert last.output() == run.result()
    fork = run.fork(1, by="ed")
    fork.result(PATIENCE)
    with pytest.raises(RunConflict, match="fork"):
        fork.input()
    asks = [[tuple(e.data.values()) for e in each.events(kinds=["requested"])] for each in (run, fork)]
    assert asks == [[("submit", "ada"), ("cancel", "bo"), ("retry", "cy")], [("submit", "ed")]]


@pytest.mark.parametrize("typed", [False, True])
def test_a_secret_stays_masked_and_a_large_value_is_not_copied(backend, typed):
    given = {"user": "ada", "password": "hunter2", "notes": "long " * 1000}
    run = backend.submit(login, Login(**given)) if typed else backend.submit("inspect-login", given)
    assert run.result(PATIENCE) == "ada:7"
    for handle in (run, backend.client.run(run.id)):
        for value in (handle.input(), handle.attempts()[0].input()):
            assert to_jsonable(value) == given | {"password": "**********"}
            assert "hunter2" not in repr(value)
    assert sum(len(entry.text) for entry in backend.client._session.store.log(run.id, 0)) < 1000


def test_the_input_of_a_run_that_has_not_begun(backend):
    run = backend.submit(login, {"user": "ada", "password": "x"}, delay=3600)
    assert run.input() == {"user": "ada", "password": "**********"}
    assert run.attempts() == list(run.events(follow=False)) == []


def test_graphs_have_their_structure_and_schemas(backend):
    found = {each.name: each for each in backend.client.graphs()}
    assert found["inspect-batch"].nodes == [NodeInfo("halve", "each"), NodeInfo("count", "task")]
    assert EdgeInfo("first", "second", "edge") in found["inspect-tally"].edges
    assert list(found["inspect-tally"].state_schema["properties"]) == ["seen"]
    described = backend.client.graph("inspect-login")
    assert described.input_schema["required"] == ["user", "password"]
    assert (described.output_schema, described.state_schema) == ({"type": "string"}, None)
    assert described.coordinators == 1 <= described.workers
    with pytest.raises(InvalidInput, match="at password: this field is required"):
        described.check_input({"user": "ada"})
    with pytest.raises(UnknownGraph):
        backend.client.graph("inspect-typo")


def test_status_and_obstacles_say_what_a_run_waits_for(backend):
    run = backend.submit(stuck, "a")
    if backend.cluster is None:
        run.result(PATIENCE)
        assert run.obstacles() == backend.client.status().problems == []
        assert backend.client.status().runs["succeeded"] == 1
        return
    assert "serves the queue unserved" in wait_until(run.obstacles)[0]
    status = backend.client.status()
    assert any("No worker serves the queue unserved" in text for text in status.problems)
    assert {each.role for each in status.members} == {"coordinator", "worker"}


def test_interrupts_and_threads_are_paged(backend, namespace):
    client = backend.client
    for thread in "abc":
        with pytest.raises(Interrupted):
            backend.invoke(tally, {}, thread=thread, tenant=namespace)
    assert client.threads(tally, tenant=namespace, after="a", limit=1) == ["b"]
    [one], rest = client.interrupts(tenant=namespace, limit=1), client.interrupts(tenant=namespace)[1:]
    assert client.interrupts(tenant=namespace, after=one.cursor) == rest != []
    client.run(one.run_id).resume("answered meanwhile")
    assert client.interrupts(tenant=namespace, after=one.cursor) == rest
    assert client.interrupts(tenant=f"{namespace}-other", after=rest[0].cursor) == []
    client.erase(tenant=namespace)


def test_an_async_client_sees_the_same(backend):
    async def main():
        client = backend.client.as_async()
        run = await client.submit(batch, [8])
        await run.result(PATIENCE)
        [attempt] = await run.attempts("halve")
        assert (await run.input(), await attempt.ainput(), await attempt.aoutput()) == ([8], 8, 4)
        assert await client.graph(batch) == backend.client.graph(batch)
        assert (await client.status()).runs["succeeded"]

    asyncio.run(main())


def test_an_attempt_shows_what_it_changed_in_the_state(backend):
    run = backend.submit(stateful, "a")
    run.result(PATIENCE)
    added = [[FieldChange(["seen", index], "added", after=text)] for index, text in enumerate(["a", "a!"])]
    assert [each.changes() for each in run.attempts()] == added
    assert [each.output() for each in run.attempts()] == ["a!", "a!!"]

    run = backend.submit(tally, {})
    with pytest.raises(Interrupted):
        run.result(PATIENCE)
    run.resume("a").result(PATIENCE)
    assert [each.changes() for each in run.attempts()][:2] == [[], added[0]]


def test_history_is_read_in_pages(backend):
    run = backend.submit(stateful, "a")
    run.result(PATIENCE)
    steps = run.history()
    assert len(steps) == 3
    for offset, limit in [(0, 0), (0, 2), (1, None), (2, 5), (9, 1)]:
        assert run.history(offset=offset, limit=limit) == steps[offset:][:limit]
    with pytest.raises(InvalidInput, match="whole numbers"):
        run.history(offset=-1)


def hold(_: None, ctx: Context) -> bool:
    probe.wait("free")
    return ctx.interrupt("ok?", type=bool)


_LIMITS = [Limit("inspect-own", 1, per_tenant=True), Limit("inspect-rate", rate=1000, per=3600)]
limited = Chain(None, bool).append(hold, limits=_LIMITS).compile("inspect-limited")


def test_limits_counts_and_an_answers_schema_are_shown(backend):
    def use(tenant):
        found = backend.client.limits(tenant=tenant)
        return [(each.name, each.running, each.started) for each in found if each.graphs == [limited.name]]

    run = backend.submit(limited, None, tenant="inspector")
    wait_until(lambda: use("inspector") == [("inspect-own", 1, 0), ("inspect-rate", 1, 1)])
    assert use(None) == [("inspect-own", 0, 0), ("inspect-rate", 1, 1)]
    probe.open_gate("free")
    with pytest.raises(Interrupted):
        run.result(PATIENCE)
    assert use("inspector") == [("inspect-own", 0, 0), ("inspect-rate", 0, 1)]
    assert {status for status, count in backend.client.counts(limited).items() if count} == {"paused"}
    [question] = run.interrupts()
    assert (question.graph, question.answer_schema) == (limited.name, {"type": "boolean"})
