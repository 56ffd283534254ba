"""One Redis URL, turned into a client for the store and into settings for Celery.

redis://[[user]:password@]host[:port][/db]
rediss://[[user]:password@]host[:port][/db][?ssl_ca_certs=FILE&ssl_certfile=FILE&ssl_keyfile=FILE]
unix://[[user]:password@]/path[?db=N]
sentinel://[[user]:password@]host[:port][,host[:port]]/service[/db][?sentinel_password=PASSWORD]
"""

from __future__ import annotations

import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

from ...errors import StoreUnavailable

CONNECT_SECONDS = 1.5
REPLY_SECONDS = 5.0
"""How long a client waits for a reply. A blocking command must block for less."""

_VERIFY = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}
_TLS_OPTIONS: dict[str, Callable[[str], Any]] = {
    "ssl_ca_certs": str,
    "ssl_ca_path": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "ssl_ciphers": str,
    "ssl_cert_reqs": lambda text: _VERIFY[text.lower().removeprefix("cert_")],
    "ssl_check_hostname": lambda text: {"true": True, "false": False}[text.lower()],
}
_OPTIONS: dict[str, dict[str, Callable[[str], Any]]] = {
    "redis": {},
    "rediss": _TLS_OPTIONS,
    "unix": {},
    "sentinel": {"sentinel_username": str, "sentinel_password": str},
}
_COMMON_OPTIONS: dict[str, Callable[[str], Any]] = {"db": str, "username": str, "password": str}


@dataclass(frozen=True, slots=True, repr=False)
class _Address:
    scheme: str
    hosts: list[tuple[str, int]]
    name: str
    """The socket's path, or Sentinel's name for the service."""
    db: int
    username: str | None
    password: str | None
    options: dict[str, Any]

    @property
    def sentinel_options(self) -> dict[str, Any]:
        login = {name.removeprefix("sentinel_"): value for name, value in self.options.items()}
        return {"socket_connect_timeout": CONNECT_SECONDS / 3, "socket_timeout": CONNECT_SECONDS, **login}


def masked(url: str) -> str:
    """The URL without its passwords, even if it is malformed."""
    url = re.sub(r"(?is)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^(\w+:/+)?([^:@/]*:)?.*@", r"\1\2***@", url)


def connect(url: str, **client_options: Any) -> redis.Redis:
    """A client that speaks RESP2, gives bytes, connects on first use and never repeats a command by itself.

    `client_options` go to redis-py. Raises `StoreUnavailable` if the URL is malformed.
    """
    address = _parse(url)
    options: dict[str, Any] = {
        "db": address.db,
        "username": address.username,
        "password": address.password,
        "protocol": 2,
        "socket_timeout": REPLY_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
        "retry": Retry(NoBackoff(), 0),
        "driver_info": None,
        # A thread uses one connection at a time, so the number of threads is the real bound.
        "max_connections": 2**20,
        **client_options,
    }
    if address.scheme == "unix":
        return redis.Redis(unix_socket_path=address.name, **options)
    options["socket_keepalive"] = True
    if address.scheme == "sentinel":
        sentinel = Sentinel(address.hosts, sentinel_kwargs=address.sentinel_options)
        return _SentinelClient.from_pool(redis.SentinelConnectionPool(address.name, sentinel, **options))  # type: ignore[no-untyped-call]
    if address.scheme == "rediss":
        # The driver's greeting reads TLS 1.3's session tickets, which a pool would take for a stray reply.
        del options["driver_info"]
    host, port = address.hosts[0]
    return redis.Redis(host, port, ssl=address.scheme == "rediss", **address.options, **options)


class _SentinelClient(redis.Redis):
    def close(self) -> None:
        super().close()
        self.connection_pool.sentinel_manager.close()  # type: ignore[attr-defined]


def broker_options(url: str) -> tuple[str, dict[str, Any]]:
    """Celery's broker URL for the same server, and the Celery settings that go with it.

    The settings always include `broker_transport_options`: add to that dict, do not replace it.
    """
    address = _parse(url)
    transport: dict[str, Any] = {
        "socket_timeout": REPLY_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_keepalive": True,
    }
    settings: dict[str, Any] = {"broker_transport_options": transport}
    login = ""
    if address.username or address.password:
        login = f"{quote(address.username or '', safe='')}:{quote(address.password or '', safe='')}@"
    if address.scheme == "unix":
        return f"redis+socket://{login}{quote(address.name)}?virtual_host={address.db}", settings
    if address.scheme == "sentinel":
        transport.update(master_name=address.name, sentinel_kwargs=address.sentinel_options)
    if address.scheme == "rediss":
        # Left to itself, kombu does not verify the server's certificate.
        settings["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **address.options}
    hosts = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in address.hosts]
    return ";".join(f"{address.scheme}://{login}{host}/{address.db}" for host in hosts), settings


def _parse(url: str) -> _Address:
    def malformed(remedy: str) -> StoreUnavailable:
        return StoreUnavailable(f"The Redis URL {masked(url)!r} is malformed. {remedy}")

    escape = "Percent-encode any of / ? # @ [ ] in a password."
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme not in _OPTIONS:
        raise malformed("Start it with redis://, rediss://, unix:// or sentinel://.")
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, _, places = authority.rpartition("@")
    username, _, password = login.partition(":")

    parsers = _COMMON_OPTIONS | _OPTIONS[scheme]
    default_port = 26379 if scheme == "sentinel" else 6379
    # The causes are dropped because they may quote a password.
    try:
        options = {name: parsers[name](value) for name, value in parse_qsl(query, strict_parsing=True)}
    except (KeyError, ValueError):
        raise malformed(f"Check its options and their values: {', '.join(parsers)}. {escape}") from None
    try:
        split = [urlsplit(f"//{place}") for place in places.split(",")]
        hosts = [(place.hostname or "127.0.0.1", place.port or default_port) for place in split]
    except ValueError:
        raise malformed(f"Write the address as host:port. {escape}") from None

    name, db = "", path.rstrip("/")
    if scheme == "unix":
        name, db = unquote(f"/{path}"), ""
        if places or not path:
            raise malformed(f"Give the socket's absolute path, as in unix:///run/redis.sock. {escape}")
    elif scheme == "sentinel":
        name, _, db = db.partition("/")
        name = unquote(name)
        if not name:
            raise malformed("Name the service, as in sentinel://host:26379/mymaster.")
    elif len(hosts) > 1:
        raise malformed("Only sentinel:// takes several hosts.")
    db = options.pop("db", db) or "0"
    if not db.isdecimal():
        raise malformed(f"The database must be a number. {escape}")
    username = options.pop("username", unquote(username))
    password = options.pop("password", unquote(password))
    return _Address(scheme, hosts, name, int(db), username or None, password or None, options)
