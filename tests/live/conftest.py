"""`make test-live` runs this folder, which `make test` leaves out."""

import pytest
from live.servers import model_server


@pytest.fixture(scope="session")
def llama():
    with model_server() as url:
        yield url
