"""Streams between processes, some of which die."""

import sys

import pytest
from support import probe
from support.streaming import drain

from orchestrator import RunFailed, StreamRetracted

FEEDER = """
import threading
from orchestrator import Client

def chunks():
    yield "p"
    threading.Event().wait()

for chunk in Client().runnable("echo").transform(chunks(), run_id="fed"):
    print(chunk, flush=True)
"""


def test_each_chunk_crosses_three_worker_processes_before_the_next_is_made(client):
    run = client.submit("row", "x", stream=True)
    assert drain(run.stream()) == ["P!", "Q!", "R!"]
    chunks = list(run.events(kinds="chunk"))
    assert [event.node for event in chunks] == list("abc" * 3)
    assert len({event.worker for event in chunks}) == 3


def test_a_run_fails_if_the_client_that_feeds_it_dies(cluster, client):
    feeder = cluster.start("feeder", [sys.executable, "-c", FEEDER], {"ORCHESTRATOR_LEASE_SECONDS": "1"})
    cluster.wait_until(lambda: feeder.output() or not feeder.alive)
    feeder.kill()
    chunks = client.run("fed").stream()
    with pytest.raises(RunFailed, match="input stream"):
        list(chunks)
    assert feeder.output() == "p\n"


def test_a_killed_producer_is_retracted_and_the_run_replays_with_no_process_alive(cluster, client):
    run = client.submit("killed", "x", stream=True)
    chunks, events = run.stream(), run.events()
    live = [next(events)]
    assert next(chunks) == "OLD!"
    next(node for node in cluster.nodes if node.pid == probe.values("doomed")[0]).kill()
    with pytest.raises(StreamRetracted):
        next(chunks)
    live += events
    assert {event.node for event in live if event.kind == "attempt_retracted"} == {"a", "b", "c"}

    for node in cluster.nodes:
        node.kill()
    replay = cluster.client().run(run.id)
    assert list(replay.events()) == live
    assert list(replay.stream()) == ["NEW!", "ER!"]
    assert replay.result() == "NEW!ER!"
