"""What a coordinator's supervisor and its child processes tell each other."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from .board import Board, Entry

MAIN = 0
"""The number of the process that serves every graph that is not quarantined."""

SPARE = -1
"""The number of a process that imports the app ahead of need, and then waits for `Begin`."""


class Ready(NamedTuple):
    """From a child: it has imported the app."""

    worth_a_spare: bool


class Started(NamedTuple):
    """From the main process: it has done what a coordinator does once, at its start."""


class Quarantine(NamedTuple):
    """From a child: this graph's code is not safe in the main process."""

    graph: str


class Replace(NamedTuple):
    """From a child: start a successor, and stop this child once the successor is ready."""


class Recovered(NamedTuple):
    """From the main process: it has done what `Recover` asked."""

    holder: str


class Begin(NamedTuple):
    """To the spare: take this number."""

    number: int
    quarantined: Mapping[str, int]
    starting: bool


class Assign(NamedTuple):
    """To a child: the number of the process that serves each quarantined graph."""

    quarantined: Mapping[str, int]


class Recover(NamedTuple):
    """To the main process: free the runs of a child that has died, and answer with `Recovered`."""

    holder: str
    notes: Sequence[tuple[Entry, str]]
    """The note to leave for each lease that may have killed it."""
    committing: Sequence[str]
    """The runs whose tasks it may not have sent."""


class Stop(NamedTuple):
    """To a child: finish the transitions that are under way, and end."""

    coordinator_goes_on: bool


Message = Ready | Started | Quarantine | Replace | Recovered | Begin | Assign | Recover | Stop


class Link:
    """One end of the connection between the supervisor and a child."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.Lock()

    def send(self, message: Message) -> None:
        with self._lock, suppress(OSError):  # `receive` tells that the other end is gone.
            self.connection.send(message)

    def receive(self) -> Message | None:
        """Wait for a message. None if the other end is gone."""
        try:
            message: Message = self.connection.recv()
        except (EOFError, OSError):
            return None
        return message


class Post(NamedTuple):
    """What a child starts with."""

    number: int
    quarantined: Mapping[str, int]
    first: bool
    """Whether the coordinator starts with this child."""
    starting: bool
    """Whether no main process has sent `Started` yet."""
    link: Link
    board: Board
