"""What the store does when Redis, a connection or a record breaks."""

import multiprocessing
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from support.redis_dump import contents
from support.redis_server import DURABLE, RedisServer
from support.redis_store import begin, claimed, opened, run_to_the_end, task, until

from orchestrator.errors import StoreFull, StoreUnavailable, UnreadableRecord
from orchestrator.protocol.format import FORMAT
from orchestrator.protocol.records import (
    Cancellation,
    Claim,
    Commit,
    LimitSpec,
    Member,
    Status,
    Submission,
    Timer,
    Value,
)
from orchestrator.store.redis import transport


@pytest.fixture
def own():
    """A store on a server that the test may break."""
    with RedisServer(*DURABLE) as server, opened(server.url) as (store, client):
        yield store, client, server


def test_a_restart_keeps_runs_claims_and_a_blocked_lease(own):
    store, client, server = own
    begin(store, "r", task("a"), records={"head": "1"})
    claim = claimed(store, "r", "a")
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(store.lease, ["g"], 30)
        until(lambda: client.info("clients")["blocked_clients"])
        server.restart()
        assert store.report(claim, 1, log=["chunk"], message="result", final=True)
        lease = blocked.result()
    assert ([message.text for message in lease.messages], lease.records) == (["result"], {"head": "1"})
    assert [entry.text for entry in store.log("r", 0)] == ["started a", "chunk"]


def test_an_outage_is_an_error_that_passes(own, monkeypatch):
    store, _, server = own
    monkeypatch.setattr(transport, "RETRY_SECONDS", 0.1)
    run_to_the_end(store)
    server.kill()
    with pytest.raises(StoreUnavailable, match=str(server.port)):
        store.run("r")
    heard = queue.SimpleQueue()
    store.watch_log("next", heard.put)

    server.restart()
    assert heard.get(timeout=10) == []
    assert store.run("r").status is Status.SUCCEEDED


def test_scripts_come_back_after_a_flush(own):
    store, client, _ = own
    run_to_the_end(store, "before")
    client.script_flush()
    run_to_the_end(store, "after")


def test_watchers_share_a_connection_and_hear_of_its_loss(own):
    store, client, _ = own
    logs, runs = queue.SimpleQueue(), queue.SimpleQueue()
    assert client.client_list("pubsub") == []
    stops = [store.watch_log(f"other-{n}", lambda entries: None) for n in range(100)]
    stops += [store.watch_log("r", logs.put), store.watch_run("r", lambda: runs.put("changed"))]

    assert client.client_kill_filter(_type="pubsub") == 1
    assert (logs.get(timeout=10), runs.get(timeout=10)) == ([], "changed")
    begin(store, "r", log=["one", "two"])
    assert logs.get(timeout=10) == store.log("r", 0)

    for stop in stops:
        stop()
    until(lambda: not client.pubsub_channels())


def test_a_watcher_may_raise_or_watch(own):
    store, _, _ = own
    heard = queue.SimpleQueue()
    store.watch_run("r", lambda: 1 / 0)
    store.watch_run("r", lambda: store.watch_log("s", heard.put))
    begin(store, "r")
    assert heard.get(timeout=10) == []
    begin(store, "s", log=["entry"])
    assert heard.get(timeout=10) == store.log("s", 0)


def test_a_write_whose_reply_is_lost_counts_once(own, monkeypatch):
    store, _, _ = own
    exchange = transport._exchange

    def lose_reply(*arguments, **options):
        monkeypatch.setattr(transport, "_exchange", exchange)
        exchange(*arguments, **options)
        raise redis.ConnectionError("reset")

    def repeated(method, *arguments, **options):
        monkeypatch.setattr(transport, "_exchange", lose_reply)
        return method(*arguments, **options)

    assert repeated(store.submit, Submission("r", "g", "digest", "input")).verdict == "repeated"
    commit = Commit(Status.RUNNING, start=[task("a"), task("b")], log=["step"])
    assert [sent.task_id for sent in repeated(store.commit, store.lease(["g"], 0), commit)] == ["a", "b"]
    claim = Claim("r", "a", "token")
    assert repeated(store.claim, claim, "w") == ("spec a", 2)
    assert repeated(store.report, claim, 1, log=["chunk"], message="result", final=True)
    assert repeated(store.post, "r", "request", "pause")

    assert [entry.text for entry in store.log("r", 0)] == ["step", "started a", "chunk"]
    assert [message.text for message in store.lease(["g"], 0).messages] == ["result", "pause"]


