"""The bodies of requests and replies, apart from the client's own classes."""

import re
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field

from orchestrator import ErrorInfo, Interrupt, RunUsage, Status

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)")


def _rfc_3339(given: object) -> object:
    """pydantic would also take any number, as a time since 1970."""
    if not (isinstance(given, str) and _MOMENT.fullmatch(given)):
        raise ValueError("write a time as 2030-01-31T12:00:00Z, or with an offset in place of the Z")
    return given


Moment = Annotated[AwareDatetime, Field(strict=False), BeforeValidator(_rfc_3339)]
Seconds = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=1e9)]
Tenant = Annotated[str, Field(min_length=1, max_length=128)]
NewRunId = Annotated[str, Field(min_length=1, max_length=200)]


class Body(BaseModel):
    """A misspelt field, or a value of another type, is refused."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class RunOptions(Body):
    thread: str | None = None
    """The id of the thread of which the run is a turn."""
    tenant: Tenant | None = None
    """For a caller that has no tenant of its own."""
    labels: dict[str, str] | None = None
    priority: Annotated[int, Field(ge=-100, le=100)] = 0
    options: dict[str, Any] | None = None
    """What nodes read as `ctx.options`."""
    node_options: dict[str, dict[str, Any]] | None = None
    max_steps: Annotated[int, Field(ge=1, le=1e9)] | None = None
    timeout: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """Seconds after which the run fails."""
    then: str | None = None
    """The name of a graph to start when the run ends."""
    webhook: str | None = None


class Submission(RunOptions):
    input: Any
    run_id: NewRunId | None = None
    """Makes a repeat safe: the same graph, input and thread under the same id give the same run."""
    stream: bool = False
    """Make every node's chunks events."""
    if_busy: Literal["enqueue", "reject", "cancel", "dismiss"] | None = None
    """What to do if another turn holds the thread."""
    delay: Seconds | Moment | None = None
    """Seconds until the run starts, or the time at which it does."""


class ScheduleDefinition(RunOptions):
    graph: str
    input: Any = None
    cron: str | None = None
    zone: str = "UTC"
    every: Seconds | None = None
    until: Moment | None = None
    overlap: Literal["skip", "queue", "cancel", "allow"] = "skip"
    missed: Literal["latest", "all", "skip"] = "latest"
    if_busy: Literal["enqueue", "cancel", "dismiss"] | None = None
    """What a tick's run does if another turn holds the thread."""


class Resumption(Body):
    answers: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """Each answer under the id of its interrupt. Leave it out to go on after a pause or a breakpoint."""
    state: Any = None
    """A new state for the paused run."""


class Signal(Body):
    value: Any = None
    id: Annotated[str, Field(max_length=1000)] | None = None
    """Makes a repeat safe: a signal with the name and the id of an earlier one is ignored."""


class Pause(Body):
    seconds: Seconds | None = None
    """Stop the tasks that take longer than this. They run again later."""


class Fork(Body):
    step: Count | None = None
    """A step of the run's history. Give this or `failed`."""
    failed: bool = False
    """Run the failed items again, and reuse the others."""
    state: Any = None
    run_id: NewRunId | None = None


class StateChange(Body):
    state: Any


class Pruning(Body):
    keep: Count = 0
    """How many of the latest turns keep their states."""


class MemoryWrite(Body):
    value: Any
    ttl: Annotated[float, Field(gt=0, le=1e9)] | None = None


class Result(BaseModel):
    """It has `result` after a success, `error` after another ending, and `interrupts` in a pause."""

    status: Status
    result: Any = None
    error: ErrorInfo | None = None
    interrupts: list[Interrupt] = []


class Value(BaseModel):
    value: Any


class State(BaseModel):
    state: Any


class Pruned(BaseModel):
    freed: int


class MemoryItem(BaseModel):
    key: str
    value: Any


class UsageTotal(BaseModel):
    key: str | None
    usage: RunUsage


class ServerInfo(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    allowed: list[str]
    """Which of `cancel`, `retry`, `pause`, `fork` and `state` the caller may do."""
    flower_url: str | None
    """Where Flower is. A tenant's caller is not told."""
