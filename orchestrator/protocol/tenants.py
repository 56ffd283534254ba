"""How a tenant's ids are kept apart from everybody else's.

A *scoped* id is the tenant's prefix followed by the id that the user chose, as in `acme~order-1`. No id that
a user can choose has a `~`, and no graph's name has one. Data with no tenant has no prefix.
"""

from __future__ import annotations

import hashlib
import re

from ..errors import InvalidId

_READABLE = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


def scoped(tenant: str | None, name: str = "") -> str:
    """A tenant whose name would need quoting in a URL or a shell gets a digest for a prefix."""
    if "~" in name:  # With no tenant, it would name another tenant's data.
        raise InvalidId(f"{name!r:.200} is not a valid name, since it has a '~'. Pass the tenant as tenant=.")
    if tenant is None:
        return name
    if not _READABLE.fullmatch(tenant):
        tenant = "_" + hashlib.sha256(tenant.encode()).hexdigest()[:32]
    return f"{tenant}~{name}"


def prefix_of(scoped_id: str) -> str:
    """The tenant's prefix with its `~`, or "". `prefix_of` in lua/lib/base.lua does the same."""
    return scoped_id[: scoped_id.rfind("~") + 1]


def space_of(run_id: str, graph: str) -> str:
    """The *space* in which a run's thread has its id: the graph's name, scoped by the run's tenant."""
    return prefix_of(run_id) + graph
