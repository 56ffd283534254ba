"""`Progress`: how far the attempts at a *leg* have come. A leg is one call of a LangGraph graph.

A run has a further leg each time that its questions are answered through our own API.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .pieces import Ref

KEY = "progress"
"""A thread has one such record, since only its latest turn can run again."""


@dataclass
class Progress:
    leg: str
    applied: bool = False
    """Whether the saved checkpoints include the leg's input or command."""
    first_step: int | None = None
    """The step from which the recursion limit counts."""
    entered: dict[str, str] = field(default_factory=dict)
    """For each namespace that is under way, the checkpoint whose tasks have begun."""
    streams: int = 0
    """How many streams there have been. A *stream* is a group of parts that count, or are void, together."""
    open: set[int] = field(default_factory=set)
    """The streams of work that is not saved yet."""
    step_stream: int = 0
    """The first stream of the root graph's current step."""
    untracked: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """By namespace, the values of channels that LangGraph leaves out of checkpoints."""
    follows_unfinished: bool = False
    """Whether the thread's previous leg has failed or was cancelled."""
    failure: str | None = None
    """Tags what the last attempt saved only because it failed."""
    ending: Ref | None = None
    """The leg's `Ending`, once it has one."""

    def record(self) -> dict[str, Any]:
        untracked = {ns: dict(values) for ns, values in self.untracked.items()}
        return {
            **vars(self),
            "entered": dict(self.entered),
            "open": sorted(self.open),
            "untracked": untracked,
        }

    @classmethod
    def of(cls, record: dict[str, Any]) -> Progress:
        copy: dict[str, Any] = cls(**record).record()
        copy["open"] = set(copy["open"])
        return cls(**copy)

    def open_stream(self) -> int:
        self.streams += 1
        self.open.add(self.streams)
        return self.streams

    def stream_id(self, stream: int) -> str:
        return f"{self.leg[:8]}.{stream}"