def test_a_coordinator_that_dies_holding_the_ring_delays_nobody(own):
    store, client, _ = own
    store.submit(Submission("r", "g", "digest", "input"))
    assert client.lpop("orchestrator:store:bell:g") is not None
    client.config_set("slowlog-log-slower-than", 0)
    assert store.lease(["g"], 30).run.id == "r"
    # Redis logs a BLPOP only if it was served.
    assert any(entry["command"].startswith(b"BLPOP") for entry in client.slowlog_get(100))


def test_a_full_redis_refuses_whole_writes_and_lets_room_be_made(own):
    store, client, _ = own
    run_to_the_end(store, "old")
    begin(store, "r", task("a"), task("b"))
    claim = claimed(store, "r", "a")
    store.post("r", "request", "news")
    lease = store.lease(["g"], 0)
    commit = Commit(Status.PAUSED, drop=["a"], log=["entry"], values={"v": Value("1")})

    before = contents(client)
    client.config_set("maxmemory", 1)
    for write in (
        lambda: store.submit(Submission("new", "g", "digest", "input")),
        lambda: store.post("r", "another", "news"),
        lambda: store.commit(lease, commit),
        lambda: store.claim(Claim("r", "b", "token"), "w"),
        lambda: store.report(claim, 1, message="result", final=True),
    ):
        with pytest.raises(StoreFull, match="maxmemory"):
            write()
        assert contents(client) == before
    assert store.renew([claim]) == []
    assert "no run can advance" in store.warnings()[0]
    store.register(Member("w", "worker", ["g"]))
    assert [member.id for member in store.members()] == ["w"]
    assert store.delete("old")
    assert store.run("old") is None

    client.config_set("maxmemory", 0)
    assert store.commit(lease, commit) == []


def spoil_format(client, key):
    client.hset(key, "format", FORMAT + 1)


def spoil_field(client, key):
    client.hset(key, "version", "many")


def spoil_type(client, key):
    client.set(key, "text")


@pytest.mark.parametrize("spoil", [spoil_format, spoil_field, spoil_type])
def test_an_unreadable_run_is_an_error_for_that_run_alone(redis_url, namespace, spoil):
    with opened(redis_url, namespace=namespace, lease_seconds=0.05) as (store, client):
        limits = [LimitSpec("api", 1, None, 1)]
        tasks = task("a", limits=limits), task("b", limits=limits), task("c")
        begin(store, "bad", *tasks, timers={"t": Timer(0, "ring")})
        claim = claimed(store, "bad", "a")
        assert store.claim(Claim("bad", "b", "parked"), "w") is None
        store.post("bad", "request", "news")
        spoil(client, f"{namespace}:store:run:bad")

        for use in (
            lambda: store.run("bad"),
            lambda: store.tasks("bad"),
            lambda: store.values("bad", ["v"]),
            lambda: store.post("bad", "another", "news"),
            lambda: store.report(claim, 1),
            lambda: store.submit(Submission("bad", "g", "digest", "input")),
        ):
            with pytest.raises(UnreadableRecord, match="'bad'") as caught:
                use()
            assert (caught.value.run_id, caught.value.newer) == ("bad", spoil is spoil_format)

        assert store.lease(["g"], 0.01) is None
        until(lambda: store.sweep().stale_queues)
        assert store.resend("q", None) == []
        assert store.renew([claim]) == [claim]
        run_to_the_end(store, "good")
        assert [run.id for run in store.runs()] == ["good"]

        if spoil is spoil_format:
            for use in (lambda: store.log("bad", 0), lambda: store.delete("bad")):
                with pytest.raises(UnreadableRecord, match="newer release"):
                    use()
            client.hset(f"{namespace}:store:run:bad", "format", FORMAT)
            store.sweep()
            assert {message.text or message.kind for message in store.lease(["g"], 0).messages} == {
                "news",
                "ring",
                "lost",
            }
        else:
            assert store.delete("bad")
            assert store.delete("good")
            assert client.keys(f"{namespace}:*") == [f"{namespace}:store:graphs".encode()]


