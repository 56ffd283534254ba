"""What the recorder knows of each graph that is under way: the root, and each subgraph's call."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .parts import Namespace
from .shapes import without_ids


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
    planned: set[str] = field(default_factory=set)
    """The tasks that the latest checkpoint leads to."""
    finished: set[str] = field(default_factory=set)
    """The tasks that had finished before this attempt came to their step."""
    logged: set[str] = field(default_factory=set)
    """Those of them whose parts an earlier attempt at this leg has logged."""
    repeats: Counter[str] = field(default_factory=Counter)
    """By node, how many updates of such tasks LangGraph is about to repeat."""

    def __post_init__(self) -> None:
        self.is_resumed = self.replaying
        self.name = "|".join(self.ns)
        self.path = f"{self.owner.path}/" if self.owner and self.owner.name else ""


class Levels:
    """`entered` names the namespaces whose steps an earlier attempt has begun."""

    def __init__(self, entered: Iterable[str]) -> None:
        self._entered = set(entered)
        self._levels: dict[Namespace, Level] = {}
        self._tasks: dict[str, Task] = {}
        """The running tasks, by id and by the namespace that a subgraph with its own memory would get."""

    def __iter__(self) -> Iterator[Level]:
        return iter(self._levels.values())

    def find(self, ns: Namespace) -> Level | None:
        return self._levels.get(ns)

    def at(self, ns: Namespace) -> Level:
        """The level that has this namespace, which is made if it is new."""
        if (level := self._levels.get(ns)) is None:
            owner = None
            if ns and (owner := self.task_at(ns)) is None:  # A hidden node has called the subgraph.
                root = self.at(())
                owner = root.tasks.setdefault("", Task(root, "", "", root.checkpoint))
            level = self._levels[ns] = Level(ns, owner, "|".join(ns) in self._entered)
            self._entered.discard(level.name)
            if owner:
                owner.levels.append(level)
        return level

    def task_at(self, ns: Namespace) -> Task | None:
        """The innermost running task that a namespace names."""
        for end in range(len(ns), 0, -1):
            _, has_id, task_id = ns[end - 1].rpartition(":")
            if task := self._tasks.get(task_id if has_id else "|".join(ns[:end])):
                return task
        return None

    def start(self, task: Task) -> None:
        task.level.tasks[task.id] = task
        self._tasks.update(dict.fromkeys(_names(task), task))

    def forget(self, task: Task) -> None:
        """Drop a task and the subgraphs that it has called."""
        for name in _names(task):
            if self._tasks.get(name) is task:
                del self._tasks[name]
        for level in task.levels:
            self._levels.pop(level.ns, None)


def _names(task: Task) -> tuple[str, str]:
    return task.id, without_ids("|".join([*task.level.ns, task.name]))
