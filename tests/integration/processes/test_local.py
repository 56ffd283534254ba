"""`dev`, `run` and `LocalCluster`."""

import json
import os
import re
import signal
import sys
from contextlib import ExitStack, closing

import pytest
from support.cluster import clean_environment, wait_until
from support.commands import (
    APP,
    announced_url,
    assert_nothing_is_left,
    error_of,
    http,
    orchestrator,
    terminal,
)
from support.process_graphs import arrivals

from orchestrator import Client
from orchestrator.cli.local_cluster import LocalCluster
from orchestrator.cli.local_redis import start_redis
from orchestrator.cli.process_group import ProcessGroup

DEV = ["dev", "-A", APP, "--workers", "1", "--port", "0", "--no-flower", "--no-http"]


def test_dev_serves_every_queue_keeps_its_runs_and_leaves_nothing_even_if_killed(tmp_path):
    with terminal(tmp_path, *DEV, "--http", "--http-port=0") as (process, output):
        with Client(announced_url(process, output)) as client:
            assert client.submit("elsewhere", "kept", run_id="first").result(timeout=60) == "kept"
        api = re.search(r"HTTP: +(\S+)", output())[1]
        assert json.loads(http(f"{api}/v1/runs/first/result")[1])["result"] == "kept"
        assert "console/main.js" in http(re.search(r"Console: +(\S+)", output())[1])[1]
        assert "Another cluster is using" in error_of(orchestrator(*DEV, cwd=tmp_path))
        process.kill()
        assert_nothing_is_left(process, tmp_path)

    with ExitStack() as cleanup:
        group = cleanup.enter_context(closing(ProcessGroup()))
        with Client(start_redis(group, cleanup, 0, tmp_path / ".orchestrator")) as client:
            assert client.run("first").result(timeout=60) == "kept"


def test_dev_works_without_redis_server(tmp_path):
    with terminal(tmp_path, *DEV, PATH=tmp_path) as (process, output):
        with Client(announced_url(process, output)) as client:
            assert client.submit("letters", "ab cde " * 20).result(timeout=60) == 100
            assert "".join(client.submit("spelling", "abc", stream=True).stream()) == "abc"
            assert len(client.submit("echo", "x" * 9_000_000).result(timeout=60)) == 9_000_000
        assert "fakeredis: runs end with it" in output()
        process.terminate()
        assert process.wait(60) == 0
        assert_nothing_is_left(process, tmp_path)


def test_run_without_redis_server_prints_the_result_and_nothing_else(tmp_path):
    value = {"text": "größe \x1b[31m", "list": [1, None]}
    saved = json.dumps(value, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    done = orchestrator(
        "run", "-A", APP, "--workers", 1, "elsewhere", "-", stdin=saved, cwd=tmp_path, PATH=tmp_path
    )
    assert (done.returncode, json.loads(done.stdout), done.stderr) == (0, value, "")
    assert "\x1b" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_run_shows_a_failed_nodes_traceback():
    done = orchestrator("run", "-A", APP, "--workers", 1, "failing", "7")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"^error: .*ValueError: cannot use 7\nTraceback", done.stderr, re.MULTILINE)


def test_run_does_not_offer_to_resume_a_run_that_ends_with_it():
    done = orchestrator("run", "-A", APP, "--workers", 1, "asking", "7")
    assert done.returncode == 1
    assert "cannot be resumed" in done.stderr
    assert "runs resume" not in done.stderr


def test_ctrl_c_ends_a_run_that_is_stuck_in_a_node(tmp_path):
    with terminal(tmp_path, "run", "-A", APP, "--workers", "1", "gated", json.dumps(str(tmp_path))) as (
        process,
        _,
    ):
        wait_until(lambda: arrivals(tmp_path))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        assert_nothing_is_left(process, tmp_path)


@pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")
def test_a_local_cluster_replaces_a_worker_that_crashed(tmp_path, monkeypatch, redis_url, namespace):
    monkeypatch.setenv("PYTHONPATH", clean_environment()["PYTHONPATH"])
    monkeypatch.setattr("sys.path", list(sys.path))
    with LocalCluster(APP, 1, redis_url=redis_url, namespace=namespace, lease_seconds=1) as cluster:
        [first] = cluster.workers
        assert cluster.client().submit("crashing", str(tmp_path)).result(timeout=60) == "survived"
        [(second, pid)] = cluster.workers.items()
    assert second != first
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
