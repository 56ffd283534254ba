"""The forms of a Redis URL.

redis://[[user]:password@]host[:port][/db]
redis://[[user]:password@]host[:port],host[:port]  (nodes of one cluster, also with rediss://)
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
from urllib.parse import parse_qsl, unquote, urlsplit

from ...errors import StoreUnavailable

Node = tuple[str, int]
"""The host and port of one server."""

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
class Address:
    scheme: str
    hosts: list[Node]
    name: str
    """The socket's path, or Sentinel's name for the service."""
    db: int
    username: str | None
    password: str | None
    options: dict[str, Any]


def masked(url: str) -> str:
    """The URL without its passwords, even if it is malformed."""
    url = re.sub(r"(?is)(password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)^(\w+:/+)?([^:@/]*:)?.*@", r"\1\2***@", url)


def parse(url: str) -> Address:
    """Raises `StoreUnavailable` if the URL is malformed."""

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
    elif len(hosts) > 1 and not all(place.hostname for place in split):
        raise malformed("Write each of a cluster's nodes as host:port, with commas between them.")
    db = options.pop("db", db) or "0"
    if not db.isdecimal():
        raise malformed(f"The database must be a number. {escape}")
    username = options.pop("username", unquote(username))
    password = options.pop("password", unquote(password))
    return Address(scheme, hosts, name, int(db), username or None, password or None, options)
