import gc
import uuid

import pytest
from support import probe
from support.redis_server import RedisServer

collect_ignore = ["live", "frameworks"]  # `make test-live` and `make test-frameworks` name these.

gc.set_threshold(10_000)  # With the default of 700, the tests spend much of their time collecting garbage.


def pytest_collection_finish():
    """The test modules hold thousands of graphs, which every full collection of garbage would visit."""
    gc.freeze()


@pytest.fixture(scope="session")
def redis_url():
    """One real Redis for the whole session. A test that stops or reconfigures Redis starts its own."""
    with RedisServer() as server:
        yield server.url


@pytest.fixture
def namespace():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def probe_folder(tmp_path_factory):
    """A cluster that several tests share must start after this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(probe.VARIABLE, str(tmp_path_factory.mktemp("probe")))
        yield


@pytest.fixture
def fresh_probe(probe_folder):
    with probe.fresh():
        yield
