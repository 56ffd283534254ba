"""What is fixed about a run when it is submitted, and the tags under which a store lists it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import lru_cache

from .format import read, write

MAX_LABELS = 32

MAX_PRIORITY = 100
"""A priority is a whole number that is at most this far from 0."""


@dataclass(frozen=True)
class Attributes:
    """Kept beside the checkpoint, so a listing has them, and so does a run that cannot be planned."""

    tenant: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    priority: int = 0
    parent: str | None = None
    """The run that this one is a fork of, follows, or reports to a webhook."""
    forked_from: list[str] = field(default_factory=list)
    """For a fork of a thread's turn, or a fork of such a fork: the thread's space and id."""
    then: str | None = None
    webhook: str | None = None
    tick: float | None = None
    """For a run of a schedule, when it was due."""

    def tags(self) -> list[str]:
        return [
            *([] if self.tenant is None else [tag("tenant", self.tenant)]),
            *(tag("label", *label) for label in self.labels.items()),
            *([] if self.parent is None else [tag("parent", self.parent)]),
            *([tag("thread", *self.forked_from)] if self.forked_from else []),
        ]

    def text(self) -> str | None:
        """The stored form. A run that has only the defaults stores nothing."""
        return None if self == NO_ATTRIBUTES else write(self)


NO_ATTRIBUTES = Attributes()


@lru_cache(1024)
def read_attributes(text: str | None) -> Attributes:
    return NO_ATTRIBUTES if text is None else read(Attributes, text, skip_unknown=True)


def tag(*words: str) -> str:
    """The name of an index of runs."""
    return json.dumps(words, separators=(",", ":"))
