import pytest
from support import probe


@pytest.fixture(scope="session")
def probe_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(probe.VARIABLE, str(tmp_path_factory.mktemp("probe")))
        yield


@pytest.fixture
def fresh_probe(probe_folder):
    with probe.fresh():
        yield
