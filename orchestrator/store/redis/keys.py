"""The name of every key and channel. docs/reference/storage.md says what each holds."""

from __future__ import annotations

from urllib.parse import quote

from .wire import encode

KINDS: dict[tuple[str, ...], tuple[str, ...]] = {
    (): ("graphs", "members", "alive", "inboxes", "queues", "due", "expiry", "asking", "committing"),
    ("run",): (
        *("run", "news", "records", "values", "log", "history", "questions", "requests", "replies"),
        *("timers", "tasks", "specs", "running", "groups", "window", "lanes", "staged"),
    ),
    ("run", "call"): ("staging",),
    ("run", "lane"): ("lane",),
    ("run", "limit"): ("parked",),
    ("graph",): ("inbox", "bell", "threads", "stranded"),
    ("graph", "thread"): ("thread", "turns", "thread-values"),
    ("queue",): ("sent", "overdue"),
    ("limit",): ("quota-holders", "quota-uses", "quota-line", "quota-offers"),
    ("status",): ("runs",),
    ("status", "graph"): ("graph-runs",),
    ("status", "graph", "thread"): ("thread-runs",),
}
"""The kinds of key, by the ids that follow the kind in their names.

Some stored names differ from the code's words: `news` holds inbox messages, `questions` and `asking` are
about interrupts, `quota-` is a limit, and `bell` is a graph's wake-up list.
"""


class Keys:
    """Names under one namespace. Different kinds, ids or namespaces never give the same name."""

    def __init__(self, namespace: str, db: int) -> None:
        self.prefix = f"{quote(namespace, safe='')}:store:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self.channel_prefix = f"{self.prefix}{db}:"

    def key(self, kind: str, *ids: str) -> str:
        """Each id but the last follows its length in bytes. `key` in lua/lib/base.lua does the same."""
        return ":".join([self.prefix + kind, *(f"{len(encode(id))}:{id}" for id in ids[:-1]), *ids[-1:]])

    def log_channel(self, run_id: str) -> str:
        return f"{self.channel_prefix}log:{run_id}"

    def run_channel(self, run_id: str) -> str:
        return f"{self.channel_prefix}run:{run_id}"

    def claims_channel(self, worker: str) -> str:
        return f"{self.channel_prefix}claims:{worker}"

    def due_channel(self) -> str:
        return f"{self.channel_prefix}due:"
