"""Large values reach nodes and clients as ordinary ones, and pass the coordinator by."""

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.asking import paused
from support.probe import PATIENCE

from orchestrator import Client, InvalidInput, LimitExceeded, OrchestratorError, limits

READ = "the planner read a blob"
ARRAY = np.arange(6000, dtype=np.float32).reshape(2, -1)


def largest_stored(fleet, run):
    """Of the texts that the store has for the run."""
    records = fleet.store.records(run.id).values()
    return max(map(len, [*(entry.text for entry in fleet.store.log(run.id, 0, 9999)), *records]))


def test_an_array_is_stored_once_as_its_bytes_and_the_coordinator_reads_none(fleet):
    run = fleet.submit(app.doubled, ARRAY)
    result = run.result(PATIENCE)
    assert result.dtype == np.float32 and (result == ARRAY * 2).all() and result.flags.writeable
    assert sorted(file.read_bytes() for file in fleet.files()) == sorted([ARRAY.tobytes(), result.tobytes()])
    assert probe.calls() == []


@pytest.mark.parametrize("stream", [False, True])
def test_every_kind_of_large_value_comes_back_as_itself(fleet, stream):
    data, times = bytes(range(256)) * 40, np.arange(999).astype("datetime64[s]")
    record = np.ones(999, np.dtype([("a", "u1"), ("b", ">f8")], align=True))
    value = {
        "bytes": data,
        "array": bytearray(data),
        data: {data[1:]},
        "$": {"$": ":blob"},
        "text": "é\ud800" * 3000,
    }
    run = fleet.submit(app.echo, [value, times, record, ARRAY.T], stream=stream)
    for got, *arrays in (run.result(PATIENCE), *run.stream()):
        assert got == value and type(got["array"]) is bytearray
        for back, given in zip(arrays, (times, record, ARRAY.T), strict=True):
            assert back.dtype == given.dtype and np.array_equal(back, given)
    assert largest_stored(fleet, run) < app.THRESHOLD


def test_items_and_branches_join_by_reference(fleet):
    assert fleet.submit(app.shards, [1, 2, 3]).result(PATIENCE) == 30000
    assert fleet.submit(app.pages, [1, 2]).result(PATIENCE) == [app.text(1), app.text(2)]
    joined = fleet.submit(app.both, 3).result(PATIENCE)
    assert joined["text"] == app.text(3) and joined["array"].sum() == 15000
    assert fleet.submit(app.both, 3, stream=True).result(PATIENCE)["text"] == app.text(3)
    assert probe.calls() == []


def test_a_large_input_is_validated_once_by_a_worker(fleet):
    content = b"%PDF" + bytes(9999)
    run = fleet.submit("uploaded", {"name": "a", "content": content}, run_id="r")
    assert fleet.client.run(run.id, app.uploaded).result(PATIENCE).content == content
    assert probe.calls() == ["validated"]
    assert fleet.submit("uploaded", {"name": "a", "content": content}, run_id="r").id == run.id
    with pytest.raises(InvalidInput, match="not a PDF"):
        fleet.submit("uploaded", {"name": "a", "content": content[1:]}).result(PATIENCE)


def test_a_client_without_the_classes_gets_the_data_too(blob_cluster):
    client = blob_cluster[0].client()
    run = client.submit("uploaded", {"name": "a", "content": b"%PDF" * 2000})
    assert run.result(PATIENCE) == {"name": "a", "content": "%PDF" * 2000}


def test_a_state_keeps_its_blob_through_steps_turns_and_forks_and_a_condition_reads_it_only_if_it_must(fleet):
    first = fleet.submit(app.trained, {"weights": ARRAY}, thread="t")
    assert first.result(PATIENCE).passes == 3
    second = fleet.submit(app.trained, {"notes": [b"n" * 9999]}, thread="t")
    fork = first.fork(1)
    for state in (
        second.result(PATIENCE),
        fleet.client.thread(app.trained, "t", tenant=fleet.tenant).state(),
    ):
        assert (state.passes, state.notes) == (6, [b"n" * 9999]) and (state.weights == ARRAY).all()
    assert (fork.result(PATIENCE).weights == ARRAY).all()
    assert (len(fleet.files()), probe.calls()) == (2, [])
    for graph in (app.judged, app.forgave):
        assert fleet.submit(graph, {"weights": ARRAY}).result(PATIENCE).passes == 1
    assert probe.calls() == [READ] * 2
    assert (first.fork(1, app.Model(weights=ARRAY + 1, passes=2)).result(PATIENCE).weights == ARRAY + 1).all()


def test_large_chunks_stream_from_node_to_node_to_client(fleet):
    run = fleet.submit(app.streamed, 3, stream=True)
    assert list(run.stream()) == ["X" * 5000, "X" * 10000, "X" * 15000]
    assert run.result(PATIENCE) == "X" * 30000
    assert largest_stored(fleet, run) < app.THRESHOLD


def test_what_once_has_recorded_may_be_large(fleet):
    probe.open_gate("go")
    run = fleet.submit(app.waits, 1)
    paused(run)
    assert run.resume().result(PATIENCE).sum() == 10000


def test_the_limits_are_those_of_blobs_and_without_a_blob_store_the_error_names_the_setting(
    tmp_path, monkeypatch
):
    for name, size in {"VALUE": 20_000, "STATE": 20_000, "BLOB": 90_000, "BLOB_JSON": 90_000}.items():
        monkeypatch.setattr(limits, f"MAX_{name}_BYTES", size)
    with Client.local(app.echo) as client, pytest.raises(LimitExceeded, match="--blob-url"):
        client.submit(app.echo, bytes(30_000))
    with pytest.raises(LimitExceeded, match=r"Client.local\(graph, blob_url="):
        app.echo.invoke(bytes(30_000))
    with Client.local(app.echo, blob_url=tmp_path.as_uri(), blob_threshold=4096) as client:
        for value in (bytes(80_000), "x" * 80_000, ["x" * 10] * 5000):
            assert client.submit(app.echo, value).result(PATIENCE) == value
            with pytest.raises(LimitExceeded, match=r"limit (is|of) 90,000.*Split it"):
                client.submit(app.echo, value * 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"blob_url": "/var/blobs"}, "file:///absolute/folder"),
        ({"blob_url": "file://blobs"}, "file:///absolute/folder"),
        ({"blob_url": "s3://key:hush@bucket"}, "AWS_ACCESS_KEY_ID"),
        ({"blob_url": "s3://bucket?secret=hush"}, "AWS_ACCESS_KEY_ID"),
        ({"blob_url": "file:///dev/null/blobs"}, "cannot be used"),
        ({"blob_url": b"file:///blobs"}, "not a bytes"),
        ({"blob_threshold": 10}, "from 1,024"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(options, cause):
    with pytest.raises(OrchestratorError, match=cause) as refusal:
        Client.local(app.echo, **options)
    assert "hush" not in str(refusal.value)
