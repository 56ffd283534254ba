"""`dev`, `run` and `LocalCluster`."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.cluster import clean_environment, wait_until
from support.commands import APP, COMMAND, error_of, orchestrator, session_members
from support.process_graphs import arrivals

from orchestrator import Client
from orchestrator.cli.local_cluster import LocalCluster

DEV = ["dev", "-A", APP, "--workers", "1", "--port", "0", "--flower-port", "0"]


@contextmanager
def terminal(folder, *arguments, **variables):
    """The command in a session of its own, as a shell starts it. Gives it and a reader of its output."""
    log = folder / "terminal.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [COMMAND, *arguments],
            cwd=folder,
            env=clean_environment(TMPDIR=folder, **variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process, log.read_text
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def announced_url(process, output):
    wait_until(lambda: "Ready." in output() or process.poll() is not None)
    return re.search(r"Redis: +(\S+)", output())[1]


def assert_nothing_is_left(process, folder):
    wait_until(lambda: not session_members(process.pid))
    assert not list(folder.glob("orchestrator-*"))


def test_dev_serves_every_queue_stops_on_ctrl_c_and_keeps_its_runs(tmp_path):
    with terminal(tmp_path, *DEV) as (process, output):
        with Client(announced_url(process, output)) as client:
            assert client.submit("elsewhere", "kept", run_id="first").result(timeout=60) == "kept"
        address = re.search(r"Flower: +(http://127.0.0.1:\d+)", output())[1]
        wait_until(lambda: f'"address": "{address}"' in output())
        assert "Another cluster is using" in error_of(orchestrator(*DEV, cwd=tmp_path))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
        assert_nothing_is_left(process, tmp_path)
        assert "Traceback" not in output()

    with terminal(tmp_path, *DEV, "--no-flower") as (process, output):
        with Client(announced_url(process, output)) as client:
            assert client.run("first").result(timeout=60) == "kept"
        process.kill()
        assert_nothing_is_left(process, tmp_path)


def test_dev_works_without_redis_server(tmp_path):
    with terminal(tmp_path, *DEV, "--no-flower", PATH=tmp_path) as (process, output):
        with Client(announced_url(process, output)) as client:
            assert client.submit("letters", "ab cde " * 20).result(timeout=60) == 100
            assert "".join(client.submit("spelling", "abc", stream=True).stream()) == "abc"
            assert len(client.submit("echo", "x" * 9_000_000).result(timeout=60)) == 9_000_000
        assert "fakeredis: runs end with it" in output()
        process.terminate()
        assert process.wait(60) == 0
        assert_nothing_is_left(process, tmp_path)


@pytest.mark.parametrize("with_redis", [True, False])
def test_run_prints_the_result_and_nothing_else(tmp_path, with_redis):
    value = {"text": "größe \x1b[31m", "list": [1, None]}
    saved = json.dumps(value, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    path = os.environ["PATH"] if with_redis else tmp_path
    done = orchestrator(
        "run", "-A", APP, "--workers", 1, "elsewhere", "-", stdin=saved, cwd=tmp_path, PATH=path
    )
    assert (done.returncode, json.loads(done.stdout), done.stderr) == (0, value, "")
    assert "\x1b" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_run_shows_a_failed_nodes_traceback():
    done = orchestrator("run", "-A", APP, "--workers", 1, "failing", "7")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"^error: .*ValueError: cannot use 7\nTraceback", done.stderr, re.MULTILINE)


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
