"""A client with a folder of blobs: in this process, and on a cluster."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from support import blob_app
from support.backend import graphs_of
from support.cluster import Cluster

from orchestrator import Client, FileStore, MemoryStore
from orchestrator.engine import driver
from orchestrator.store.blobs.access import TenantBlobs

collect_ignore = ["test_s3.py"]  # `make test-s3` names that file.


@pytest.fixture(autouse=True)
def probing(fresh_probe):
    """Any test in this folder may use the probe."""


@pytest.fixture(scope="package")
def blob_cluster(redis_url, probe_folder, tmp_path_factory):
    """Only the coordinator is told where blobs go."""
    folder = tmp_path_factory.mktemp("blobs")
    told = {"ORCHESTRATOR_BLOB_URL": folder.as_uri(), "NOTE_BLOB_READS": "1"}
    with Cluster("support.blob_app", redis_url, "blobs", blob_threshold=blob_app.THRESHOLD) as cluster:
        cluster.add_worker(8, wait=False)
        cluster.add_coordinator(env=told)
        yield cluster, folder


@pytest.fixture
def noting_reads(monkeypatch):
    """In this process too. As on a cluster, the planner does not have at hand what a worker has read."""
    monkeypatch.setattr(TenantBlobs, "read", blob_app.noting_read)
    monkeypatch.setattr(driver, "ValueCache", lambda: None)


@pytest.fixture(params=["local", "cluster"])
def fleet(request, tmp_path, noting_reads, namespace):
    """`submit` is for a tenant of the test's own, and `files` lists that tenant's blobs."""
    if request.param != "cluster":
        folder, store = (
            tmp_path / "blobs",
            FileStore(tmp_path / "store") if request.param == "local" else MemoryStore(),
        )
        options = {"blob_url": folder.as_uri(), "blob_threshold": blob_app.THRESHOLD}
        client = Client.local(*graphs_of(blob_app), store=store, **options)
    else:
        cluster, folder = request.getfixturevalue("blob_cluster")
        client, store = Client(cluster.url, namespace=cluster.namespace), cluster.store
    with closing(client):
        yield SimpleNamespace(
            client=client,
            store=store,
            folder=folder,
            tenant=namespace,
            submit=lambda graph, input, **options: client.submit(
                graph, input, **{"tenant": namespace, **options}
            ),
            files=lambda tenant=namespace: sorted(folder.glob(f"*/*/{tenant}-????????????/*")),
        )
