"""The name of every key and channel. docs/reference/storage.md says what each holds."""

from __future__ import annotations

from collections.abc import Callable

from .wire import encode

KINDS: dict[tuple[str, ...], tuple[str, ...]] = {
    (): (
        "graphs",
        "members",
        "alive",
        "inboxes",
        "queues",
        "due",
        "expiry",
        "asking",
        "committing",
        "inline",
        "schedules",
        "ticks",
        "tables",
        "entry-expiry",
        "quota-due",
    ),
    ("run",): (
        *("run", "news", "records", "values", "log", "history", "questions", "requests", "replies"),
        *(
            "timers",
            "tasks",
            "specs",
            "running",
            "groups",
            "window",
            "lanes",
            "staged",
            "counters",
            "charges",
        ),
    ),
    ("run", "call"): ("staging",),
    ("run", "lane"): ("lane",),
    ("run", "limit"): ("parked",),
    ("graph",): ("inbox", "bell", "stranded", "totals"),
    ("space",): ("threads",),
    ("schedule",): ("schedule",),
    ("tenant",): ("attached", "quota-rates"),
    ("table",): ("table",),
    ("table", "key"): ("entry",),
    ("tag",): ("tag-runs",),
    ("space", "thread"): ("thread", "turns", "thread-values"),
    ("queue",): ("sent", "overdue"),
    ("limit",): (
        "quota-holders",
        "quota-uses",
        "quota-line",
        "quota-offers",
        "quota-rotation",
        "quota-tenants",
    ),
    ("limit", "tenant", "priority"): ("quota-lane",),
    ("status",): ("runs",),
    ("status", "graph"): ("graph-runs",),
    ("status", "space", "thread"): ("thread-runs",),
}
"""The kinds of key, by the ids that follow the kind in their names.

Some stored names differ from the code's words: `news` holds inbox messages, `questions` and `asking` are
about interrupts, `quota-` is a limit, and `bell` is a graph's wake-up list.
"""


def slot_key(prefix: str) -> str:
    """The key that every script declares. It never exists between two commands.

    It takes a script to the namespace's node of a cluster. Because it is missing, that node also refuses the
    whole script while the slot is being moved, and not one command in the middle of it.
    """
    return f"{prefix}:store:slot"


class Keys:
    """Names under one namespace. Different kinds, ids or namespaces never give the same name.

    `namespace` gives the namespace as it is written in names, which is known only once Redis has answered.
    """

    def __init__(self, namespace: Callable[[], str], db: int) -> None:
        self._namespace, self._db = namespace, db

    @property
    def prefix(self) -> str:
        return f"{self._namespace()}:store:"

    @property
    def channel_prefix(self) -> str:
        """Channels, unlike keys, are shared by all of a server's databases."""
        return f"{self.prefix}{self._db}:"

    def key(self, kind: str, *ids: str) -> str:
        """Each id but the last follows its length in bytes. `key` in lua/lib/base.lua does the same."""
        return ":".join([self.prefix + kind, *(f"{len(encode(id))}:{id}" for id in ids[:-1]), *ids[-1:]])

    # A channel's full name is `channel_prefix` and one of these.

    def log_channel(self, run_id: str) -> str:
        return f"log:{run_id}"

    def run_channel(self, run_id: str) -> str:
        return f"run:{run_id}"

    def claims_channel(self, worker: str) -> str:
        return f"claims:{worker}"

    def due_channel(self) -> str:
        return "due:"
