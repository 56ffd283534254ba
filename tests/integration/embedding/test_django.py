"""A database connection that breaks under Django's ORM fails no later run."""

import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile

import pytest
from support.cluster import Cluster, clean_environment

from orchestrator import Status

GRAPHS = ["plain", "awaited", "threaded", "branching"]


@pytest.fixture
def sqlite(tmp_path):
    return {"DATABASE": json.dumps({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")})}


@pytest.fixture
def postgres():
    """The variables that name a new server, and a function that restarts it."""
    control = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    if control is None:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]

        def pg_ctl(action, options=f"-F -h 127.0.0.1 -p {port} -k {folder}"):
            command = [control, action, "-s", "-D", f"{folder}/data", "-l", f"{folder}/log", "-o", options]
            subprocess.run(command, user=user, cwd=folder, check=True)

        pg_ctl("init", "-U test -A trust --no-sync")
        pg_ctl("start")
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "test"}
        try:
            yield {"DATABASE": json.dumps(database | {"HOST": "127.0.0.1", "PORT": port})}, pg_ctl
        finally:
            pg_ctl("stop")


def run_all(client, order):
    for graph in GRAPHS:
        run = client.submit(graph, order)
        run.result(60)
        assert run.status() is Status.SUCCEEDED


def test_runs_go_on_after_the_database_restarts(postgres, redis_url, namespace):
    variables, pg_ctl = postgres
    with Cluster("support.django_app", redis_url, namespace, env=variables) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=1, wait=False)
        cluster.add_worker(slots=2, pool="prefork")
        for _ in range(2):
            for _ in range(3):
                run_all(cluster.client(), "query")
            pg_ctl("restart")


IN_PROCESS = """
from django.db import connection, transaction
from support.django_app import GRAPHS

with transaction.atomic():
    own = connection.connection
    for order in ["break", "break", "break", "query"]:
        for graph in GRAPHS:
            graph.invoke(order)
    assert connection.connection is own and own.execute("select 1").fetchone() == (1,)
"""


def test_in_process_runs_recover_and_leave_the_callers_transaction_alone(sqlite):
    subprocess.run(
        [sys.executable, "-c", IN_PROCESS], env=clean_environment(**sqlite), check=True, timeout=100
    )


def test_a_django_that_is_imported_and_not_configured_is_left_alone():
    program = "import django.db, orchestrator as o; "
    program += "print(o.Chain(str, str).append(str.upper).compile().invoke('a'))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("A\n", "")
