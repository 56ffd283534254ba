"""The command line, on a cluster with blobs."""

import json

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.commands import error_of, in_process
from support.probe import PATIENCE

from orchestrator import limits


@pytest.fixture
def cli(blob_cluster):
    cluster, _ = blob_cluster
    where = {"ORCHESTRATOR_REDIS_URL": cluster.url, "ORCHESTRATOR_NAMESPACE": cluster.namespace}
    return lambda *arguments, **options: in_process(*arguments, **where | options)


def test_status_says_where_blobs_go_and_whether_this_process_reaches_them(cli, blob_cluster, tmp_path):
    done = cli("status")
    assert done.returncode == 0 and f"above 4,096 bytes go to {blob_cluster[1].as_uri()}\n" in done.stdout
    done = cli("status", ORCHESTRATOR_BLOB_URL=tmp_path.as_uri())
    assert done.returncode == 1 and f"cannot reach the blob store. The blobs in {tmp_path}/" in done.stdout


def test_an_input_may_be_larger_than_redis_takes(cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 20_000)
    monkeypatch.setattr(limits, "MAX_BLOB_JSON_BYTES", 90_000)
    text = json.dumps("x" * 50_000)
    assert text in cli("submit", "echo", "-", "--follow", stdin=text.encode()).stdout
    refused = cli("submit", "echo", "-", stdin=json.dumps("x" * 90_000).encode())
    assert "90,000 bytes. Split it" in error_of(refused)
    refused = cli("submit", "echo", "-", "--namespace", "no-blobs", stdin=text.encode())
    assert "20,000 bytes. With --blob-url" in error_of(refused)


def test_the_timeline_shows_a_hit_until_the_cache_is_cleared(cli, blob_cluster, namespace):
    client = blob_cluster[0].client()

    def outcome():
        run = client.submit(app.cached, np.ones(1), tenant=namespace)
        run.result(PATIENCE)
        return "hit" if " cache hit " in cli("runs", "show", run.id).stdout else "ran"

    assert [outcome(), outcome()] == ["ran", "hit"]
    assert "no graph named 'cashed'" in error_of(cli("cache", "clear", "cashed"))
    for others in (["echo"], ["--tenant", "other"]):
        assert cli("cache", "clear", *others).returncode == 0
    assert outcome() == "hit"
    assert cli("cache", "clear", "cached", "--tenant", namespace).returncode == 0
    assert outcome() == "ran" and probe.calls() == ["costly"] * 2


def test_memory_is_read_and_changed_by_key(cli, blob_cluster, namespace):
    def memory(*arguments):
        return cli("memory", *arguments, "--tenant", namespace)

    large = "x" * 9999
    for key, value in {"a/1": {"n": None}, "a/2": large, "b\x1b[2J": None}.items():
        assert memory("put", key, json.dumps(value), "--ttl", "1h").returncode == 0
    assert blob_cluster[0].client().memory(namespace).get("a/2") == large
    assert json.loads(memory("get", "a/2").stdout) == large and memory("get", "b\x1b[2J").stdout == "null\n"
    table = memory("list").stdout
    assert len(table.splitlines()) == 4 and "\x1b" not in table and len(table) < 300
    first = memory("list", "a/", "--limit", 1, "--json")
    assert json.loads(first.stdout) == [{"key": "a/1", "value": {"n": None}}] and "more" in first.stderr
    assert json.loads(memory("list", "a/", "--after", "a/1", "--json").stdout)[0]["value"] == large
    assert "no key 'a/1'" in error_of(cli("memory", "get", "a/1"))
    assert memory("delete", "a/1").returncode == 0
    assert "no key 'a/1'" in error_of(memory("get", "a/1"))
