"""Real servers behind TLS and behind Sentinel."""

import socket
import subprocess
from contextlib import contextmanager

from support.redis_server import RedisServer, free_port
from support.redis_store import until

from orchestrator.store.redis.connection import connect


@contextmanager
def behind_tls(folder):
    """Gives a URL with a client certificate. Its last option names the server's authority."""
    key, cert, port = folder / "key.pem", folder / "cert.pem", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    files = "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert
    with RedisServer("--tls-port", port, *files):
        yield f"rediss://127.0.0.1:{port}/0?ssl_certfile={cert}&ssl_keyfile={key}&ssl_ca_certs={cert}"


@contextmanager
def behind_sentinel():
    """Gives a URL whose first sentinel is dead, and a function that kills the primary with nothing unsent."""
    shared = "--requirepass", "hunter2", "--masterauth", "hunter2", "--repl-diskless-sync-delay", 0
    with (
        RedisServer(*shared) as primary,
        RedisServer(*shared, "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        with connect(replica.url, password="hunter2") as client:
            until(lambda: client.info("replication")["master_link_status"] == "up")

        def fail_over():
            with connect(primary.url, password="hunter2") as client:
                client.set("barrier", 1)
                assert client.wait(1, 4000) == 1
            primary.kill()

        config = (
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel auth-pass main hunter2\n"
            "sentinel down-after-milliseconds main 300\nsentinel failover-timeout main 2000\n"
            "requirepass hunter3\n"
        )
        with RedisServer("--sentinel", config=config) as sentinel, socket.socket() as dead:
            dead.bind(("127.0.0.1", 0))
            hosts = f"127.0.0.1:{dead.getsockname()[1]},127.0.0.1:{sentinel.port}"
            yield f"sentinel://:hunter2@{hosts}/main/1?sentinel_password=hunter3", fail_over
