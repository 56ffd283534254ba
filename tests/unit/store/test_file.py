"""What the file store promises beyond the contract."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.store_operations import (
    SPACES,
    contents,
    random_commit,
    random_schedule,
    random_submission,
    task,
    unordered,
)

from orchestrator.errors import StoreUnavailable, UnreadableRecord
from orchestrator.protocol.attributes import Attributes
from orchestrator.protocol.format import FORMAT
from orchestrator.protocol.records import (
    Claim,
    Commit,
    Member,
    Outgoing,
    ScheduleRecord,
    Status,
    Submission,
    Value,
)
from orchestrator.store.file import FileStore, folder, journal, state
from orchestrator.store.memory import MemoryStore


@pytest.fixture
def home(tmp_path):
    return tmp_path / "deep" / "store"


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests that write a lot and do not crash."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def opened(home, **options):
    store = FileStore(home, **options)
    store.register(Member("c", "coordinator", ["g"]))
    return store


def begin(store, run_id="r", thread=None, status=Status.RUNNING, **fields):
    store.submit(Submission(run_id, "g", "digest", "input", thread=thread))
    return store.commit(store.lease(["g"], 0), Commit(status, **fields))


def run_file(home, run_id="r"):
    return home / journal.file_name("run", run_id)


def python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE)


# Crashes

BUSY = """
import sys, threading
from orchestrator.store.file import FileStore
from orchestrator.protocol.records import *
store = FileStore(sys.argv[1], lease_seconds=3600)
store.register(Member("c", "coordinator", ["g"]))
store.submit(Submission("r", "g", "digest", "input"))
start = [TaskStart(name, "spec", "q", ["node"], 1, None) for name in ("sent", "running")]
store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, start=start))
store.claim(Claim("r", "running", "token"), "w")
store.submit(Submission("leased", "g", "digest", "input"))
store.lease(["g"], 0)
print("ready", flush=True)
threading.Event().wait()
"""


@pytest.mark.parametrize("opened_before_the_kill", [False, True])
def test_a_killed_processes_work_is_taken_over_at_once_and_a_live_ones_is_not(home, opened_before_the_kill):
    with python(BUSY, home) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            store = FileStore(home)
            assert (store.sweep().lost, store.resend("q", None), store.lease(["g"], 0)) == (0, [], None)
        finally:
            process.kill()
    if not opened_before_the_kill:
        store.close()
        store = FileStore(home)
    sweep = store.sweep()
    assert (sweep.lost, sweep.stale_queues) == (1, ["q"])
    assert [sent.task_id for sent in store.resend("q", None)] == ["sent"]
    leases = [store.lease(["g"], 0) for _ in range(2)]
    assert {lease.run.id: lease.messages[0].kind for lease in leases} == {"leased": "text", "r": "lost"}
    store.close()
    assert not list(home.glob("owner-*"))


def hand_over(store, lease):
    """One commit that writes three journals: the run's, the thread's and the next turn's."""
    change = Commit(Status.SUCCEEDED, values={"~v": Value("1")}, thread_state="~v", hold_thread=False)
    store.commit(lease, change)


TENANTS_TURN = Submission("a~new", "g", "digest", "input", thread="t", attributes=Attributes("a", {"k": "1"}))

OPERATIONS = {
    "append": lambda store, lease: store.commit(lease, Commit(Status.PAUSED, log=["x"])),
    "create": lambda store, lease: store.submit(Submission("c", "g", "digest", "input", thread="t")),
    "hand over": hand_over,
    "delete": lambda store, lease: store.delete_thread("g", "old"),
    "follow up": lambda store, lease: store.commit(
        lease, Commit(Status.FAILED, outbox=[Outgoing(TENANTS_TURN)])
    ),
    "tick": lambda store, lease: store.put_schedule(ScheduleRecord("s", "2", "", 9), "1", [TENANTS_TURN]),
    "delay": lambda store, lease: store.submit(replace(TENANTS_TURN, delayed=True)),
}


