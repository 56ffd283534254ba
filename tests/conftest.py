import uuid

import pytest
from support.redis_server import RedisServer

collect_ignore = ["live", "integrations"]  # `make test-live` and `make test-integrations` name these.


@pytest.fixture(scope="session")
def redis_url():
    """One real Redis for the whole session. A test that stops or reconfigures Redis starts its own."""
    with RedisServer() as server:
        yield server.url


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:8]}"
