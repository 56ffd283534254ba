from contextlib import ExitStack

import pytest

from orchestrator.ai import Runner


@pytest.fixture
def runner():
    """Makes in-process runners, which are closed after the test."""
    with ExitStack() as stack:
        yield lambda agent, **local: stack.enter_context(Runner(agent, **local))


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streams(request):
    return request.param
