"""Transitions of several runs that share their round trips, and nothing else."""

import threading
from contextlib import contextmanager

import pytest
from support.redis_store import opened, task, until

from orchestrator.coordinator.board import Board
from orchestrator.coordinator.inbox import InboxConsumer
from orchestrator.errors import UnreadableRecord
from orchestrator.protocol.records import Commit, Member, Status, Submission


@pytest.fixture
def own(redis_url, namespace):
    with opened(redis_url, namespace=namespace, lease_seconds=60) as (store, client):
        yield store, client


def submit(store, run_ids, graph="g"):
    for run_id in run_ids:
        assert store.submit(Submission(run_id, graph, "digest", "input")).verdict == "created"


def leased(store, most=16):
    return [lease.run.id for lease in store.leases(["g", "h"], 0, most)]


@contextmanager
def serving(store, plan):
    """Gives the ids of the runs whose tasks are sent."""
    sent, stopping = [], threading.Event()
    inbox = InboxConsumer(
        store,
        lambda: ["g"],
        plan,
        lambda tasks: sent.extend(task.run_id for task in tasks),
        stopping,
        Board(),
    )
    thread = threading.Thread(target=inbox.serve)
    thread.start()
    try:
        yield sent
    finally:
        stopping.set()
        thread.join()


def test_a_batch_takes_the_oldest_runs_of_all_graphs(own):
    store, _ = own
    store.register(Member("other", "coordinator", ["h"]))
    for run_id, graph in zip("edcba", "ghhgh", strict=True):
        submit(store, run_id, graph)
    assert [leased(store, 3), leased(store, 3), leased(store, 3)] == [["e", "d", "c"], ["b", "a"], []]


def test_a_commit_that_fails_or_is_refused_stops_no_other(own, namespace):
    store, client = own
    submit(store, "abc")
    a, b, c = store.leases(["g"], 0, 16)
    client.hset(f"{namespace}:store:run:a", "version", "?")
    store.commit(b, Commit(Status.RUNNING))
    damaged, refused, sent = store.commits(
        [(lease, Commit(Status.RUNNING, start=[task("t")])) for lease in (a, b, c)]
    )
    assert (type(damaged), damaged.run_id, refused) == (UnreadableRecord, "a", None)
    assert [dispatch.run_id for dispatch in sent] == ["c"]


def test_a_slow_transition_holds_up_no_other_run_of_its_batch(own):
    store, _ = own
    finish = threading.Event()

    def plan(lease):
        if lease.run.id in "bd":
            finish.wait()
        return Commit(Status.RUNNING, start=[task("t")])

    submit(store, "abcde")
    with serving(store, plan) as sent:
        try:
            until(lambda: sorted(sent) == ["a", "c", "e"])
        finally:
            finish.set()
        until(lambda: sorted(sent) == list("abcde"))
