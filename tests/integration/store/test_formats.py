"""Runs and threads of an older format, and stored things that a newer release wrote.

Format 1 has the keys and rows of format 2, and no inline task. So a test makes an older run by changing the
number of a run that has none.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from support import redis_dump
from support.redis_store import begin, claimed, opened, task, until

from orchestrator.errors import UnreadableRecord
from orchestrator.protocol.format import FORMAT
from orchestrator.protocol.records import Claim, Commit, Member, Status, Submission, Timer, Value
from orchestrator.store.file import FileStore, formats, journal
from orchestrator.store.redis.roles import base
from orchestrator.store.redis.scripts import LuaScript

SAMPLES = Path(__file__).parents[1] / "durability" / "samples" / "v1"


def submit(store, run_id, thread=None):
    assert store.submit(Submission(run_id, "g", "digest", "input", thread=thread)).verdict == "created"


def kinds(lease):
    return [message.text or message.kind for message in lease.messages]


def read_everything(store):
    for run in store.runs():
        for read in (store.run, store.records, store.tasks, store.interrupts, store.history):
            read(run.id)
        assert store.log(run.id, 0)
    for thread in store.threads("chat"):
        assert store.thread_values("chat", thread, [store.thread("chat", thread).state])
    return len(store.runs())


def assert_newer(*uses):
    for use in uses:
        with pytest.raises(UnreadableRecord, match=r"[Uu]pgrade") as caught:
            use()
        assert caught.value.newer


# Redis


class Server:
    def __init__(self, store, client, namespace):
        self.store, self.client, self._prefix = store, client, f"{namespace}:store:"

    def key(self, name):
        return self._prefix + name

    def format(self, name):
        return int(self.client.hget(self.key(name), "format") or 1)

    def make_older(self, *run_ids):
        for run_id in run_ids:
            self.client.hset(self.key(f"run:{run_id}"), "format", 1)
        self.client.hdel(self.key(THREAD), "format")

    def contents(self):
        return redis_dump.contents(self.client, self.key("*"))


THREAD = "thread:1:g:t"


@pytest.fixture
def server(redis_url, namespace):
    with opened(redis_url, namespace=namespace, lease_seconds=60) as (store, client):
        yield Server(store, client, namespace)


@pytest.fixture
def hasty_server(redis_url, namespace):
    with opened(redis_url, namespace=namespace, lease_seconds=0.01) as (store, client):
        yield Server(store, client, namespace)


def test_reading_older_runs_in_redis_changes_nothing(redis_url, namespace, server):
    sample = (SAMPLES / "redis.jsonl").read_text().replace('"sample:store:', f'"{namespace}:store:')
    redis_dump.load(redis_url, sample)
    before = server.contents()
    assert read_everything(server.store) == 7
    assert server.contents() == before


@pytest.mark.parametrize("write", ["post", "commit", "report"])
def test_a_write_upgrades_an_older_run_and_the_thread_that_it_holds(server, write):
    store = server.store
    begin(store, "r", task("a"), task("b"), thread="t", again=write == "commit")
    assert (server.format("run:r"), server.format(THREAD)) == (FORMAT, FORMAT)
    server.make_older("r")
    if write == "post":
        store.post("r", "request", "pause")
    elif write == "commit":
        store.commit(store.lease(["g"], 0), Commit(Status.RUNNING))
    else:
        store.report(claimed(store, "r", "a"), 1, message="result", final=True)
    assert (server.format("run:r"), server.format(THREAD)) == (FORMAT, FORMAT)


def test_each_upgrade_step_runs_once(server, monkeypatch):
    original = base.script

    def with_steps(name):
        source = original(name).source
        source = source.replace("function(run) end", "function(run) call('HINCRBY', run.key, 'steps', 1) end")
        source = source.replace("function(space, thread) end", "function(_, t) call('INCR', key(t)) end")
        return LuaScript(f"{abs(hash(source)):040x}", source)

    begin(server.store, "r", thread="t")
    server.make_older("r")
    monkeypatch.setattr(base, "script", with_steps)
    for request in "ab":
        server.store.post("r", request, "pause")
        server.store.commit(server.store.lease(["g"], 0), Commit(Status.RUNNING))
    assert (server.client.hget(server.key("run:r"), "steps"), server.client.get(server.key("t"))) == (
        b"1",
    ) * 2


def test_a_run_is_not_upgraded_under_a_claim_or_anothers_lease(server):
    store = server.store
    begin(store, "r", task("a"), task("b"), again=True)
    server.make_older("r")
    lease = store.lease(["g"], 0)
    store.post("r", "under the lease", "pause")
    first, second = claimed(store, "r", "a"), claimed(store, "r", "b")
    store.commit(lease, Commit(Status.RUNNING))
    store.post("r", "under the claims", "pause")
    store.report(first, 1, message="result", final=True)
    store.report(second, 1, log=["chunk"])
    assert server.format("run:r") == 1
    store.commit(store.lease(["g"], 0), Commit(Status.CANCELLED))
    assert server.format("run:r") == FORMAT


def test_an_older_turn_is_upgraded_when_it_comes_to_hold_its_thread(server):
    store = server.store
    begin(store, "first", thread="t", again=True)
    lease = store.lease(["g"], 0)
    begin(store, "second", thread="t", status=Status.PENDING)
    server.make_older("second")
    store.commit(lease, Commit(Status.SUCCEEDED, hold_thread=False))
    assert (server.format("run:second"), kinds(store.lease(["g"], 0))) == (FORMAT, ["admitted"])


def test_a_turn_of_a_newer_format_is_admitted_and_left_alone(server):
    store = server.store
    begin(store, "first", thread="t", again=True)
    lease = store.lease(["g"], 0)
    submit(store, "second", "t")
    server.client.hset(server.key("run:second"), "format", FORMAT + 1)
    store.commit(lease, Commit(Status.SUCCEEDED, hold_thread=False))
    assert (store.thread("g", "t").turn, store.lease(["g"], 0)) == ("second", None)
    server.client.hset(server.key("run:second"), "format", FORMAT)
    assert kinds(store.lease(["g"], 0)) == ["input", "admitted"]


def test_a_newer_thread_is_refused_and_left_alone(server):
    store = server.store
    state = {"values": {"~v": Value("1")}, "thread_state": "~v", "hold_thread": False}
    begin(store, "r", thread="t", status=Status.SUCCEEDED, retention=0, again=True, **state)
    server.client.hset(server.key(THREAD), "format", FORMAT + 1)
    before = server.contents()
    assert_newer(
        lambda: store.thread("g", "t"),
        lambda: store.thread_values("g", "t", ["~v"]),
        lambda: store.values("r", ["~v"]),
        lambda: submit(store, "next", "t"),
        lambda: store.delete("r"),
        lambda: store.delete_thread("g", "t"),
    )
    store.sweep()
    assert store.lease(["g"], 0) is None
    assert server.contents() == before


@pytest.mark.parametrize("row", [b"signal\xff{}", b"text\xffa\xffb\xffc\xffd\xffe"])
def test_a_run_with_a_newer_inbox_message_is_passed_over_without_spinning(server, monkeypatch, row):
    store = server.store
    for run_id in ("newer", "other"):
        submit(store, run_id)
    server.client.rpush(server.key("news:newer"), row)
    assert [lease.run.id for lease in store.leases(["g"], 0, 16)] == ["other"]

    server.client.delete(server.key("bell:g"))
    assert store.lease(["g"], 0) is None
    assert not server.client.exists(server.key("bell:g")), "It would end this coordinator's next wait at once"
    server.client.rpop(server.key("news:newer"))
    assert store.lease(["g"], 0).run.id == "newer"


def test_longer_rows_are_newer_and_their_entries_stay(hasty_server):
    server, store = hasty_server, hasty_server.store
    begin(store, "r", task("sent"), task("running"), values={"v": Value("1", "base")})
    claimed(store, "r", "running")
    for name, field in [("tasks:r", "sent"), ("tasks:r", "running"), ("values:r", "v")]:
        server.client.hset(server.key(name), field, server.client.hget(server.key(name), field) + b"\xffmore")
    store.sweep()  # Unlists the empty inbox.
    before = server.contents()
    assert_newer(lambda: store.tasks("r"), lambda: store.values("r", ["v"]))
    until(lambda: (sweep := store.sweep()).stale_queues and sweep.next_due is None)
    assert (store.resend("q", None), server.contents()) == ([], before)


def test_shared_entries_of_a_newer_release_harm_nothing_and_stay(server):
    store, client = server.store, server.client
    unknown = [b"schedule\xffnightly", b"webhook\xffr\xffa", b"timer\xffr\xfft\xffmore"]
    client.zadd(server.key("due"), dict.fromkeys(unknown, 1))
    begin(store, "r", task("a"), timers={"t": Timer(0, "fired")})
    store.register(Member("w", "worker", ["g"], ["q"], 2))
    listed = json.loads(client.hget(server.key("members"), "w"))
    client.hset(server.key("members"), "w", json.dumps([*listed, {"zone": "b"}]))

    assert store.sweep().lost == 0
    assert kinds(store.lease(["g"], 0)) == ["fired"]
    assert set(client.zrange(server.key("due"), 0, -1)) == set(unknown)
    assert store.members() == [Member("w", "worker", ["g"], ["q"], 2)]


@pytest.mark.parametrize(("queue", "leases"), [("q", 1), ("another", 8)])
def test_the_wait_before_a_resend_does_not_grow_while_an_older_worker_serves_the_queue(server, queue, leases):
    store, client = server.store, server.client
    store.register(Member("old", "worker", ["g"]))
    client.hset(server.key("members"), "old", json.dumps(["old", "worker", ["g"], [queue], 4]))
    begin(store, "r", task("a"), task("b"))
    for _ in range(3):
        client.zadd(server.key("overdue:q"), {b"r\xffa": 0})
        (sent,) = store.resend("q", None)
    assert client.zscore(server.key("overdue:q"), b"r\xffa") / 1e6 - sent.sent_at == pytest.approx(
        60 * leases
    )


# Files


def file_formats(folder):
    return {
        path.name: json.loads(path.read_bytes().partition(b"\n")[0])["format"] for path in folder.iterdir()
    }


def upgraded(folder):
    return {name for name, format in file_formats(folder).items() if format > 1 and "owner" not in name}


def run_file(run_id):
    return journal.file_name("run", run_id)


THREAD_FILE = journal.file_name("thread", "g", "t")


@pytest.fixture
def older(tmp_path):
    """A store that others take for an open one of format 1. It writes that format while a twin is open."""
    twins = [FileStore(tmp_path), FileStore(tmp_path)]
    for path in tmp_path.glob("owner-*"):
        path.write_bytes(journal.header(1))
    twins[0].register(Member("old", "coordinator", ["g"]))
    twins[0].leave = lambda: [twin.close() for twin in twins]
    yield twins[0]
    twins[0].leave()


def test_older_files_are_read_as_they_are_and_upgraded_one_by_one(tmp_path):
    folder = shutil.copytree(SAMPLES / "files", tmp_path / "copy")
    store = FileStore(folder)  # Takes over the run that the sample's dead process was running.
    assert read_everything(store) == 7
    assert upgraded(folder) == {journal.FLEET, run_file("running")}
    before = store.records("held")
    store.post("held", "request", "cancel")
    store.post("turn-a", "request", "cancel")
    (thread,) = [path.name for path in folder.glob("thread-*")]
    assert upgraded(folder) == {journal.FLEET, thread, *map(run_file, ["running", "held", "turn-a"])}
    assert FileStore(folder).records("held") == before


def test_nothing_is_upgraded_while_an_older_process_has_the_folder_open(tmp_path, older):
    begin(older, "r", task("a"), thread="t")
    store = FileStore(tmp_path)
    store.register(Member("new", "coordinator", ["g"]))
    store.post("r", "request", "pause")
    submit(store, "next", "t")
    assert upgraded(tmp_path) == set()
    older.leave()
    store.post("next", "request", "cancel")
    assert upgraded(tmp_path) == {journal.FLEET, THREAD_FILE, run_file("next")}


def test_what_the_older_format_cannot_hold_is_upgraded_with_its_thread(tmp_path, older, monkeypatch):
    begin(older, "r", thread="t")
    monkeypatch.delitem(formats.COLUMNS[1], "requests")
    FileStore(tmp_path).post("r", "request", "pause")
    assert upgraded(tmp_path) == {THREAD_FILE, run_file("r")}


def test_a_new_column_is_left_out_of_an_older_journal_while_it_has_its_default():
    class Wider(NamedTuple):
        due: float
        text: str
        zone: str = "UTC"

    plain, zoned = [("timers", "t", Wider(1, "x"))], [("timers", "t", Wider(1, "x", "CET"))]
    assert (formats.fits(plain, 1), formats.fits(zoned, 1), formats.fits(zoned, FORMAT)) == (
        True,
        False,
        True,
    )
    assert formats.encode(plain, 1) == [("timers", "t", (1, "x"))]


def test_an_upgrade_step_is_applied_to_an_older_journal_once(tmp_path, older, monkeypatch):
    begin(older, "r", history=["entry"])
    older.leave()
    monkeypatch.setitem(
        formats.STEPS,
        1,
        lambda line: [(t, key, f"{row}+" if t == "history" else row) for t, key, row in line],
    )
    FileStore(tmp_path).post("r", "request", "pause")
    assert FileStore(tmp_path).history("r") == ["entry+"]


def append(path, *change):
    with path.open("ab") as file:
        file.write(journal.line([change]))


@pytest.mark.parametrize(
    "change",
    [
        ("labels", "plan", "pro"),
        ("labels", "plan", None),
        ("timers", "t", [1, "text", "more"]),
        ("news", 9, ["signal", "{}"]),
        ("heads", "", ["digest", 1, "archived"]),
    ],
)
def test_a_journal_with_something_unknown_is_newer_and_keeps_its_place_on_its_thread(tmp_path, change):
    first = FileStore(tmp_path)
    first.register(Member("c", "coordinator", ["g"]))
    begin(first, "holder", thread="t", again=True)
    lease = first.lease(["g"], 0)
    submit(first, "r", "t")
    submit(first, "other")
    path = tmp_path / run_file("r")
    known = path.read_bytes()
    append(path, *change)
    newer = path.read_bytes()

    store, end = FileStore(tmp_path), Commit(Status.SUCCEEDED, hold_thread=False)
    assert_newer(
        lambda: store.run("r"), lambda: store.commit(lease, end), lambda: store.delete_thread("g", "t")
    )
    assert [lease.run.id for lease in store.leases(["g"], 0, 16)] == ["other"]
    assert path.read_bytes() == newer
    path.write_bytes(known)
    assert store.thread("g", "t").queued == ["r"]


def test_extra_columns_in_the_fleets_journal_harm_nothing(tmp_path):
    FileStore(tmp_path).register(Member("c", "coordinator", ["g"]))
    append(
        tmp_path / journal.FLEET, "members", "w", [["w", "worker", ["g"], ["q"], 2, "more"], 2e9 * 9, "more"]
    )
    append(tmp_path / journal.FLEET, "uses", "token", ["api", 1, "more"])
    store = FileStore(tmp_path)
    store.register(Member("d", "coordinator", ["h"]))
    assert ([member.id for member in store.members()], store.graphs()) == (["c", "d", "w"], ["g", "h"])


# Both


@pytest.mark.parametrize("kind", ["redis", "file"])
def test_an_older_workers_claim_outlives_a_commit_unless_its_spec_changes(request, tmp_path, kind):
    server = request.getfixturevalue("server") if kind == "redis" else None
    old = server.store if server else request.getfixturevalue("older")
    begin(old, "r", task("kept"), task("amended"), task("fed", queue=None), again=True)
    claims = {name: Claim("r", name, name) for name in ("kept", "amended", "fed")}
    assert all(old.claim(claim, "w") for claim in claims.values())
    store = server.store if server else FileStore(tmp_path)
    if server:
        server.make_older("r")

    amend = {"kept": "spec kept", "amended": "confirmed", "fed": "changed"}
    store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, amend=amend))
    assert old.renew(list(claims.values())) == [claims["amended"]]
    assert old.report(claims["kept"], 1, message="result", final=True)
    lease = store.lease(["g"], 0)
    assert (kinds(lease), lease.messages[0].spec) == (["evicted", "result"], "confirmed")
