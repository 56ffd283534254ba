import os

import pytest
from support.provider import Provider


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ARK_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(server):
    return server.script()
