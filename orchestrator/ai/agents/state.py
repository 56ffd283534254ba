"""What an agent takes, and what it keeps in its run's state."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from orchestrator import Merge, Replace, Shared

from ..messages import Message, as_messages
from .history import with_pending_results


class AgentInput(BaseModel):
    """An agent's input together with session values, which are laid over those that it has."""

    model_config = ConfigDict(extra="forbid")

    messages: str | Message | list[Message]
    """A user's text, one message, or a list of messages to add to the conversation."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Session values to set. Values with other names stay as they are."""


Input = str | Message | list[Message] | AgentInput


class Todo(BaseModel):
    """One item of a deep agent's list."""

    content: str
    """What is to be done."""
    status: Literal["pending", "in_progress", "completed"] = "pending"
    """How far the item is."""
    active_form: str = Field("", description="What to show while it is in progress, such as 'Running tests'.")


class Progress(BaseModel):
    """How far one agent is in this run. None stands for what the agent was built with."""

    iteration: int = 0
    model: int = 0
    """The model that answered last: 0 for the agent's own, and from 1 for its failover models."""
    instruction: str | None = None
    tools: list[str] | None = None
    return_directly: list[str] | None = None
    history: list[Message] | None = None
    """The agent's private conversation, if it rewrote messages while parallel agents were appending."""


@dataclass
class Latest:
    """Reads a state whose `messages` may lack all but the last `keep`, which saves checking the others.

    The earlier messages stay in the run, before whatever this list becomes. No hook may get such a state.
    """

    keep: int
    field: str = "messages"
    measure_rest: Callable[[Callable[[list[Message]], int]], int] = lambda measure: 0
    """After `read`, sums a function over the earlier messages. It is called once for each group of them."""

    def read(self, state: Callable[[], AgentState]) -> AgentState:
        """`state` is `ctx.copy_state`, or the task's first use of `ctx.state`."""
        token = _latest.set(self)
        try:
            return state()
        finally:
            _latest.reset(token)


_latest: ContextVar[Latest | None] = ContextVar("latest", default=None)


class AgentState(BaseModel):
    """The state of an agent's run or thread, and a tool's `ctx.state`."""

    messages: list[Message] = Field(default_factory=list)
    """The conversation. At every checkpoint, each tool call in it has a result."""
    values: Annotated[dict[str, Any], Shared] = Field(default_factory=dict)
    """Session values, which sub-agents share."""
    todos: Annotated[list[Todo], Replace, Merge(lambda base, lists: lists[-1])] = Field(default_factory=list)
    """A deep agent's to-do list."""
    progress: dict[str, Progress] = Field(default_factory=dict, repr=False)
    """The progress of each agent that is at work, by the agent's name."""

    @staticmethod
    def _list_end() -> Latest | None:
        """Asked whenever this state is decoded for a task."""
        return _latest.get()


def add_input(given: Input, state: AgentState) -> None:
    """Add a turn's input to the conversation.

    This runs as a `before=` state function and not as a task, so the input is kept even if the turn is
    cancelled while its first task waits in a queue.
    """
    if isinstance(given, AgentInput):
        state.values.update(given.values)
        given = given.messages
    state.messages = with_pending_results([*state.messages, *as_messages(given)])
    state.progress.clear()