def test_a_run_with_damaged_messages_does_not_hold_up_the_inbox(own):
    store, client, _ = own
    for run_id in ("bad", "good"):
        store.submit(Submission(run_id, "g", "digest", "input"))
    client.set("orchestrator:store:news:bad", "text")
    assert store.lease(["g"], 10).run.id == "good"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_own_connections_and_watchers(own):
    store, _, _ = own
    heard = queue.SimpleQueue()
    store.watch_log("r", heard.put)

    def child():
        heard_here = queue.SimpleQueue()
        store.watch_log("r", heard_here.put)
        run_to_the_end(store)
        assert heard_here.get(timeout=10) == store.log("r", 0)
        store.close()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    while process.is_alive():
        assert store.graphs() == ["g"]
    assert process.exitcode == 0
    assert heard.get(timeout=10) == store.log("r", 0)


def test_threads_get_their_own_replies(own):
    store, _, _ = own
    ids = [str(n) for n in range(16)]
    begin(store, "r", *map(task, ids))

    def work(task_id):
        claim = claimed(store, "r", task_id)
        for seq in range(1, 21):
            assert store.report(claim, seq, log=[task_id], values={task_id: Value(f"{task_id}/{seq}")})
            assert store.values("r", [task_id]) == {task_id: Value(f"{task_id}/{seq}")}

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, ids))
    assert [entry.seq for entry in store.log("r", 0, 1000)] == list(range(1, 16 * 21 + 1))


def test_a_full_redis_does_not_lengthen_the_wait_for_a_lost_message(own):
    _, client, server = own
    with opened(server.url, lease_seconds=0.01) as (store, _):
        begin(store, "r", task("a"))

        def wait():
            """From the task's last sending until it is overdue, in leases."""
            sent, overdue = (
                client.zscore(store._keys.key(kind, "q"), b"r\xffa") for kind in ("sent", "overdue")
            )
            return (overdue - sent) / 10_000

        until(lambda: store.sweep().stale_queues)
        client.config_set("maxmemory", 1)
        for refused in (lambda: store.resend("q", None), store.check_room):
            with pytest.raises(StoreFull):
                refused()
        client.config_set("maxmemory", 0)
        client.setrange("ballast", 20 * 2**20, "x")
        client.config_set("maxmemory", int(client.info("memory")["used_memory"] * 1.05))
        until(lambda: store.resend("q", None))
        assert wait() == 1
        client.config_set("maxmemory", 0)
        until(lambda: store.resend("q", None))
        assert wait() == 2


@pytest.mark.parametrize(("width", "kind", "field"), [(1, "run", "task"), (2, "tasks", "a")])
def test_a_run_with_a_damaged_task_can_be_ended_and_deleted(own, width, kind, field):
    store, client, _ = own
    begin(store, "r", *map(task, "ab"[:width]))
    client.hset(store._keys.key(kind, "r"), field, "cut")
    with pytest.raises(UnreadableRecord, match="damaged"):
        store.cancel(store.run("r"), Cancellation("summary", "entry", "rest", None))
    assert [run.status for run in store.runs(status=Status.CANCELLED)] == [Status.CANCELLED]
    assert store.delete("r") and store.run("r") is None


def test_leases_can_be_kept_noted_and_given_back_on_a_full_redis(own):
    store, client, _ = own
    for run_id in "ab":
        store.submit(Submission(run_id, "g", "digest", "input"))
    first, _ = store.leases(["g"], 0, 2, holder="dead")
    client.config_set("maxmemory", 1)
    store.extend(first)
    store.note(first, "in a condition")
    store.release(first, 0)
    store.release_all("dead")
    client.config_set("maxmemory", 0)
    leases = [store.lease(["g"], 0) for _ in "ab"]
    assert [(lease.run.id, lease.notes) for lease in leases] == [("a", ["in a condition"]), ("b", [])]
