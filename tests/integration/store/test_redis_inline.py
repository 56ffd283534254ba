"""A plain step's task is kept in its run's hash. test_same_behaviour.py checks that nobody can tell."""

import pytest
from support.promise import small_pages
from support.redis_dump import contents
from support.redis_server import RedisServer
from support.redis_store import begin, claimed, opened, task, until

from orchestrator.errors import StoreFull, UnreadableRecord
from orchestrator.protocol.records import Cancellation, Claim, Commit, LimitSpec, Status, Timer, Value


@pytest.fixture(scope="module")
def server():
    with RedisServer("--zset-max-ziplist-entries", "0") as server:
        yield server


@pytest.fixture
def own(server):
    with opened(server.url) as (store, client):
        yield store, client
        client.config_set("maxmemory", 0)
        client.flushall()


def kinds(client):
    return {key.decode().split(":")[2] for key in client.scan_iter()}


def is_inline(client, run_id="r"):
    return bool(client.hget(f"orchestrator:store:run:{run_id}", "task"))


def finish(store, task_id, **fields):
    assert store.report(claimed(store, "r", task_id), 1, message=f"result {task_id}", final=True, **fields)
    return store.lease(["g"], 0)


def then(task_id, dropped, **fields):
    return Commit(Status.RUNNING, drop=[dropped], start=[task(task_id)], **fields)


def test_plain_steps_are_in_no_index_and_leave_nothing(own):
    store, client = own
    begin(store, "r", task("a"), thread="t")
    for done, following in ("ab", "bc"):
        assert not kinds(client) & {"tasks", "specs", "sent", "overdue", "window", "running", "due", "news"}
        assert store.backlog() == {"q": 1}
        store.commit(finish(store, done), then(following, done, thread_state=f"~{done}"))
    assert store.thread("g", "t").state == "~b"
    store.commit(finish(store, "c"), Commit(Status.SUCCEEDED, drop=["c"], hold_thread=False))
    assert "inline" not in kinds(client) and store.sweep().next_due is None
    assert store.delete_thread("g", "t") and kinds(client) == {"graphs"}


@pytest.mark.parametrize(
    ("tasks", "fields"),
    [
        ([task("a"), task("b")], {}),
        ([task("a", queue=None)], {}),
        ([task("a", limits=[LimitSpec("api", 1, None, 1)])], {}),
        ([task("a" * 3000)], {}),
        ([task("a")], {"timers": {"t": Timer(60, "ring")}}),
        ([task("a")], {"suspended": True}),
    ],
)
def test_any_other_step_is_not_inline(own, tasks, fields):
    store, client = own
    begin(store, "r", *tasks, **fields)
    assert not is_inline(client)


def test_a_run_goes_back_to_inline_tasks_after_a_wide_step(own):
    store, client = own
    begin(store, "r", task("a"))
    store.commit(finish(store, "a"), Commit(Status.RUNNING, drop=["a"], start=[task("b"), task("c")]))
    store.commit(finish(store, "b"), then("d", "b"))
    assert not is_inline(client)
    store.commit(finish(store, "c"), Commit(Status.RUNNING, drop=["c", "d"], start=[task("e")]))
    assert is_inline(client)


def test_a_task_stays_inline_while_it_renews_and_streams_and_is_lost_when_it_stops(server, own):
    _, client = own
    with opened(server.url, lease_seconds=60) as (store, _):
        begin(store, "r", task("a"))
        claim = claimed(store, "r", "a")
        for seq in (1, 2):
            client.zadd("orchestrator:store:inline", {"r": 0})  # As if an earlier step's deadline had come.
            assert store.report(claim, seq, log=["chunk"]) and store.renew([claim]) == []
            assert store.sweep().lost == 0 and is_inline(client)
        store.lease_seconds = 0.001
        assert store.renew([claim]) == []
        until(lambda: store.sweep().lost)
        assert not store.report(claim, 3, message="late", final=True)
        assert [message.kind for message in store.lease(["g"], 0).messages] == ["lost"]


@pytest.mark.parametrize("order", [["request", "result a"], ["result a", "request"]])
def test_a_result_keeps_its_place_among_the_runs_messages(own, order):
    store, _ = own
    begin(store, "r", task("a"))
    claim = claimed(store, "r", "a")
    for text in order:
        if text == "request":
            store.post("r", text, text)
        else:
            store.report(claim, 1, message=text, final=True)
    store.release(first := store.lease(["g"], 0), 0)
    assert store.cancel(store.run("r"), Cancellation("summary", "entry", "rest", None))
    assert [message.text for message in first.messages] == order
    assert [message.text for message in store.lease(["g"], 0).messages] == [*order, "rest"]


def test_a_request_that_comes_during_a_plain_commit_is_not_lost(own):
    store, _ = own
    begin(store, "r", task("a"))
    lease = finish(store, "a")
    store.post("r", "id", "request")
    sent = store.commit(lease, then("b", "a"))
    assert [dispatch.task_id for dispatch in sent] == ["b"] and store.commit(lease, then("c", "a")) is None
    assert [message.text for message in store.lease(["g"], 0).messages] == ["request"]


def test_a_full_redis_refuses_each_part_of_a_plain_step_whole(own):
    store, client = own
    begin(store, "r", task("a"), records={"old": "1"})
    claim = Claim("r", "a", "token")

    def when_there_is_room(write):
        before = contents(client)
        client.config_set("maxmemory", 1)
        with pytest.raises(StoreFull):
            write()
        assert contents(client) == before
        client.config_set("maxmemory", 0)
        return write()

    assert when_there_is_room(lambda: store.claim(claim, "w"))
    client.config_set("maxmemory", 1)
    assert store.renew([claim]) == []
    assert when_there_is_room(lambda: store.report(claim, 1, message="result", final=True))
    lease = store.lease(["g"], 0)
    assert when_there_is_room(lambda: store.commit(lease, then("b", "a", records={"old": None})))
    client.config_set("maxmemory", 1)
    assert store.cancel(store.run("r"), Cancellation("summary", "entry", "rest", None))


def test_the_backlog_is_read_in_pages(own):
    store, client = own
    for number in range(40):
        begin(store, str(number), task("a", queue="qp"[number % 2]))
    begin(store, "wide", task("a"), task("b"))
    claimed(store, "0", "a")
    with small_pages(3):
        client.config_resetstat()
        assert store.backlog() == {"q": 21, "p": 20}
        assert client.info("commandstats")["cmdstat_zscan"]["calls"] > 3


def test_a_lease_brings_the_small_patch_that_its_task_wrote(own):
    store, _ = own
    begin(store, "r", task("a"))
    lease = finish(store, "a", values={"patch": Value("[]", "base"), "output": Value("1")})
    assert lease.values == {"patch": Value("[]", "base")}
    store.commit(lease, then("b", "a"))
    assert finish(store, "b", values={"large": Value("x" * 100_000, "patch")}).values == {}


@pytest.mark.parametrize("field", ["task", "claim", "report"])
def test_a_longer_field_is_newer(own, field):
    store, client = own
    begin(store, "r", task("a"))
    assert store.report(claimed(store, "r", "a"), 1, message="result", final=True)
    key = "orchestrator:store:run:r"
    client.hset(key, field, client.hget(key, field) + b"\xffmore")
    with pytest.raises(UnreadableRecord, match="newer release"):
        store.tasks("r")
