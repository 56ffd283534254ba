from contextlib import ExitStack

import pytest
from support import http_app
from support.backend import graphs_of
from support.http_server import serving

from orchestrator import Client
from orchestrator.server import create_app


@pytest.fixture
def client():
    with Client.local(*graphs_of(http_app)) as client:
        yield client


@pytest.fixture
def serve(client):
    """Starts a server of `client` with these arguments, and gives an HTTP client of it."""
    with ExitStack() as stack:
        yield lambda *auth, **settings: stack.enter_context(serving(create_app(client, *auth, **settings)))


@pytest.fixture
def http(serve):
    return serve()
