"""A real cluster with `orchestrator serve`, and the outside tools that `make test-api` installs."""

import os
import subprocess
from pathlib import Path

import pytest
from support.cluster import Cluster, clean_environment
from support.http_server import bearer, http_client, start_server

TOOLS = Path(__file__).parents[2] / "build" / "api" / "bin"


@pytest.fixture(scope="session")
def cluster(redis_url):
    with Cluster("support.http_app", redis_url, "api", requests_per_minute=10**6, metrics_port=0) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture(scope="session")
def key(cluster):
    return cluster.client().keys.create("tools", role="admin")


@pytest.fixture(scope="session")
def url(cluster):
    return start_server(cluster)[1]


@pytest.fixture
def document(url, key, tmp_path):
    """The file of the document that the server gives."""
    with http_client(url) as http:
        text = http.get("/openapi.json", headers=bearer(key)).raise_for_status().content
    (path := tmp_path / "openapi.json").write_bytes(text)
    return path


@pytest.fixture
def tool(tmp_path):
    """Runs a program of the tools' venv, which must succeed. Gives all that it printed."""

    def run(program, *arguments):
        env = clean_environment(PATH=f"{TOOLS}{os.pathsep}{os.environ['PATH']}", no_proxy="127.0.0.1")
        del env["PYTHONPATH"]
        command = [TOOLS / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        print(output := done.stdout + done.stderr)
        assert done.returncode == 0, f"{program} failed"
        return output

    return run
