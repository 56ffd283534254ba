import pytest
from support.langgraph_server import sdk_of, served


@pytest.fixture(scope="session")
def server(redis_url, probe_folder):
    """Tests share it, and each has a tenant of its own."""
    with served(redis_url, "langgraph-server") as found:
        yield found


@pytest.fixture
def key_of(server, namespace, fresh_probe):
    return lambda role, tenant=namespace: server.client.keys.create(
        f"{role}.{tenant}", role=role, tenant=tenant
    )


@pytest.fixture
def key(key_of):
    return key_of("admin")


@pytest.fixture
def sdk(server, key):
    with sdk_of(server.url, key) as client:
        yield client


@pytest.fixture
def thread(sdk):
    return sdk.threads.create()["thread_id"]
