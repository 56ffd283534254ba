import asyncio
import inspect

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "anyio: Pydantic AI's suite puts it on its tests")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run the async tests of Pydantic AI's suite, since the anyio plugin is turned off."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
        return True
    return None
