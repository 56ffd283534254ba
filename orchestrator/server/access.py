"""Who is calling, and what the operator lets callers do."""

import asyncio
import inspect
import ipaddress
import re
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Literal, get_args
from urllib.parse import urlsplit

from fastapi import Request

from orchestrator import AsyncClient, InvalidInput

from .problems import Refusal

Role = Literal["viewer", "user", "admin"]
ROLES = get_args(Role)

GUARDED_OPTIONS = ("options", "node_options", "max_steps", "timeout", "priority", "then", "webhook")
"""The options of `submit` that a user may set only if the operator allows them."""
GUARDED_ACTIONS = ("cancel", "retry", "pause", "fork", "state")

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a request. An `auth` function returns one."""

    name: str
    """It goes into runs' events as `by`, and into the server's log."""
    role: Role
    """A `viewer` reads, a `user` also submits, answers and signals, and an `admin` does all."""
    tenant: str | None = None
    """The only tenant whose data the caller reaches. With None, the caller reaches all."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and 0 < len(self.name) <= 1000):
            raise ValueError(f"A caller's name is a text of 1 to 1,000 characters, not {self.name!r:.80}.")
        if self.role not in ROLES:
            raise ValueError(f"There is no role {self.role!r:.80}. Use {', '.join(ROLES)}.")
        if self.tenant is not None and not (isinstance(self.tenant, str) and self.tenant):
            raise ValueError(f"A caller's tenant is a name or None, not {self.tenant!r:.80}.")

    def has(self, role: Role) -> bool:
        """Whether the caller has this role, or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)


Auth = Callable[[Request], Caller | Awaitable[Caller | None] | None]


def checked_allowances(names: Collection[str]) -> frozenset[str]:
    for name in names:
        if name not in (*GUARDED_OPTIONS, *GUARDED_ACTIONS) and not name.startswith("options."):
            known = ", ".join([*GUARDED_OPTIONS, "options.KEY", *GUARDED_ACTIONS])
            raise InvalidInput(f"Users cannot be allowed {name!r:.80}. Use {known}.")
    return frozenset(names)


def checked_origins(origins: Collection[str]) -> list[str]:
    for origin in origins:
        scheme, _, host = origin.partition("://")
        if scheme not in ("http", "https") or not host or any(sign in host for sign in "/*@?# "):
            raise InvalidInput(f"{origin!r:.80} is not an origin. Write it as https://app.example.com.")
    return [origin.lower() for origin in origins]


def checked_link(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url):
        raise InvalidInput("Flower's URL must begin with http:// or https://, and hold no password.")
    return url


class Authenticator:
    """Knows a caller by `auth`, or else by key. Until the first key, loopback is an admin."""

    def __init__(self, client: AsyncClient, auth: Auth | None, origins: Collection[str]) -> None:
        self._keys, self._auth, self._origins = client.keys, auth, origins
        self._needs_key = False
        self.uses_keys = auth is None
        self._confirmed: set[str] = set()
        self._confirmed_until = 0.0

    async def caller(self, request: Request) -> Caller:
        if self._auth:
            return await self._by_function(self._auth, request)
        scheme, _, secret = _credentials(request).partition(" ")
        if scheme.lower() == "bearer" and (key := await self._keys.find(secret.strip())):
            self._needs_key = True
            return Caller(key.name, key.role, key.tenant)
        # This is remembered, so that a Redis which has lost its data does not open the server again.
        self._needs_key = self._needs_key or await self._keys.ever_created()
        # LangGraph's SDKs send any LangSmith key that is in their environment. An open server ignores it.
        if self._needs_key or request.headers.get("authorization"):
            raise Refusal(401, "Send a valid key, as the header `Authorization: Bearer KEY`.")
        self._refuse_unless_local(request)
        return Caller("local", "admin")

    async def check_reach(self, request: Request) -> None:
        """For what takes no key: until there is one, refuse whom `caller` would refuse."""
        if self.uses_keys and not self._needs_key:
            try:
                self._refuse_unless_local(request)
            except Refusal:
                if not await self._keys.ever_created():
                    raise
                self._needs_key = True

    async def still_knows(self, request: Request, caller: Caller, seconds: float) -> bool:
        """Check an open request again. Those that have the same key share one answer for `seconds`."""
        if (now := time.monotonic()) >= self._confirmed_until:
            self._confirmed, self._confirmed_until = set(), now + seconds
        confirmed, header = self._confirmed, _credentials(request)
        if header not in confirmed and await self.caller(request) != caller:
            return False
        if self.uses_keys:
            confirmed.add(header)
        return True

    async def _by_function(self, auth: Auth, request: Request) -> Caller:
        # The function may go by cookies, which a browser also sends with another site's form.
        if request.method not in ("GET", "HEAD"):
            self._refuse_foreign_origin(request)
        found = (
            await asyncio.to_thread(auth, request) if not inspect.iscoroutinefunction(auth) else auth(request)
        )
        caller = await found if inspect.isawaitable(found) else found
        if caller is None:
            raise Refusal(401, "The request is not authenticated.")
        if not isinstance(caller, Caller):
            raise TypeError(f"auth= must return a Caller or None, not a {type(caller).__name__}.")
        return caller

    def _refuse_unless_local(self, request: Request) -> None:
        advice = "Until there is a key, only this machine is served. Make one: orchestrator keys create NAME"
        relayed = any(name in request.headers for name in _PROXY_HEADERS)
        if relayed or not (request.client and _is_loopback(request.client.host)):
            raise Refusal(403, advice)
        # A page on another site can have its own name resolve to this machine.
        if not _is_loopback(_host_name(request.headers.get("host", ""))):
            raise Refusal(403, f"The Host header must name localhost. {advice}")
        self._refuse_foreign_origin(request)

    def _refuse_foreign_origin(self, request: Request) -> None:
        origin, headers = request.headers.get("origin"), request.headers
        if origin is None or origin in self._origins or headers.get("sec-fetch-site") == "same-origin":
            return
        if origin.partition("://")[2] != headers.get("host"):
            raise Refusal(403, "The request comes from a page of another origin. See --cors-origins.")


def _credentials(request: Request) -> str:
    """LangGraph's SDKs send their key as `x-api-key`."""
    key = request.headers.get("x-api-key")
    return request.headers.get("authorization", f"Bearer {key}" if key else "")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
