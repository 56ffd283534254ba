"""What the store keeps in Redis, and what each operation costs there."""

import json
import queue
import random
import re
import threading
from pathlib import Path

import pytest
from fakeredis import TcpFakeServer
from support.redis_server import RedisServer
from support.redis_store import begin, claimed, opened, run_to_the_end, task, until

import orchestrator.store.redis
from orchestrator.protocol.attributes import Attributes
from orchestrator.protocol.records import (
    Charge,
    Claim,
    Commit,
    LimitSpec,
    Member,
    ScheduleRecord,
    Status,
    Submission,
    Timer,
    Value,
)
from orchestrator.store.redis import transport
from orchestrator.store.redis.keys import KINDS


@pytest.fixture
def embedded_url():
    with TcpFakeServer(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"redis://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
        thread.join()


def kinds_in(client, namespace):
    return {key.decode().split(":")[2] for key in client.keys(f"{namespace}:*")}


@pytest.mark.parametrize("server", ["redis_url", "embedded_url"])
@pytest.mark.parametrize("ending", ["delete", "expire", "delete_thread"])
def test_a_run_that_used_every_kind_of_key_leaves_none(request, namespace, server, ending):
    with opened(request.getfixturevalue(server), namespace=namespace, window=4) as (store, client):
        heard = queue.SimpleQueue()
        store.watch_log("r", heard.put)
        store.register(Member("w", "worker", ["g"], ["q"], 4))
        limits = [LimitSpec("api", 1, 100, 3600)]
        begin(
            store,
            "r",
            *(task(name, limits=limits, group="step") for name in "abcdefgh"),
            task("feed", queue=None),
            thread="chat",
            records={"head": "1"},
            values={"v": Value("1"), "~state": Value("patch", "~base"), "~base": Value("whole")},
            history=["step"],
            interrupts={"q": "?"},
            timers={"t": Timer(3600, "ring")},
            replies={"request": "yes"},
            thread_state="~state",
            stranded="why",
        )
        first = claimed(store, "r", "a")
        store.charge("r", Charge("call", {"model calls m": 1}))
        for name in "bc":
            assert store.claim(Claim("r", name, name), "w") is None
        seen = kinds_in(client, namespace)
        assert store.put_entries("memory", {"a": "1"}, ttl=3600, claim=first)
        assert store.renew([first]) == []
        assert store.report(first, 1, message="result", final=True)
        store.post("r", "request", "cancel")
        labelled = Attributes(labels={"plan": "pro"}, priority=1)
        turn = Submission("next", "g", "digest", "input", thread="chat", attributes=labelled)
        assert store.put_schedule(ScheduleRecord("nightly", "v1", "text", 4e9), None, [turn])
        assert heard.get(timeout=10) == store.log("r", 0)
        assert set(store.values("r", ["~state"])) == set(store.thread_values("g", "chat", ["~state"]))
        assert (store.backlog(), store.resend("q", None), len(store.tasks("r"))) == ({"q": 6}, [], 9)
        assert [member.id for member in store.members()] == ["w"]
        assert store.thread("g", "chat").queued == ["next"]
        assert [run.id for run in store.runs(graph="g", thread="chat")] == ["next", "r"]
        store.warnings()
        seen |= kinds_in(client, namespace)

        retention = 0 if ending == "expire" else 3600
        for _ in range(2):
            lease = store.lease(["g"], 5)
            store.extend(lease)
            assert store.commit(lease, Commit(Status.CANCELLED, hold_thread=False, retention=retention)) == []
        unseen = {kind for kinds in KINDS.values() for kind in kinds} - seen - kinds_in(client, namespace)
        assert unseen == {  # These have test files of their own.
            *("staging", "staged", "committing", "inline", "attached"),
            *("quota-lane", "quota-rotation", "quota-tenants", "quota-due", "quota-rates"),
        }
        assert store.lease(["g"], 0.01) is None

        store.retire("w")
        store.delete_schedule("nightly")
        store.clear_entries("memory")
        assert store.sweep().next_due is None
        if ending == "delete":
            assert store.delete("r") and store.delete("next")
        if ending != "delete_thread":
            assert kinds_in(client, namespace) == {
                "graphs",
                "quota-uses",
                "thread",
                "threads",
                "thread-values",
                "totals",
            }
        assert store.delete_thread("g", "chat")
        assert kinds_in(client, namespace) == {"graphs", "quota-uses", "totals"}
        assert client.ttl(f"{namespace}:store:quota-uses:api") > 0


def test_every_kind_of_key_is_declared_and_documented():
    declared = {kind for kinds in KINDS.values() for kind in kinds}
    paths = Path(orchestrator.store.redis.__path__[0]).rglob("*.lua")
    scripts = "".join(path.read_text() for path in paths if path.stem != "queues")  # Those are the broker's.
    assert set(re.findall(r"\bkey\('([\w-]+)'", scripts)) == declared
    manual = (Path(__file__).parents[3] / "docs" / "reference" / "storage.md").read_text()
    assert [kind for kind in declared if not re.search(f"`{kind}[`:]", manual)] == []


def test_namespaces_and_databases_do_not_see_each_other(redis_url, namespace):
    with (
        opened(redis_url, namespace=namespace) as (store, _),
        opened(redis_url, namespace=f"{namespace}:store:run") as (nested, _),
        opened(redis_url.removesuffix("0") + "1", namespace=namespace) as (beside, _),
    ):
        heard = queue.SimpleQueue()
        store.watch_log("r", heard.put)
        for other in (nested, beside):
            begin(other, "r", task("a"), log=["theirs"], again=True)
        assert (store.runs(), store.backlog(), store.lease(["g"], 0)) == ([], {}, None)
        assert store.submit(Submission("store:graphs", "g", "digest", "input")).verdict == "created"
        store.lease(["g"], 0)
        begin(store, "r", log=["ours"])
        assert [entry.text for entry in heard.get(timeout=10)] == ["ours"]


def test_ids_that_join_to_the_same_text_stay_apart(redis_url, namespace):
    pairs = [("a:b", "c"), ("a", "b:c"), ("a", ""), ("a:", ""), ("a", "\0\xff\xfe\ud800*"), ("1:a", "b")]
    with opened(redis_url, namespace=namespace) as (store, _):
        store.register(Member("boss", "coordinator", [graph for graph, _ in pairs]))
        for graph, thread in pairs:
            run_id = repr((graph, thread)) + thread
            store.submit(Submission(run_id, graph, "digest", "input", {"~v": Value(run_id, thread)}, thread))
        for graph, thread in pairs:
            run_id = repr((graph, thread)) + thread
            assert store.thread(graph, thread).turn == run_id
            assert store.thread_values(graph, thread, ["~v"]) == {"~v": Value(run_id, thread)}
            assert [run.thread for run in store.runs(graph=graph, thread=thread)] == [thread]


def test_a_step_of_one_kilobyte_takes_under_two_and_a_half(redis_url, namespace):
    text = random.Random(0)

    def event(kind, step):
        return json.dumps({"kind": kind, "node": "append", "step": step, "attempt": 1, "task": f"{step}/0"})

    with opened(redis_url, namespace=namespace) as (store, client):
        begin(store, "r", task("0"))
        for step in range(200):
            value = Value(text.randbytes(512).hex(), f"state-{step - 1}")
            claim = claimed(store, "r", str(step))
            values = {f"state-{step}": value}
            store.report(
                claim, 1, log=[event("node_finished", step)], values=values, message="ok", final=True
            )
            commit = Commit(Status.RUNNING, drop=[str(step)], start=[task(str(step + 1))])
            commit.log, commit.history = [event("step_started", step)], [event("checkpoint", step)]
            store.commit(store.lease(["g"], 0), commit)
        stored = sum(client.memory_usage(key, samples=0) for key in client.keys(f"{namespace}:*"))
    assert 200 * 1024 < stored < 200 * 2500


def commands_run(client, action):
    client.config_resetstat()
    action()
    return sum(stats["calls"] for stats in client.info("commandstats").values())


def test_hot_operations_take_one_round_trip_whatever_the_width(monkeypatch):
    trips, exchange = [], transport._exchange
    monkeypatch.setattr(transport, "_exchange", lambda *a, **k: trips.append(1) or exchange(*a, **k))

    def cost(width):
        with RedisServer() as server, opened(server.url) as (store, client):
            run_to_the_end(store, "loads-the-scripts")
            begin(store, "r", *(task(str(n), group="step") for n in range(width)), log=["entry"] * width)

            def one_result():
                store.report(claimed(store, "r", "0"), 1, log=["chunk"], message="result", final=True)
                assert len(store.commit(store.lease(["g"], 5), Commit(Status.RUNNING, drop=["0"]))) == 1

            trips.clear()
            return commands_run(client, one_result), len(trips)

    narrow, wide = cost(40), cost(10_000)
    assert narrow == wide
    assert wide[1] == 4


def test_sweeps_and_pages_cost_the_same_however_many_runs_are_paused():
    with RedisServer() as server, opened(server.url) as (store, client):

        def costs(first, last):
            for n in range(first, last):
                begin(store, str(n), status=Status.PAUSED, interrupts={"q": "?"})
            store.sweep()
            middle = store.run(str(last // 2))
            assert len(store.runs(before=middle, limit=10)) == 10
            return commands_run(client, store.sweep), commands_run(
                client, lambda: store.runs(before=middle, limit=10)
            )

        assert costs(0, 30) == costs(30, 500)


def test_one_sweep_finishes_more_than_a_batch(redis_url, namespace):
    with opened(redis_url, namespace=namespace) as (store, _):
        begin(store, "r", timers={str(n): Timer(0, str(n)) for n in range(450)})
        assert store.sweep().next_due is None
        assert len(store.lease(["g"], 0).messages) == 450


def test_sweepers_are_called_only_for_what_is_soon_or_first(redis_url, namespace):
    with opened(redis_url, namespace=namespace) as (store, _):
        heard = []
        store.watch_due(lambda: heard.append("due"))

        def calls_sweepers(run_id, delay):
            heard.clear()
            store.watch_run(run_id, lambda: heard.append("committed"))
            begin(store, run_id, timers={"t": Timer(delay, "ring")})
            until(lambda: "committed" in heard)
            return "due" in heard

        delays = [600, 900, 300, 0, 0.9, 60]
        called = [calls_sweepers(str(delay), delay) for delay in delays]
        assert called == [True, False, True, True, True, False]
