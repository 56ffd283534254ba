"""With `min_replicas`, nothing that the replicas lack reaches a caller."""

import queue
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from support.commands import error_of, in_process
from support.redis_proxy import Proxy
from support.redis_server import RedisServer
from support.redis_setups import command, eventually
from support.redis_store import begin, claimed, opened, run_to_the_end, task

from orchestrator.ai import RedisFiles
from orchestrator.ai.agents.files import redis as redis_files
from orchestrator.errors import StoreUnavailable
from orchestrator.protocol.records import Claim, Commit, Status, Submission, Value
from orchestrator.store.redis import RedisStore, transport


@pytest.fixture
def pair():
    with (
        RedisServer("--repl-diskless-sync-delay", 0) as primary,
        RedisServer("--replicaof", "127.0.0.1", primary.port) as replica,
        opened(primary.url) as (unguarded, client),
        closing(RedisStore(primary.url, min_replicas=1)) as store,
    ):
        eventually(lambda: client.set("ready", 1) and client.wait(1, 100))
        yield store, unguarded, client, primary, replica


@contextmanager
def frozen(replica, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(transport, "WAIT_MILLISECONDS", 20)
        patches.setattr(transport, "MOST_WAITS", 2)
        replica.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            replica.process.send_signal(signal.SIGCONT)


def refused(call, *arguments, **options):
    with pytest.raises(StoreUnavailable, match="has 0 up-to-date replicas, and min-replicas asks for 1"):
        call(*arguments, **options)


def test_no_write_is_acknowledged_without_a_replica_and_neither_is_its_repeat(pair, monkeypatch):
    store, _, client, _, replica = pair
    begin(store, "r", task("a"), task("b"))
    claim, other = claimed(store, "r", "a"), claimed(store, "r", "b")
    store.post("r", "first", "news")
    lease = store.lease(["g"], 0)
    with frozen(replica, monkeypatch):
        for _ in range(2):
            client.script_flush()  # A script that is sent again must still come before the wait.
            refused(store.submit, Submission("new", "g", "digest", "input"))
            refused(store.post, "r", "answer", "yes")
            refused(store.report, claim, 1, message="result", final=True)
            refused(store.commit, lease, Commit(Status.RUNNING))
        # A node keeps its lease meanwhile, so that the outage costs it no attempt.
        assert store.renew([other]) == []
    assert store.report(claim, 1, message="result", final=True)
    assert store.submit(Submission("new", "g", "digest", "input")).verdict == "repeated"


def test_a_reader_gets_nothing_that_another_has_written_and_no_replica_has(pair, monkeypatch):
    store, unguarded, _, _, replica = pair
    heard = queue.SimpleQueue()
    store.watch_log("r", heard.put)
    assert store.run("r") is None
    with frozen(replica, monkeypatch):
        run_to_the_end(unguarded)
        assert heard.get(timeout=10) == []
        refused(store.run, "r")
        refused(store.values, "r", ["v"])
        refused(store.log, "r", 0)
        refused(store.reply, "r", "request")
        refused(store.interrupts, "r")
    assert store.values("r", ["v"]) == {"v": Value("1")}


def test_a_claim_keeps_its_lease_and_waits_until_a_replica_has_it(pair, monkeypatch):
    store, _, client, _, replica = pair
    begin(store, "r", task("a"), task("b"))
    with ThreadPoolExecutor(1) as pool:
        with frozen(replica, monkeypatch):
            claiming = pool.submit(store.claim, Claim("r", "a", "token"), "w")
            lease_end = partial(client.zrange, "orchestrator:store:due", 0, -1, withscores=True)
            first = eventually(lease_end)
            eventually(lambda: lease_end() > first)
            assert not claiming.done()
        assert claiming.result(30)


def test_a_full_redis_can_still_be_read(pair):
    store, _, client, _, _ = pair
    run_to_the_end(store)
    client.config_set("maxmemory", 1)
    assert store.run("r").status is Status.SUCCEEDED
    assert store.delete("r")


def test_files_wait_for_replicas_too(pair, monkeypatch):
    *_, primary, replica = pair
    monkeypatch.setenv("ORCHESTRATOR_MIN_REPLICAS", "1")
    monkeypatch.setattr(redis_files, "RETRY_SECONDS", 0.01)
    with closing(RedisFiles(primary.url)) as files, frozen(replica, monkeypatch):
        refused(files.of_run("r").write, "a", b"1")


def test_the_flag_reaches_the_client_of_a_command(pair, monkeypatch):
    store, _, _, primary, replica = pair
    run_to_the_end(store)
    flags = "--redis-url", primary.url, "--min-replicas", 1
    with frozen(replica, monkeypatch):
        for words in (("submit", "g", 1), ("runs", "delete", "r"), ("runs", "list")):
            assert "min-replicas asks for 1" in error_of(in_process(*words, *flags), code=4)


def test_the_store_and_files_leave_a_demoted_primary_whose_name_has_moved(pair):
    _, _, old, primary, replica = pair
    with Proxy(primary.port) as name, opened(name.url) as (store, _), closing(RedisFiles(name.url)) as files:
        (tree := files.of_run("r")).write("notes", b"before")
        eventually(lambda: old.set("last", 1) and old.wait(1, 100))
        command(replica, "REPLICAOF", "NO", "ONE", password=None)
        name.target = replica.port
        old.replicaof("127.0.0.1", replica.port)
        run_to_the_end(store)
        tree.update("notes", lambda content: content + b" and after")
        assert tree.read("notes") == b"before and after"
