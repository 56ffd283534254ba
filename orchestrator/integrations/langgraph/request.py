"""`RunRequest`: what a run of a LangGraph graph is asked to do, besides taking its input."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from langgraph.types import Command, Send
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from orchestrator import InvalidInput

OPTION = "langgraph"
"""The run's option that holds the request."""

RESERVED = ("__pregel", "langgraph_auth", "checkpoint_id", "checkpoint_ns", "checkpoint_map")
"""How the configurable keys begin that a caller cannot set."""

StreamMode = Literal[
    "values", "updates", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "tools", "events"
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SendRequest(_Strict):
    node: str
    input: Any = None


class CommandRequest(_Strict):
    resume: Any = None
    update: Any = None
    goto: str | SendRequest | list[str | SendRequest] | None = None

    def command(self) -> Command[Any]:
        targets = self.goto if isinstance(self.goto, list) else [self.goto] if self.goto else []
        goto = [each if isinstance(each, str) else Send(each.node, each.input) for each in targets]
        update = self.update
        # JSON has turned pairs of a channel and a value into lists.
        if isinstance(update, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in update):
            update = list(map(tuple, update))
        return Command(resume=self.resume, update=update, goto=goto)


class CheckpointRequest(_Strict):
    thread_id: str | None = None
    checkpoint_ns: str | None = None
    checkpoint_id: str | None = None
    checkpoint_map: dict[str, str] | None = None


class ConfigRequest(_Strict):
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    run_name: str | None = None
    recursion_limit: int | None = Field(default=None, ge=1)
    max_concurrency: int | None = Field(default=None, ge=1)
    configurable: dict[str, Any] = {}

    @field_validator("configurable")
    @classmethod
    def _has_no_internals(cls, configurable: dict[str, Any]) -> dict[str, Any]:
        if reserved := [key for key in configurable if key.startswith(RESERVED)]:
            raise ValueError(f"{reserved[0]!r:.80} cannot be set")
        return configurable


class StateUpdate(_Strict):
    values: Any = None
    as_node: str | None = None


class RunRequest(_Strict):
    """The fields are those of LangGraph's protocol, down to `strict_resume`."""

    command: CommandRequest | None = None
    config: ConfigRequest = ConfigRequest()
    context: Any = None
    metadata: dict[str, Any] = {}
    stream_mode: list[StreamMode] = []
    stream_subgraphs: bool = False
    checkpoint: CheckpointRequest | None = None
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    strict_resume: bool = False

    assistant_id: str | None = None
    """Set by the server. On a thread, such a run's result is only its last checkpoint and its reply."""
    user: str | None = None
    update_state: StateUpdate | None = None
    """Makes the run change the state and run no node. Its result is the new checkpoint."""
    rollback: list[str] = []
    """The ids, without a tenant's prefix, of earlier runs whose checkpoints are removed first."""
    only_rollback: bool = False
    notes: dict[str, Any] = {}
    """What the server keeps with the run, to show it later. A worker does not read them."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> RunRequest:
        """The run's other options become configurable values and, unless it has one, its context."""
        given, others = options.get(OPTION, {}), {key: options[key] for key in options if key != OPTION}
        try:
            request = cls.model_validate(given)
            configurable = ConfigRequest(configurable=others | request.config.configurable).configurable
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, (OPTION, *first["loc"])))
            raise InvalidInput(f"The option {where:.200} is invalid: {first['msg']}.") from None
        request.config = request.config.model_copy(update={"configurable": configurable})
        return request
