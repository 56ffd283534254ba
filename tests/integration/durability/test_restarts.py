"""Runs outlive every process, Redis included, and the deploys that come with a restart."""

import time

import pytest
from support.asking import answered, paused, snapshot
from support.cluster import Cluster, wait_until
from support.redis_server import DURABLE, RedisServer
from support.releases import COMPATIBLE, INCOMPATIBLE
from support.samples import CENTURY, GRAPHS, carry_on, populate, pregel

from orchestrator import Client, FileStore, IncompatibleGraph, Status


def deploy(cluster, **env):
    cluster.add_coordinator(env=env, wait=False)
    cluster.add_worker(env=env)
    return cluster.client()


def kill(cluster):
    for node in cluster.nodes:
        node.kill()


def test_runs_go_on_after_everything_was_killed_and_under_another_release():
    with (
        RedisServer(*DURABLE) as server,
        Cluster("support.durable_app", server.url, "restarts", lease_seconds=3) as cluster,
    ):
        client = deploy(cluster)
        runs = {
            change: client.submit(f"deploy.{change.replace(' ', '-')}", "pen")
            for change in COMPATIBLE | INCOMPATIBLE
        }
        questions = {change: paused(run) for change, run in runs.items()}
        populate(client)
        kill(cluster)
        server.restart()

        client = deploy(cluster, NEW_RELEASE=1)
        runs = {change: client.run(run.id) for change, run in runs.items()}
        assert {change: run.interrupts() for change, run in runs.items()} == questions
        assert {change: answered(runs[change], "ok") for change in COMPATIBLE} == COMPATIBLE
        for change, named in INCOMPATIBLE.items():
            before = snapshot(runs[change])
            with pytest.raises(IncompatibleGraph, match=named):
                runs[change].resume("ok")
            assert snapshot(runs[change]) == before
        carry_on(client)
        kill(cluster)

        deploy(cluster)
        wait_until(lambda: not client.status().stranded)  # The killed coordinator may have had one leased.
        assert {answered(runs[change], "ok") for change in INCOMPATIBLE} == {"sent 7 ok"}


def test_a_folder_keeps_its_runs_from_one_client_to_the_next(tmp_path):
    for phase in (populate, carry_on):
        with Client.local(*GRAPHS, store=FileStore(tmp_path)) as client:
            phase(client)


def test_a_deadline_that_passed_while_nothing_ran_applies_at_the_next_start(tmp_path):
    with Client.local(pregel, store=FileStore(tmp_path)) as client:
        (question,) = paused(client.submit(pregel, "ask"))
    with Client.local(pregel, store=FileStore(tmp_path, clock=lambda: time.time() + CENTURY)) as client:
        run = client.run(question.run_id)
        wait_until(lambda: run.status() != Status.PAUSED)
        assert run.result(timeout=30).startswith(f"{question.info}*None")
