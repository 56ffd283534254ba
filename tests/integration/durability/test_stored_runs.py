"""What is in the store: samples of each format, records that are newer or damaged, and how much there is."""

import shutil
from pathlib import Path

import pytest
import redis
from support import redis_dump
from support.asking import answered, paused, snapshot
from support.cluster import Cluster
from support.samples import GRAPHS, Ledger, carry_on, dag, pregel

from orchestrator import Client, FileStore, Status, UnknownRun, UnreadableRecord
from orchestrator.protocol.format import FORMAT, OLDEST_FORMAT
from orchestrator.store.file.journal import file_name

SAMPLES = Path(__file__).with_name("samples")
VERSIONS = sorted(
    {*(f"v{n}" for n in range(OLDEST_FORMAT, FORMAT)), *(path.name for path in SAMPLES.glob("v*"))}
)
"""Every older format has samples. The current one gets its own when it is released."""


@pytest.fixture(scope="module")
def cluster(redis_url):
    with Cluster("support.durable_app", redis_url, "sample") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture
def raw(cluster):
    """A plain client of the cluster's Redis. The test's runs are gone after it."""
    with redis.Redis.from_url(cluster.url) as client:
        yield client
        kept = {f"sample:store:{kind}".encode() for kind in ("graphs", "members", "alive")}
        for key in set(client.keys("sample:store:*")) - kept:
            client.delete(key)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sample_in_redis_opens_and_resumes(cluster, raw, version):
    for node in cluster.nodes:  # Or a sweep would find half of it.
        node.freeze()
    try:
        redis_dump.load(cluster.url, (SAMPLES / version / "redis.jsonl").read_text())
        assert cluster.client().run("running").status() == Status.RUNNING
    finally:
        for node in cluster.nodes:
            node.thaw()
    carry_on(cluster.client())


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sample_in_files_opens_and_resumes(tmp_path, version):
    store = FileStore(shutil.copytree(SAMPLES / version / "files", tmp_path / "copy"))
    assert store.run("running").status == Status.RUNNING
    with Client.local(*GRAPHS, store=store) as client:
        carry_on(client)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [(b'"format":1', b'"format":99', "format 99"), (b"split", b"spilt", "damaged")],
)
def test_an_unreadable_file_is_an_error_for_its_run_alone(tmp_path, old, new, complaint):
    folder = shutil.copytree(SAMPLES / "v1" / "files", tmp_path / "copy")
    file = folder / file_name("run", "asking")
    file.write_bytes(spoilt := file.read_bytes().replace(old, new))
    with Client.local(*GRAPHS, store=FileStore(folder)) as client:
        with pytest.raises(UnreadableRecord, match=complaint):
            client.run("asking")
        assert [question.run_id for question in client.interrupts()] == ["held"]
        assert answered(client.run("held")) == "A;B;"
    assert file.read_bytes() == spoilt


def test_a_run_of_a_newer_format_is_left_for_a_release_that_can_read_it(cluster, raw):
    client = cluster.client()
    newer, other = client.submit(dag, "a"), client.submit(dag, "b")
    paused(newer)
    questions, before = paused(other), snapshot(newer)
    raw.hset(f"sample:store:run:{newer.id}", "format", FORMAT + 1)
    for call in (newer.status, newer.result, newer.resume, newer.cancel, newer.delete):
        with pytest.raises(UnreadableRecord, match=f"'{newer.id}'.*newer release"):
            call()
    assert client.interrupts() == questions and [run.id for run in client.runs()] == [other.id]
    assert answered(other) == "B;"
    raw.hset(f"sample:store:run:{newer.id}", "format", FORMAT)
    assert snapshot(newer) == before and answered(newer) == "A;"


@pytest.mark.parametrize("kind", ["records", "values", "questions", "specs"])
def test_a_damaged_run_gives_a_clear_error_and_can_be_removed(cluster, raw, kind):
    client = cluster.client()
    damaged, other = client.submit(pregel, "ask"), client.submit(dag, "b")
    (question,), (others,) = paused(damaged), paused(other)
    key = f"sample:store:{kind}:{damaged.id}"
    raw.hset(key, mapping=dict.fromkeys(raw.hkeys(key), '{"v":1,"cut'))
    assert others in client.interrupts()
    with pytest.raises(UnreadableRecord, match="damaged") as caught:
        damaged.resume(answers={question.id: 1}).result(timeout=30)
    assert caught.value.run_id == damaged.id and damaged.status() == Status.FAILED
    assert answered(other) == "B;"
    damaged.delete()
    with pytest.raises(UnknownRun):
        damaged.status()
    assert raw.keys(f"*{damaged.id}*") == []


def stored_bytes(raw, pattern):
    return sum(raw.memory_usage(key, samples=0) for key in raw.keys(pattern))


def test_a_growing_state_with_its_history_and_events_takes_little_more_than_its_content(cluster, raw):
    run = cluster.client().submit("appends", 200)
    assert run.result(timeout=60) == 0 and len(run.state(150)["lines"]) == 150
    assert 200_000 < stored_bytes(raw, f"*{run.id}*") <= 2.5 * 200_000


def test_a_large_state_is_stored_once_however_many_steps_read_it(cluster, raw):
    client = cluster.client()
    client.thread("appends", "long chat").update(Ledger(lines=["x" * 800_000]))
    before = stored_bytes(raw, "sample:*")
    assert client.submit("appends", 100, thread="long chat").result(timeout=60) == 0
    assert 100_000 < stored_bytes(raw, "sample:*") - before < 400_000
