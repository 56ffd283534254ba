"""What the recorder knows of each graph that is under way: the root, and each subgraph's call."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from .parts import Namespace


@dataclass(eq=False)
class Task:
    """One call of a node."""

    level: Level
    id: str
    name: str
    checkpoint: str | None
    """The checkpoint that began its step."""
    stream: int | None = None
    levels: list[Level] = field(default_factory=list)
    """The subgraphs that it has called."""
    started: dict[str, Any] = field(default_factory=dict)
    """The `debug` part of its start."""
    result: Any = None

    @property
    def path(self) -> str:
        return self.level.path + self.name


@dataclass
class Due:
    """Work that counts as soon as the checkpointer has it: a finished task, or else a step that has begun."""

    task: Task | None
    checkpoint: str
    streams: list[int]
    left: list[Task] = field(default_factory=list)
    """The tasks of earlier steps that did not finish by themselves, such as one whose error was handled."""


@dataclass(eq=False)
class Level:
    ns: Namespace
    owner: Task | None
    replaying: bool
    """Whether LangGraph is repeating the parts that a lost attempt logged before this level's step began."""
    checkpoint: str | None = None
    """The latest one in the stream. None if the graph saves none."""
    has_begun: bool = True
    """Whether a task has started since that checkpoint."""
    past: set[str] = field(default_factory=set)
    """The checkpoints before it."""
    step_streams: list[int] = field(default_factory=list)
    """Those of the values and the checkpoints since the last step began."""
    step_stream: int | None = None
    """The one of those that is still being added to."""
    shared_stream: int | None = None
    """That of the parts which do not say whose they are. It counts once the next task finishes."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """The tasks that have started and not finished."""
    due: deque[Due] = field(default_factory=deque)
    finished: set[str] = field(default_factory=set)
    """The tasks that had finished before this attempt came to their step."""
    repeats: Counter[str] = field(default_factory=Counter)
    """By node, how many updates of such tasks LangGraph is about to repeat."""
    is_resumed: bool = False
    """Whether a lost attempt began the current step."""

    def __post_init__(self) -> None:
        self.name = "|".join(self.ns)
        self.path = f"{self.owner.path}/" if self.owner and self.owner.name else ""
