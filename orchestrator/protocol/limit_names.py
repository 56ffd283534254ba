"""The name under which a store counts a `Limit`.

A user's name can be any text, and is normally stored as it is. A count of one tenant is stored as the mark,
the tenant's prefix, the mark and the name. So that no name can pass for that, one that starts with the mark
is stored likewise, with `*` for a prefix.
"""

from __future__ import annotations

from .tenants import prefix_of

_MARK = "\x1f"


def stored_limit_name(name: str, per_tenant: bool, run_id: str) -> str:
    if not per_tenant and not name.startswith(_MARK):
        return name
    return _MARK.join(["", prefix_of(run_id) if per_tenant else "*", name])


def given_limit_name(stored: str | None) -> str | None:
    """The name that the user gave."""
    return stored.split(_MARK, 2)[-1] if stored and stored.startswith(_MARK) else stored


def counts_for(stored: str, prefix: str) -> bool:
    """Whether this is a count of the tenant that has this prefix."""
    return stored.startswith(_MARK + prefix + _MARK)
