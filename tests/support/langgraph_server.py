"""A cluster with a server process, and LangGraph's own clients of it."""

from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx
from langgraph_sdk.client import SyncLangGraphClient
from support.cluster import Cluster, wait_until
from support.http_server import start_server
from support.probe import PATIENCE


class Served(NamedTuple):
    cluster: Cluster
    client: Any
    url: str


@contextmanager
def served(redis_url, namespace, **settings):
    with Cluster("support.langgraph_server_app", redis_url, namespace, **settings) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=8, wait=False)
        _, url = start_server(cluster, "--heartbeat-seconds=1")
        cluster.wait_ready()
        yield Served(cluster, cluster.client(), f"{url}/langgraph")


def sdk_of(url, key):
    headers = {"x-api-key": key} if key else {}
    return SyncLangGraphClient(httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False))


def said(text):
    return {"messages": [{"type": "human", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]


def status_becomes(sdk, run, status):
    wait_until(lambda: sdk.runs.get(run["thread_id"], run["run_id"])["status"] == status, PATIENCE, status)
