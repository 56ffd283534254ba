"""What processes say about a Redis that they cannot use, and the user that the manual gives them."""

import json
import re
import socketserver
import threading
from contextlib import closing
from importlib.resources import files

import pytest
from kombu.transport import redis as kombu_redis
from support.cluster import Cluster, wait_until
from support.commands import APP, COMMAND, error_of, http, in_process, orchestrator
from support.redis_acl import documented_user
from support.redis_server import RedisServer
from support.redis_setups import command
from support.redis_store import opened, run_to_the_end

from orchestrator import Interrupted, StoreUnavailable
from orchestrator.ai import RedisFiles
from orchestrator.process.broker import CONTROL_PATTERN, EVENTS_PATTERN
from orchestrator.process.connect import check_server
from orchestrator.process.settings import Settings
from orchestrator.store.redis.checks import KEY_COMMANDS

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


@pytest.fixture
def guarded():
    """Gives the URL of the manual's user, and a function that runs a command as the administrator."""
    with RedisServer() as server:

        def administer(*words):
            return command(server, *words, password=None)

        administer(*documented_user("team", "hunter2", db=2))
        yield f"redis://orchestrator:hunter2@127.0.0.1:{server.port}/2", administer


def test_the_documented_user_is_refused_nothing_that_any_process_does(guarded):
    url, administer = guarded
    with Cluster(APP, url, "team") as cluster, closing(RedisFiles(url, namespace="team")) as backend:
        flower = cluster.start(
            "flower", [COMMAND, "flower", "--port=0"], {"FLOWER_UNAUTHENTICATED_API": "true"}
        )
        cluster.add_coordinator(wait=False)
        worker, client = cluster.add_worker(), cluster.client()
        [ready] = wait_until(lambda: flower.logs("flower ready"))
        assert client.submit("letters", "a " * 50).result(timeout=60) == 50
        assert client.submit("flaky", 1).result(timeout=60) == 2
        assert "".join(client.submit("spelling", "abc", stream=True).stream()) == "abc"
        asking = client.submit("asking", "why", thread="chat")
        with pytest.raises(Interrupted):
            asking.result(timeout=60)
        assert asking.resume("so").result(timeout=60) == "so"
        client.thread("asking", "chat").delete()
        (stuck := client.submit("elsewhere", 1)).cancel()
        stuck.delete()
        (tree := backend.of_run("r")).write("notes", b"text")
        assert (tree.read("notes"), list(tree.walk("")), tree.delete()) == (b"text", ["notes"], None)
        status = in_process("status", "--json", **cluster.settings.environment())
        assert ["append-only" in warning for warning in json.loads(status.stdout)["warnings"]] == [True]
        wait_until(lambda: worker.id in http(ready["address"] + "/api/workers?refresh=1")[1])
        assert http(ready["address"] + "/api/queues/length")[0] == 200
        for node in cluster.nodes:
            node.terminate()
        assert [node.wait() for node in cluster.nodes] == [0, 0, 0]
    assert administer("ACL", "LOG") == []


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ("resetchannels", "&team:* &team:celery:/2.celery.pidbox &team:celery:/2.celeryev/*"),
        ("resetchannels &team:*", "&team:celery:/2.celery.pidbox &team:celery:/2.celeryev/*"),
        ("resetkeys ~team:store:*", "~team:*"),
        ("-xadd -zscan", "+zscan +xadd"),
        ("-evalsha -unsubscribe", "+evalsha +unsubscribe"),
        ("-script", "+script|load +script|exists"),
        ("-multi", "+multi"),
        ("-exec", "+exec"),
    ],
)
def test_a_missing_permission_is_named(guarded, change, missing):
    url, administer = guarded
    settings = Settings(redis_url=url, namespace="team")
    check_server(settings, CONTROL_PATTERN, EVENTS_PATTERN)
    administer("ACL", "SETUSER", "orchestrator", *change.split())
    with pytest.raises(StoreUnavailable, match=f"Add to the user's ACL: {re.escape(missing)}$"):
        check_server(settings, CONTROL_PATTERN, EVENTS_PATTERN)
    assert administer("INFO", "keyspace").split() == ["#", "Keyspace"]


def test_the_check_covers_every_command_of_the_scripts():
    lua = "".join(path.read_text("utf-8") for path in files("orchestrator").rglob("*.lua"))
    lua += kombu_redis.REFRESH_BINDING + kombu_redis.SWEEP_BINDINGS
    used = {name.upper() for name in re.findall(r"call\(\s*['\"](\w+)", lua)}
    assert len(used) > 30
    assert used - set(" ".join(KEY_COMMANDS.values()).split()) == {"TIME"}


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_process_that_lacks_a_permission_ends_with_one_line(guarded, role):
    url, administer = guarded
    administer("ACL", "SETUSER", "orchestrator", "resetchannels")
    done = orchestrator(role, "-A", APP, ORCHESTRATOR_REDIS_URL=url, ORCHESTRATOR_NAMESPACE="team")
    assert "Add to the user's ACL: &team:*" in error_of(done, code=4)
    assert "hunter" not in done.stderr


def test_a_message_that_is_forbidden_later_leaves_no_half_of_a_commit(guarded):
    url, administer = guarded
    administer("ACL", "SETUSER", "orchestrator", "-publish")
    with opened(url, namespace="team") as (store, _):
        run_to_the_end(store)
    assert administer("ACL", "LOG")


def test_risks_are_found_on_a_server_that_refuses_config():
    risky = "--rename-command", "CONFIG", "", "--maxmemory-policy", "allkeys-lru"
    with RedisServer(*risky) as server, opened(server.url) as (store, _):
        eviction, persistence = store.warnings()
        assert "allkeys-lru" in eviction and "no append-only file" in persistence
        command(server, "ACL", "SETUSER", "default", "-info", password=None)
        assert ["Allow +info" in warning for warning in store.warnings()] == [True]


@pytest.mark.parametrize(
    ("version", "mode", "needed"),
    [("5.0.14", "standalone", "6.2 or later"), ("6.2.7", "cluster", "7.0 or later in cluster mode")],
)
def test_a_server_that_is_too_old_is_named(version, mode, needed):
    class WithoutHello(socketserver.BaseRequestHandler):
        def handle(self):
            info = f"redis_version:{version}\r\nredis_mode:{mode}\r\n"
            while request := self.request.recv(4096):
                reply = f"${len(info)}\r\n{info}\r\n" if b"INFO" in request else "-ERR unknown command\r\n"
                self.request.sendall(reply.encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WithoutHello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"redis://127.0.0.1:{server.server_address[1]}"
            error = error_of(in_process("status", ORCHESTRATOR_REDIS_URL=url), code=4)
        finally:
            server.shutdown()
    assert f"it is version {version}, and Orchestrator needs {needed}. Upgrade Redis" in error
