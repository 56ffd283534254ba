"""What tenants do not share, how their runs are found, and how they are erased."""

import time
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel
from support.asking import paused, waiting
from support.probe import PATIENCE

from orchestrator import (
    END,
    START,
    Chain,
    Context,
    InvalidId,
    InvalidInput,
    RunConflict,
    Schedule,
    StateGraph,
    ThreadBusy,
    UnknownRun,
)


def who(given: str, ctx: Context) -> list:
    if given == "ask":
        ctx.interrupt("ok?")
    if given == "wait":
        ctx.receive("never")
    return [given, ctx.tenant, ctx.labels]


echo = Chain(str, list).append(who).compile(name="tenants.echo")


class Chat(BaseModel):
    said: list[str] = []


def listen(state: Chat, ctx: Context) -> None:
    if state.said[-1] == "wait":
        ctx.receive("never")


def chat_graph():
    graph = StateGraph(Chat)
    graph.add_node("listen", listen)
    graph.add_edge(START, "listen")
    graph.add_edge("listen", END)
    return graph.compile(name="tenants.chat")


chat = chat_graph()


@pytest.fixture
def tenants(namespace):
    """Two of the names could stand in an id, and two could not."""
    return [namespace, f"{namespace}.2", f"{namespace}~", f"Ünï/../{namespace} *"]


def test_tenants_may_choose_the_same_run_id(backend, tenants, namespace):
    client, owners = backend.client, [None, *tenants]
    runs = [backend.submit(echo, f"of {tenant}", tenant=tenant, run_id=namespace) for tenant in owners]
    assert [run.id for run in runs[:2]] == [namespace, f"{namespace}~{namespace}"]
    for tenant, run in zip(owners, runs, strict=True):
        assert run.result(PATIENCE) == [f"of {tenant}", tenant, {}]
        assert client.run(run.id).id == client.run(namespace, tenant=tenant).id == run.id
        assert backend.submit(echo, f"of {tenant}", tenant=tenant, run_id=run.id).id == run.id
        with pytest.raises(RunConflict):
            backend.submit(echo, "other", tenant=tenant, run_id=namespace)
    with pytest.raises(UnknownRun):
        client.run(runs[1].id, tenant=tenants[1])
    for tenant in (None, tenants[1]):
        with pytest.raises(InvalidId):
            backend.submit(echo, "forged", tenant=tenant, run_id=runs[1].id)
    with pytest.raises(InvalidId):
        runs[2].fork(0, run_id=f"{tenants[0]}~forged")


def test_tenants_may_use_the_same_thread_id(backend, tenants, namespace):
    client, owners = backend.client, [None, *tenants]
    for turn in ("a", "b"):
        for tenant in owners:
            backend.invoke(chat, {"said": [f"{turn} {tenant}"]}, tenant=tenant, thread=namespace)
    client.thread(chat, namespace, tenant=tenants[0]).update({"said": ["c"]})
    client.thread(chat, namespace, tenant=tenants[1]).delete()
    for tenant in owners:
        thread = client.thread(chat, namespace, tenant=tenant)
        said = {tenants[1]: []}.get(tenant, [f"a {tenant}", f"b {tenant}", *["c"] * (tenant == tenants[0])])
        assert (thread.state() or Chat()).said == said
        assert [(each.tenant, each.thread) for each in thread.runs()] == [(tenant, namespace)] * len(said)
        assert (namespace in client.threads(chat, tenant=tenant)) == bool(said)