def prepared(home):
    store = opened(home, clock=lambda: 100.0)
    begin(store, "old", "old", Status.SUCCEEDED, hold_thread=False)
    store.put_schedule(ScheduleRecord("s", "1", "", 5), None)
    for run_id in "ab":
        store.submit(Submission(run_id, "g", "digest", "input", thread="t"))
    return store, store.lease(["g"], 0)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_crash_at_any_point_of_a_write_leaves_all_of_it_or_none(home, tmp_path, monkeypatch, operation):
    store, lease = prepared(home)
    before, crashes, write_at = contents(store), [], folder._write_at

    def crash(descriptor=None):
        crashes.append(shutil.copytree(home, tmp_path / f"crash{len(crashes)}"))

    def write_in_halves(path, offset, data):
        crash()
        write_at(path, offset, data[: len(data) // 2])
        write_at(path, offset, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", crash)
        patch.setattr(folder, "_write_at", write_in_halves)
        OPERATIONS[operation](store, lease)
    after = contents(store)
    found = [contents(FileStore(copy)) for copy in crashes]
    assert before != after
    assert found == [before] * found.count(before) + [after] * found.count(after)
    assert (found[0], found[-1]) == (before, after)
    assert not [path for copy in crashes for path in copy.glob("store.*") if path.name != "store.lock"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_disk_error_at_any_point_leaves_the_store_agreeing_with_its_files(tmp_path, monkeypatch, operation):
    for fail_at in itertools.count():
        home = tmp_path / str(fail_at)
        (store, lease), other, calls = prepared(home), FileStore(home), itertools.count()

        def fsync(descriptor, calls=calls, fail_at=fail_at):
            if next(calls) == fail_at:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)
        try:
            OPERATIONS[operation](store, lease)
        except StoreUnavailable as error:
            assert "No space left" in str(error)
        else:
            break
        assert contents(store) == contents(other) == contents(FileStore(home))
        OPERATIONS[operation](store, lease)
        assert contents(store) == contents(other)
    assert fail_at > 0


def test_a_write_that_never_reached_the_disk_is_undone_and_unheard(home):
    store, seen = opened(home), []
    begin(store, again=True)
    lease, before = store.lease(["g"], 0), contents(store)
    store.watch_log("r", seen.extend)
    with pytest.raises(TypeError):
        store.commit(lease, Commit(Status.PAUSED, log=[object()], start=[task("a")]))
    assert (contents(store), seen) == (before, [])
    assert store.commit(lease, Commit(Status.PAUSED)) == []


def test_a_torn_tail_is_ignored_and_written_over(home):
    begin(opened(home), log=["kept"])
    with run_file(home).open("ab") as file:
        file.write(b'0badc0de [["log",2,' + b"x" * 1000)
    store = FileStore(home)
    store.post("r", "x", "later")
    reopened = FileStore(home)
    assert [entry.text for entry in reopened.log("r", 0)] == ["kept"]
    assert reopened.lease(["g"], 0).messages[0].text == "later"


# Unreadable files

SPOILERS = {
    "newer": lambda data: data.replace(b'"format":%d' % FORMAT, b'"format":%d' % (FORMAT + 1)),
    "altered": lambda data: data.replace(b"precious", b"precions"),
    "empty": lambda data: b"",
    "cut": lambda data: data[:70],
    "noise": lambda data: random.Random(1).randbytes(500),
    "other json": lambda data: b"[1]\n",
}


@pytest.mark.parametrize("how", SPOILERS)
def test_an_unreadable_file_is_an_error_for_its_run_alone(home, how):
    first = opened(home)
    begin(first, "good")
    begin(first, log=["precious"], again=True)
    path = run_file(home)
    original = path.read_bytes()
    path.write_bytes(SPOILERS[how](original))

    store = FileStore(home)
    for use in (lambda: store.run("r"), lambda: store.post("r", "x", ""), lambda: begin(store)):
        with pytest.raises(UnreadableRecord, match=path.name) as caught:
            use()
        assert (caught.value.newer, caught.value.run_id) == (how == "newer", "r")
    assert (store.sweep().lost, store.lease(["g"], 0)) == (0, None)
    assert [run.id for run in store.runs()] == ["good"]
    assert store.post("good", "x", "")
    assert path.read_bytes() == SPOILERS[how](original)

    path.write_bytes(original)
    assert store.log("r", 0)[0].text == "precious"


def test_a_file_under_another_runs_name_is_damaged(home):
    begin(opened(home))
    shutil.copy(run_file(home), run_file(home, "copy"))
    with pytest.raises(UnreadableRecord, match="damaged"):
        FileStore(home).run("copy")


def test_removing_a_damaged_holder_frees_its_thread(home):
    begin(opened(home), thread="t")
    run_file(home).write_bytes(b"")
    store = FileStore(home)
    with pytest.raises(UnreadableRecord, match="remove it"):
        begin(store, "next", "t")
    run_file(home).unlink()
    begin(store, "next", "t")
    assert (store.run("r"), store.thread("g", "t").turn) == (None, "next")


def test_an_unreadable_thread_stops_its_own_runs_only(home):
    first = opened(home)
    begin(first, "good", "other")
    begin(first, thread="t", again=True)
    (home / journal.file_name("thread", "g", "t")).write_bytes(b"")
    store = FileStore(home)
    for use in (lambda: store.thread("g", "t"), lambda: store.run("r"), lambda: begin(store, "new", "t")):
        with pytest.raises(UnreadableRecord, match="thread-"):
            use()
    assert store.lease(["g"], 0) is None
    assert ([run.id for run in store.runs()], store.threads("g")) == (["good"], ["other"])


@pytest.mark.parametrize("name", ["fleet.journal", "store.lock"])
def test_damaged_housekeeping_is_made_again(home, name):
    begin(opened(home))
    (home / name).write_bytes(b"\xff junk")
    store = opened(home)
    assert (store.run("r").version, FileStore(home).graphs()) == (1, ["g"])


def test_a_path_that_cannot_be_a_folder_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreUnavailable, match="needs a folder"):
        FileStore(tmp_path / "file")


# What is on disk


def test_ids_stay_in_the_folder_and_every_file_has_the_format(home, tmp_path):
    store = opened(home)
    names = ["../../up", "/etc/x", "..", "a\\b", "Case", "case", "\x00", "\ud800", "x" * 5000]
    for name in names:
        begin(store, name, name, log=[name])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {home}
    assert all(path.name.islower() and path.read_bytes().startswith(b'{"format":') for path in files)
    assert contents(FileStore(home)) == contents(store)
    assert store.threads("g") == sorted(names)


def test_nothing_is_left_after_deletion_or_expiry(home):
    store = opened(home)
    (home / "notes.txt").write_text("not ours")
    begin(store, "secret1", status=Status.SUCCEEDED)
    begin(store, "secret2", status=Status.SUCCEEDED, retention=0)
    begin(store, "secret3", "secret4", Status.SUCCEEDED, values={"~v": Value("secret")}, hold_thread=False)
    store.delete("secret1")
    store.sweep()
    store.delete_thread("g", "secret4")
    store.close()
    assert sorted(path.name for path in home.iterdir()) == ["fleet.journal", "notes.txt", "store.lock"]
    assert not any(b"secret" in path.read_bytes() for path in home.iterdir())


def test_the_bytes_written_per_step_do_not_grow_and_dead_rows_are_dropped(home, monkeypatch, no_fsync):
    store, written, write_at = opened(home), [], folder._write_at
    monkeypatch.setattr(folder, "_write_at", lambda *call: (written.append(len(call[2])), write_at(*call)))
    begin(store, again=True)
    for step in range(1, 1001):
        change = Commit(Status.RUNNING, values={str(step): Value("x" * 1000)}, again=True)
        change.records["head"] = "y" * 2000
        store.commit(store.lease(["g"], 0), change)
        assert sum(written) < 3 * 3000 * step
    assert run_file(home).stat().st_size < 2.2 * 1000 * 1000


def test_a_closed_store_opens_again_when_used(home):
    store = opened(home)
    store.close()
    store.close()
    begin(store, start=[task("a")])
    assert FileStore(home).resend("q", None) == []


# Sharing a folder


def test_watchers_hear_of_another_objects_writes_at_the_next_call(home, monkeypatch):
    first, second, heard = opened(home), FileStore(home), []
    begin(first, start=[task("a")], log=["before"], again=True)
    first.claim(Claim("r", "a", "token"), "w")
    second.watch_log("r", lambda entries: heard.extend(entry.text for entry in entries))
    second.watch_claims("w", lambda *call: heard.append(call))
    second.watch_run("r", lambda: heard.append("status"))
    monkeypatch.setattr(state, "SLACK", -(10**9))  # A rewrite calls no watcher by itself.
    first.commit(first.lease(["g"], 0), Commit(Status.PAUSED, log=["after"]))
    assert second.run("r").status is Status.PAUSED
    assert heard == ["after", "status"]


def test_a_blocked_lease_finds_what_another_object_submits(home):
    first, second = opened(home), FileStore(home)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.lease, ["g"], 60)
        assert first.lease(["g"], 0.01) is None
        first.submit(Submission("r", "g", "digest", "input"))
        assert waiting.result(10).run.id == "r"


def test_an_object_that_fell_far_behind_catches_up(home, no_fsync):
    first, second = opened(home), FileStore(home)
    begin(first, "gone", status=Status.SUCCEEDED)
    assert second.run("gone")
    first.delete("gone")
    for n in range(folder.RECENT + 5):
        begin(first, str(n))
    assert contents(second) == contents(first)


COUNTING = """
import sys
from orchestrator.store.file import FileStore
from orchestrator.protocol.records import *
store = FileStore(sys.argv[1])
for _ in range(40):
    lease = store.lease(["g"], 60)
    count = str(int(lease.records["head"]) + 1)
    assert store.commit(lease, Commit(Status.RUNNING, records={"head": count}, log=[count], again=True)) == []
"""


def test_processes_that_write_at_once_lose_nothing(home):
    store = opened(home)
    begin(store, records={"head": "0"}, again=True)
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(python(COUNTING, home)) for _ in range(3)]
        assert [process.wait(100) for process in processes] == [0, 0, 0]
    assert [entry.text for entry in store.log("r", 0)] == [str(n) for n in range(1, 121)]


