"""Checks a request for a run against the caller's rights, and starts the run."""

import asyncio
import time
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import BeforeValidator, Field, field_validator, model_validator

from orchestrator import AsyncRun
from orchestrator.server.bodies import Seconds
from orchestrator.server.calls import Call
from orchestrator.server.problems import Refusal

from ..request import CheckpointRequest, CommandRequest, ConfigRequest, RunRequest, StreamMode
from .assistants import assistant_id, find_assistant
from .common import Body, Json, logged_mode
from .directory import Directory, Listing
from .turns import Strategy, Turns, submitter

Mode = Literal[StreamMode, "messages"]
Nodes = Literal["*"] | list[str] | None

_SET_BY_SERVER = ("thread_id", "run_id", "graph_id", "assistant_id")
"""Configurable values that a `RemoteGraph` passes on from its parent, whose own they are."""


def _checked_id(text: str) -> str:
    if not 0 < len(text) <= 200 or "/" in text or text in (".", "..") or not text.isprintable():
        raise ValueError("a thread's id has 1 to 200 printable characters, and no slash")
    return text


Modes = Annotated[list[Mode], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class RunSettings(Body):
    """What a run and a cron have in common."""

    assistant_id: str
    input: Any = None
    config: ConfigRequest = ConfigRequest()
    context: Json | None = None
    metadata: Json = Field(default_factory=dict)
    stream_mode: Modes = Field(default_factory=list)
    stream_subgraphs: bool = False
    stream_resumable: bool = True
    """Every stream can be rejoined."""
    interrupt_before: Nodes = None
    interrupt_after: Nodes = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool = True
    webhook: str | None = None

    @field_validator("config", mode="before")
    @classmethod
    def _without_parents_internals(cls, config: Any) -> Any:
        if not (isinstance(config, dict) and isinstance(given := config.get("configurable"), dict)):
            return config
        own = [key for key in given if key not in _SET_BY_SERVER and not key.startswith("__pregel")]
        return config | {"configurable": {key: given[key] for key in own}}

    def request(self, call: Call, graph: str, strategy: str, streams: bool = True, **more: Any) -> RunRequest:
        modes = (self.stream_mode or ["values"]) if streams else []
        return RunRequest(
            config=self.config,
            context=self.context,
            metadata=self.metadata,
            stream_mode=list(map(logged_mode, modes)),
            stream_subgraphs=self.stream_subgraphs,
            interrupt_before=self.interrupt_before,
            interrupt_after=self.interrupt_after,
            durability=self.durability or (None if self.checkpoint_during else "exit"),
            assistant_id=assistant_id(graph),
            user=call.caller.name,
            notes={"stream_mode": modes, "multitask_strategy": strategy},
            **more,
        )


class NewRun(RunSettings):
    command: CommandRequest | None = None
    checkpoint: CheckpointRequest | None = None
    checkpoint_id: str | None = None
    strict_resume: bool = False
    multitask_strategy: Strategy = "enqueue"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] | None = None
    if_not_exists: Literal["create", "reject"] = "reject"
    after_seconds: Annotated[Seconds, Field(strict=True)] = 0

    @model_validator(mode="before")
    @classmethod
    def _with_checkpoint_from_config(cls, given: Any) -> Any:
        """As in a call of the graph itself, the config may name the checkpoint."""
        config = given.get("config") if isinstance(given, dict) else None
        if not (isinstance(config, dict) and isinstance(values := config.get("configurable"), dict)):
            return given
        named = {key: values[key] for key in values if key.startswith("checkpoint_") and key in _ADDRESS}
        rest = {key: values[key] for key in values if key not in named}
        checkpoint = given.get("checkpoint") or named or None
        return given | {"checkpoint": checkpoint, "config": config | {"configurable": rest}}

    @model_validator(mode="after")
    def _has_one_input(self) -> "NewRun":
        if self.command and self.input is not None:
            raise ValueError("give `input` or `command`, and not both")
        return self


_ADDRESS = CheckpointRequest.model_fields


def address(checkpoint: CheckpointRequest | None, checkpoint_id: str | None) -> CheckpointRequest | None:
    """None for the thread's latest checkpoint."""
    given = checkpoint or CheckpointRequest()
    given = given.model_copy(update={"checkpoint_id": given.checkpoint_id or checkpoint_id})
    return given if given.checkpoint_id or given.checkpoint_ns else None


async def start(call: Call, thread_id: str | None, body: NewRun, streams: bool = True) -> AsyncRun[Any]:
    _check_rights(call, body)
    graph, directory = (await find_assistant(call, body.assistant_id)).graph, Directory(call)
    checkpoint = address(body.checkpoint, body.checkpoint_id)
    own = {"command": body.command, "checkpoint": checkpoint, "strict_resume": body.strict_resume}
    request = body.request(call, graph, body.multitask_strategy, streams, **own)
    submit = submitter(
        call, graph, body.input, request, delay=body.after_seconds or None, webhook=body.webhook
    )
    if thread_id is None and checkpoint:
        raise Refusal(422, "checkpoint: A run with no thread has no earlier checkpoints.")
    if thread_id is None and body.on_completion != "keep":
        return await submit()
    if body.on_completion == "delete":
        raise Refusal(422, "on_completion: Only a run with no thread can have 'delete'.")
    if thread_id is None or body.if_not_exists == "create":
        listing = await directory.find(thread_id) if thread_id else None
        listing = listing or new_listing(thread_id)
    else:
        listing = await directory.get(thread_id)
    if checkpoint:
        await check_checkpoint(call, listing, checkpoint)
    await directory.bind(listing, graph)
    return await Turns(call, graph, listing.id).join(
        submit, body.multitask_strategy, bool(body.after_seconds)
    )


def new_listing(thread_id: str | None) -> Listing:
    try:
        return Listing(str(uuid4()) if thread_id is None else _checked_id(thread_id), now := time.time(), now)
    except ValueError as error:
        raise Refusal(422, f"thread_id: {error}.") from None


async def check_checkpoint(call: Call, listing: Listing, checkpoint: CheckpointRequest) -> None:
    """To go on from any but the latest is to fork."""
    reader = Directory(call).reader(listing.graph, listing.id) if listing.graph else None
    ns, wanted = checkpoint.checkpoint_ns or "", checkpoint.checkpoint_id
    if reader is None or await asyncio.to_thread(reader.checkpoint_id, ns, wanted) is None:
        raise Refusal(404, "The thread has no such checkpoint.")
    if ns or checkpoint.checkpoint_map or wanted != await asyncio.to_thread(reader.checkpoint_id, ns, None):
        call.require("fork")


def _check_rights(call: Call, body: NewRun) -> None:
    config = body.config
    for key in (*config.configurable, *(body.context or ())):
        call.require(f"options.{key}", "options")
    for name in ("interrupt_before", "interrupt_after"):  # They take the place of the graph's own.
        if getattr(body, name) is not None:
            call.require(f"options.{name}", "options")
    if config.max_concurrency:
        call.require("options.max_concurrency", "options")
    if config.recursion_limit:
        call.require("max_steps")
    if body.webhook is not None:
        call.require("webhook")
    if body.command and (body.command.update is not None or body.command.goto):
        call.require("state")
