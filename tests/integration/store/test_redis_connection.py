"""Every form of URL reaches the same server from the store and from kombu."""

import multiprocessing
import queue
import socket
import traceback
from contextlib import closing

import pytest
from support.redis_proxy import Proxy
from support.redis_server import RedisServer
from support.redis_setups import Sentinels, behind_tls
from support.redis_store import opened, run_to_the_end

from orchestrator.ai import RedisFiles
from orchestrator.errors import StoreUnavailable
from orchestrator.process.broker import CeleryApp
from orchestrator.process.settings import Settings
from orchestrator.store.redis import RedisStore
from orchestrator.store.redis.nodes import info_fields
from orchestrator.store.redis.primary import primary_of
from orchestrator.store.redis.transport import Transport
from orchestrator.store.redis.url import masked

PASSWORD, ESCAPED = "hunter/2@;?#", "hunter%2F2%40%3B%3F%23"


def works(url):
    with opened(url) as (store, client):
        heard = queue.SimpleQueue()
        store.watch_log("r", heard.put)
        run_to_the_end(store)
        assert [entry.text for entry in heard.get(timeout=10)] == ["started a"]

        with CeleryApp(Settings(redis_url=url)).connection() as broker:
            broker.default_channel.client.set("from-kombu", "yes")
            assert "hunter" not in broker.as_uri(include_password=True)
        assert client.get("orchestrator:celery:from-kombu") == b"yes"


def refusal(url):
    with pytest.raises(StoreUnavailable) as caught, closing(RedisStore(url)) as store:
        store.graphs()
    assert "hunter" not in "".join(traceback.format_exception(caught.value.with_traceback(None)))
    return str(caught.value)


def test_password_and_database():
    with RedisServer("--requirepass", PASSWORD) as server:
        works(f"redis://:{ESCAPED}@127.0.0.1:{server.port}/3")
        assert "password" in refusal(f"redis://:hunter3@127.0.0.1:{server.port}")
        assert "Authentication required" in refusal(server.url)


def test_unix_socket():
    with RedisServer("--unixsocket", "redis.sock", "--requirepass", PASSWORD) as server:
        works(f"unix://:{ESCAPED}@{server.folder}/redis.sock?db=2")


def test_tls_verifies_the_server(tmp_path):
    with behind_tls(tmp_path) as url:
        works(url)
        assert "certificate verify failed" in refusal(url.rpartition("&")[0])


def test_sentinel():
    with Sentinels() as setup:
        works(setup.url)
        assert "No sentinel names a primary for 'other'" in refusal(setup.url.replace("/main/", "/other/"))
        assert "sentinel://host:port/service" in refusal(
            f"redis://:hunter3@127.0.0.1:{setup.sentinels[0].port}"
        )


def test_a_value_that_takes_longer_than_the_timeout_crosses_a_slow_link_once():
    value = "x" * 12_000_000
    with (
        RedisServer() as server,
        Proxy(server.port, rate=10e6) as link,
        closing(Transport(primary_of(link.url, "slow"), reply_seconds=0.5)) as transport,
    ):
        assert transport.send(("SET", "large", value)) == ["OK"]
        [stats] = transport.send(("INFO", "stats"))
        assert int(info_fields(stats)["total_net_input_bytes"]) < 1.01 * len(value)
        assert transport.send(("GET", "large")) == [value]


def test_files_do_not_share_a_connection_with_a_forked_child(redis_url, namespace):
    with closing(RedisFiles(redis_url, namespace=namespace)) as files:
        transport, fork = files.of_run("r").transport, multiprocessing.get_context("fork")
        parent, seen = transport.send(("CLIENT", "ID")), fork.SimpleQueue()
        child = fork.Process(target=lambda: seen.put(transport.send(("CLIENT", "ID"))))
        child.start()
        child.join()
        assert child.exitcode == 0
        assert seen.get() != parent == transport.send(("CLIENT", "ID"))


def test_a_dead_address_is_named_without_its_password():
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        port = dead.getsockname()[1]
        assert f"redis://:***@127.0.0.1:{port}" in refusal(f"redis://:hunter2@127.0.0.1:{port}")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:6379",
        "amqp://user:hunter2@localhost",
        "user:hunter2@localhost",
        "redis://:hunter/2@localhost",
        "redis://:hunter?2@localhost",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/zero",
        "redis://localhost,",
        "redis://localhost?ssl_ca_certs=ca.pem&password=hunter2",
        "rediss://localhost?ssl_cert_reqs=maybe&ssl_password=hunter2",
        "unix://relative.sock",
        "sentinel://:hunter2@localhost",
    ],
)
def test_a_malformed_url_is_refused_before_any_connection(url):
    with pytest.raises(StoreUnavailable, match="is malformed") as caught:
        RedisStore(url)
    assert "hunter" not in str(caught.value)


def test_masking_keeps_all_but_passwords():
    assert masked("redis://localhost:6379/0") == "redis://localhost:6379/0"
    assert masked("rediss://me:p@ss@localhost/0") == "rediss://me:***@localhost/0"
    assert masked("unix:///r.sock?password=a@b&db=1") == "unix:///r.sock?password=***&db=1"
