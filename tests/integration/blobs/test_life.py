"""When blobs go, and what a run does when one is gone or out of reach."""

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.asking import paused
from support.cluster import wait_until
from support.collecting import left
from support.probe import PATIENCE

from orchestrator import Client, MemoryStore, Status, StoreUnavailable, UnreadableRecord

ARRAY = np.arange(6000, dtype=np.float32)


def test_a_blob_goes_with_the_last_run_thread_or_entry_that_needs_it(fleet):
    client, tenant = fleet.client, fleet.tenant
    turn = fleet.submit(app.trained, {"weights": ARRAY}, thread="t")
    turn.result(PATIENCE)
    fork = turn.fork(1)
    fork.result(PATIENCE)
    turn.delete()
    assert left(fleet) == 1
    client.thread(app.trained, "t", tenant=tenant).delete()
    assert left(fleet) == 1 and (fork.result().weights == ARRAY).all()
    fork.delete()
    assert left(fleet) == 0

    for _ in range(2):
        run = fleet.submit(app.cached, ARRAY)
        assert (run.result(PATIENCE) == ARRAY + 1).all()
        assert left(fleet) == 2
        run.delete()
    assert (left(fleet), probe.calls()) == (1, ["costly"])
    client.clear_cache(tenant=tenant)
    memory = client.memory(tenant)
    memory.put("k", ARRAY)
    memory.put("k", ["x" * 9999, ARRAY + 1])
    assert left(fleet) == 2 and (memory.get("k")[1] == ARRAY + 1).all()
    memory.delete("k")
    assert left(fleet) == 0
    assert not [key for key in fleet.store.entries("blobs", limit=9999) if key.startswith(tenant)]


def test_a_blob_that_no_commit_ever_named_is_collected(fleet):
    fleet.submit(app.doubled, ARRAY).result(PATIENCE)
    fleet.files()[0].with_name(f"{'0' * 64}.{'0' * 16}").write_bytes(b"of an attempt that was killed")
    assert left(fleet) == 2


def test_an_attempt_that_outlasts_the_grace_period_keeps_what_it_has_written(fleet):
    run = fleet.submit(app.slow, 1)
    probe.wait("arrived")
    assert left(fleet) == 1
    probe.open_gate("go")
    assert run.result(PATIENCE) == b"\1" * 9999 + b"!"
    run.delete()
    assert left(fleet) == 0


def test_what_is_not_a_blob_is_left_alone_and_costs_no_blob_its_holds(fleet):
    run = fleet.submit(app.doubled, ARRAY)
    run.result(PATIENCE)
    (blob := fleet.files()[0]).with_name(blob.name[0]).touch()
    assert left(fleet) == left(fleet) == 3 and (run.result() == ARRAY * 2).all()


def test_tenants_share_no_blob_and_erase_does_not_wait(fleet):
    other = f"{fleet.tenant}.2"
    runs = [fleet.submit(app.cached, ARRAY, tenant=tenant) for tenant in (fleet.tenant, other)]
    for run in runs:
        run.result(PATIENCE)
    fleet.client.memory(fleet.tenant).put("k", ARRAY)
    fleet.client.erase(tenant=fleet.tenant)
    assert (fleet.files(), len(fleet.files(other))) == ([], 2)
    assert (runs[1].result() == ARRAY + 1).all()
    assert not [table for table in fleet.store.tables() if table.startswith(f"{fleet.tenant}~")]
    assert not fleet.store.entries("blobs", f"{fleet.tenant}-")


@pytest.mark.parametrize("problem", ["missing", "damaged"])
def test_a_lost_blob_fails_its_run_by_name_and_is_a_miss_in_the_cache(fleet, problem):
    probe.open_gate("go")
    run = fleet.submit(app.waits, 1)
    paused(run)
    [blob] = fleet.files()
    data = blob.read_bytes()

    def lose(file):
        file.unlink() if problem == "missing" else file.write_bytes(file.read_bytes()[:-1] + b"!")

    lose(blob)
    with pytest.raises(UnreadableRecord, match=f"{blob.name} in file:.* is {problem}"):
        run.resume().result(PATIENCE)
    blob.write_bytes(data)
    assert run.retry().result(PATIENCE).sum() == 10000

    fleet.submit(app.cached, ARRAY).result(PATIENCE)
    for file in fleet.files():
        lose(file)
    assert (fleet.submit(app.cached, ARRAY).result(PATIENCE) == ARRAY + 1).all()
    assert probe.calls().count("costly") == 2


def test_in_an_outage_only_the_runs_that_need_a_blob_wait(fleet, caplog):
    judged = fleet.submit(app.judged, {"weights": ARRAY})
    judged.result(PATIENCE)
    writing = fleet.submit(app.waits, 1)
    paused(writing)
    writing.resume()
    probe.wait("arrived")
    away = fleet.folder.rename(fleet.folder.with_name(f"{fleet.folder.name}.away"))
    try:
        probe.open_gate("go")
        branching = judged.fork(0)
        with pytest.raises(StoreUnavailable, match="needs that folder"):
            fleet.submit(app.doubled, ARRAY)
        assert fleet.submit(app.echo, "small").result(PATIENCE) == "small"
        assert writing.status() is branching.status() is Status.RUNNING
    finally:
        away.rename(fleet.folder)
    assert writing.result(PATIENCE).sum() == 10000 and branching.result(PATIENCE).passes == 1
    assert probe.calls().count("arrived") == 1


def test_a_client_collects_by_itself_and_never_the_blobs_of_another_store(tmp_path):
    options = {"blob_url": tmp_path.as_uri(), "blob_threshold": app.THRESHOLD, "blob_grace_seconds": 0.05}
    with Client.local(app.echo, **options) as keeps:
        kept = keeps.submit(app.echo, bytes(9999))
        with Client.local(
            app.echo, store=MemoryStore(lease_seconds=0.3), retention_seconds=0.2, **options
        ) as client:
            client.submit(app.echo, bytes(9999))
            wait_until(lambda: len(list(tmp_path.glob("*/*/*/*"))) == 1)
        assert kept.result(PATIENCE) == bytes(9999)
