"""The notes that a run collects, one for each process that died while it planned the run.

One note keeps the run out of a main process. With two, the run is planned alone. A death then has only one
explanation, so from there on the call that was under way raises an error instead of running.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..protocol.format import read, write

NOTES_TO_GO_ALONE = 2

MOST_NOTES = 8
"""A run is given up at this many, since each further call that kills would cost another process."""


@dataclass
class Note:
    alone: bool = False
    """Whether the process was planning nothing else."""
    call: str = ""
    """The call to users' code that was under way, if there was one and the supervisor saw it."""
    cause: str = ""
    """The signal or the exit code that ended the process. Empty if it was killed because it hung."""

    def text(self) -> str:
        return write(self)


def convictions(notes: Sequence[str]) -> list[Note]:
    """The deaths for which the run itself is to blame."""
    return [note for text in notes if (note := read(Note, text)).alone]


def is_hopeless(notes: Sequence[str]) -> bool:
    """Whether leaving out calls cannot save the run's transition.

    One death outside any call is forgiven, because the whole machine may have gone down.
    """
    return len(notes) >= MOST_NOTES or sum(not note.call for note in convictions(notes)) > 1