@pytest.mark.parametrize("rewrites", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_two_objects_that_alternate_act_as_one_memory_store(home, monkeypatch, no_fsync, seed, rewrites):
    # A rewrite keeps which tasks wait but not their order, so with rewrites no task is made to wait.
    monkeypatch.setattr(state, "SLACK", 1000 if rewrites else 10**9)
    rng, now = random.Random(seed), [100.0]
    options = {"clock": lambda: now[0], "lease_seconds": 5, "window": 4 if rewrites else 2}
    files, memory = [opened(home, **options), FileStore(home, **options)], MemoryStore(**options)
    memory.register(Member("c", "coordinator", ["g"]))

    for step in range(300):
        file, other = rng.sample(files, 2)

        def both(method, *arguments, file=file, **keywords):
            result = getattr(memory, method)(*arguments, **keywords)
            assert getattr(file, method)(*arguments, **keywords) == result
            return result

        now[0] += 0.25
        both("submit", submission := random_submission(rng))
        run_id = submission.run_id
        if step % 3 == 0:
            both("put_schedule", *random_schedule(rng, step, memory))
        both("post", run_id, str(step), "request")
        # Objects may differ on which woken run is next, so every one of them is advanced.
        leases = {lease.run.id: lease for lease in iter(lambda file=file: file.lease(["g"], 0), None)}
        for lease in list(iter(lambda: memory.lease(["g"], 0), None)):
            twin, change = leases.pop(lease.run.id), random_commit(rng, step, lease, limited=not rewrites)
            assert (twin.run, twin.messages, twin.thread) == (lease.run, lease.messages, lease.thread)
            assert unordered(other.commit(twin, change)) == unordered(memory.commit(lease, change))
        assert not leases
        for task_id in rng.sample("abcd", 2):
            claim = Claim(run_id, task_id, f"{step}{task_id}")
            if both("claim", claim, "w") and rng.random() < 0.6:
                both("report", claim, 1, message="result", final=True, quiet=True)
        both(
            *rng.choice(
                [
                    ("sweep",),
                    ("resend", "q", None),
                    ("delete", run_id),
                    ("delete_thread", rng.choice(SPACES), "t"),
                ]
            )
        )
    assert contents(memory) == contents(files[0]) == contents(files[1]) == contents(FileStore(home))