def test_runs_are_found_by_any_combination_of_filters(backend, tenants):
    client, (acme, other, *_) = backend.client, tenants
    pro, free = {"plan": "pro", "of": acme}, {"plan": "free", "of": acme}
    runs = [
        backend.submit(echo, given, tenant=tenant, labels=labels)
        for given, tenant, labels in [
            ("x", acme, pro),
            ("ask", acme, pro),
            ("x", acme, free),
            ("ask", other, pro),
        ]
    ]
    assert runs[0].result(PATIENCE) == ["x", acme, pro]
    paused(runs[1]), paused(runs[3])
    runs.append(runs[0].fork(0))
    assert runs[4].result(PATIENCE) == ["x", acme, pro]
    assert runs[4].summary().parent == runs[0].id
    created = [run.summary().created for run in runs]

    def found(**filters):
        return [[run.id for run in runs].index(each.id) for each in client.runs(**filters)]

    assert found(tenant=acme) == [4, 2, 1, 0]
    assert found(labels=pro) == [4, 3, 1, 0]
    assert found(tenant=acme, labels={"plan": "pro"}, status="paused", graph=echo) == [1]
    assert found(tenant=acme, graph=chat) == found(tenant=acme, labels={"plan": ""}) == []
    assert found(labels={"of": acme}, since=created[1], until=created[4]) == [3, 2, 1]
    assert found(tenant=acme, before=runs[2].id, limit=1) == [1]
    assert found(tenant=acme, since=datetime.fromtimestamp(time.time() + 99, UTC)) == []
    assert found(parent=runs[0].id) == [4]
    assert [each.run_id for each in client.interrupts(tenant=acme)] == [runs[1].id]
    assert len(set(client.runs(tenant=acme))) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tenant": ""}, "not a valid tenant"),
        ({"tenant": 7}, "not a valid tenant"),
        ({"tenant": "a\nb"}, "not a valid tenant"),
        ({"labels": ["a"]}, "labels= takes a dict"),
        ({"labels": {"a=b": "c"}}, "label's key"),
        ({"labels": {"count": 1}}, "'count' must be a string"),
        ({"labels": dict.fromkeys(map(str, range(33)), "")}, "up to 32"),
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": "high"}, "from -100 to 100"),
        ({"thread": "t", "delay": 1, "if_busy": "reject"}, "joins its thread later"),
    ],
)
def test_a_wrong_option_is_refused_by_name(backend, options, cause):
    with pytest.raises((InvalidId, InvalidInput), match=cause):
        backend.submit(echo, "x", **options)


def test_a_thread_is_deleted_with_its_forks_only_when_asked(backend, namespace):
    thread = backend.client.thread(chat, "t", tenant=namespace)
    turn = backend.submit(chat, {"said": ["secret"]}, tenant=namespace, thread="t")
    turn.result(PATIENCE)
    fork = turn.fork(0)
    fork.result(PATIENCE)
    unfinished = fork.fork(0, {"said": ["secret", "wait"]})
    turn.delete()
    fork.delete()
    assert [each.id for each in thread.forks()] == [unfinished.id]
    holder = backend.submit(chat, {"said": ["wait"]}, tenant=namespace, thread="t")
    with pytest.raises(ThreadBusy):
        thread.delete(forks=True)
    waiting(holder)
    holder.cancel()
    thread.delete()
    assert [each.id for each in backend.client.runs(tenant=namespace)] == [unfinished.id]
    thread.delete(forks=True)
    assert backend.client.runs(tenant=namespace) == []


def test_erase_removes_all_of_one_tenant_and_nothing_of_another(backend, tenants):
    client = backend.client
    for tenant in tenants[:2]:
        backend.invoke(chat, {"said": ["a"]}, tenant=tenant, thread="done")
        waiting(backend.submit(chat, {"said": ["wait"]}, tenant=tenant, thread="busy", then=echo))
        backend.submit(chat, {"said": ["queued"]}, tenant=tenant, thread="busy")
        paused(backend.submit(echo, "ask", tenant=tenant))
        backend.submit(echo, "x", tenant=tenant, delay=999)
        client.put_schedule(Schedule("nightly", echo, cron="0 3 1 1 *", input="x", tenant=tenant))

    def kept(tenant):
        found = (
            client.runs,
            client.interrupts,
            client.schedules,
            lambda tenant: client.threads(chat, tenant=tenant),
        )
        return [len(each(tenant=tenant)) for each in found]

    client.erase(tenant=tenants[0])
    assert [kept(tenant) for tenant in tenants[:2]] == [[0, 0, 0, 0], [5, 1, 1, 2]]
    with pytest.raises(InvalidId):
        client.erase(tenant=None)
    client.erase(tenant=tenants[1])


def test_a_run_that_is_looked_up_without_its_tenant_gets_a_hint(backend):
    with pytest.raises(UnknownRun, match="name the tenant too"):
        backend.client.run("absent")


def test_a_graphs_name_cannot_lead_to_a_tenants_threads(backend):
    client, name = backend.client, "acme~tenants.chat"
    with pytest.raises(InvalidId, match="'~'"):
        client.thread(name, "t")
    with pytest.raises(InvalidId, match="'~'"):
        client.threads(name)
    with pytest.raises(InvalidId, match="'~'"):
        client.runs(graph=name, thread="t")
