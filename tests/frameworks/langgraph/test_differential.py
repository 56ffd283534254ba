"""A graph gives the same results, history and streams on the fleet as under plain LangGraph."""

from functools import cache
from itertools import count

import pytest
from support import langgraph_cases
from support.cluster import TESTS, Cluster
from support.langgraph_cases import CASES
from support.langgraph_turns import plain, through

from orchestrator import Client


@pytest.fixture(scope="module")
def cluster_client(redis_url):
    with Cluster("support.langgraph_cases", redis_url, "differential", cwd=TESTS) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(wait=False)
        cluster.add_worker()
        yield cluster.client()


@cache
def expected(name, subgraphs=True):
    return plain(*CASES[name], subgraphs)


@pytest.mark.parametrize("name", CASES)
def test_in_one_process(name):
    with Client.local(getattr(langgraph_cases, f"served_{name}")) as client:
        assert through(client, name, CASES[name][1], False) == (expected(name, False), 0)


@pytest.mark.parametrize("name", CASES)
def test_on_a_cluster(cluster_client, name):
    assert through(cluster_client, name, CASES[name][1], True) == (expected(name), 0)


@pytest.mark.parametrize("name", CASES)
def test_with_a_crash_after_each_write(cluster_client, name):
    for write in count(1):
        played, lost = through(cluster_client, name, CASES[name][1], True, crash=write)
        assert played == expected(name), f"after write {write}"
        if not lost:
            break
    assert write > 1


@pytest.mark.parametrize("name", CASES)
def test_when_every_attempt_crashes(cluster_client, name):
    played, lost = through(cluster_client, name, CASES[name][1], False, crash="always")
    assert played == expected(name, False)
    assert lost
