"""API keys, by which callers of the HTTP API are known. Only a key's hash is stored."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from ..errors import InvalidInput
from ..protocol.format import read, write
from .session import Session, checked_tenant, off_loop

Role = Literal["viewer", "user", "admin"]

KEYS = "keys"
"""The table that has a `_KeyRecord` under each key's name."""
_EVER = ""
"""Names an entry that the first key leaves for good. No key has this name."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
_KEY = re.compile(rf"orch_({_NAME.pattern})_[0-9a-f]{{64}}")


@dataclass(frozen=True, slots=True)
class ApiKey:
    """What is known about a key, which does not include the key itself."""

    name: str
    """Unique among the keys. It is the caller's name in runs' events and in the server's log."""
    role: Role
    tenant: str | None
    """The only tenant whose data the key reaches, or None if it reaches all."""
    created: float
    """In seconds since the epoch."""


@dataclass
class _KeyRecord:
    role: Role = "viewer"
    tenant: str | None = None
    created: float = 0
    digest: str = ""


class _Keys:
    """What `ApiKeys` and `AsyncApiKeys` have in common."""

    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store

    def _create(self, name: str, role: Role, tenant: str | None) -> str:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InvalidInput(
                f"{name!r:.80} is not a valid name for a key. Use 1 to 64 letters, digits and ._@- with a "
                "letter or a digit first."
            )
        if role not in get_args(Role):
            raise InvalidInput(f"There is no role {role!r:.80}. Use {', '.join(get_args(Role))}.")
        key = f"orch_{name}_{secrets.token_hex(32)}"
        text = write(_KeyRecord(role, checked_tenant(tenant), self._store.now(), _digest(key)))
        self._store.put_entries(KEYS, {_EVER: "1", name: text}, if_absent=True)
        if self._find(key) is None:
            raise InvalidInput(f"There is a key named {name!r} already. Revoke it, or choose another name.")
        return key

    def _all(self) -> Iterator[ApiKey]:
        after = _EVER
        while page := self._store.entries(KEYS, after=after):
            yield from (_view(name, read(_KeyRecord, entry.text)) for name, entry in page.items())
            after = list(page)[-1]

    def _revoke(self, name: str) -> None:
        if not name or self._store.entry(KEYS, name) is None:
            raise InvalidInput(f"There is no key named {name!r:.80}.")
        self._store.put_entries(KEYS, {name: None})

    def _find(self, key: str) -> ApiKey | None:
        if not (match := _KEY.fullmatch(key)) or not (entry := self._store.entry(KEYS, match[1])):
            return None
        # Strictly, since a field that this release does not know might narrow what the key may do.
        record = read(_KeyRecord, entry.text)
        return _view(match[1], record) if hmac.compare_digest(record.digest, _digest(key)) else None

    def _ever_created(self) -> bool:
        return self._store.entry(KEYS, _EVER) is not None


class ApiKeys(_Keys):
    """The keys of a cluster's HTTP API, which `client.keys` gives."""

    def create(self, name: str, *, role: Role, tenant: str | None = None) -> str:
        """Make a key and return it. It cannot be read again. Raises `InvalidInput` if the name is taken."""
        return self._create(name, role, tenant)

    def list(self) -> list[ApiKey]:
        """All keys, in the order of their names."""
        return [*self._all()]

    def revoke(self, name: str) -> None:
        """Remove a key, so that no server accepts it again. Raises `InvalidInput` if there is none."""
        self._revoke(name)

    def find(self, key: str) -> ApiKey | None:
        """Whose key this is, or None if it is not a valid one."""
        return self._find(key)

    def ever_created(self) -> bool:
        """Whether the cluster has ever had a key. From then on, no server answers a caller without one."""
        return self._ever_created()


class AsyncApiKeys(_Keys):
    """`ApiKeys` for an event loop."""

    async def create(self, name: str, *, role: Role, tenant: str | None = None) -> str:
        """Make a key and return it. See `ApiKeys.create`."""
        return await off_loop(self._session, lambda: self._create(name, role, tenant))

    async def list(self) -> list[ApiKey]:
        """All keys, in the order of their names."""
        return await off_loop(self._session, lambda: [*self._all()])

    async def revoke(self, name: str) -> None:
        """Remove a key. See `ApiKeys.revoke`."""
        await off_loop(self._session, lambda: self._revoke(name))

    async def find(self, key: str) -> ApiKey | None:
        """Whose key this is, or None if it is not a valid one."""
        return await off_loop(self._session, lambda: self._find(key))

    async def ever_created(self) -> bool:
        """Whether the cluster has ever had a key."""
        return await off_loop(self._session, self._ever_created)


def _digest(key: str) -> str:
    """A key is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(key.encode()).hexdigest()


def _view(name: str, record: _KeyRecord) -> ApiKey:
    return ApiKey(name, record.role, record.tenant, record.created)
