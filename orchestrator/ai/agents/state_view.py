"""`AgentStateView`: reads and writes one agent's part of the run's state."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import ToolError
from ..messages import Message, as_messages
from .middleware import AgentTurn
from .state import AgentState, Progress


@dataclass(frozen=True)
class AgentStateView:
    """Combines the settings that an agent was built with and the changes that hooks made in this run.

    The fields hold the built settings. The state stores only what differs from them, in the agent's
    `Progress`.
    """

    name: str
    instruction: str
    tools: list[str]
    return_directly: list[str]
    in_parallel: bool
    """Whether other agents add to the conversation at the same time. Only appended messages then merge."""

    def progress(self, state: AgentState) -> Progress:
        return state.progress.setdefault(self.name, Progress())

    def history(self, state: AgentState) -> list[Message]:
        """The agent's conversation: its private version if it has one, or else the shared one."""
        own = self.progress(state).history
        return state.messages if own is None else own

    def rewrite(self, state: AgentState, messages: list[Message]) -> None:
        """Replace the agent's conversation with `messages`.

        A parallel agent that changes earlier messages gets a private version, because that change could not
        be merged with what the other agents append.
        """
        progress = self.progress(state)
        shared = progress.history is None and (
            not self.in_parallel or messages[: len(state.messages)] == state.messages
        )
        if shared:
            state.messages = messages
        else:
            progress.history = messages

    def read(self, state: AgentState) -> AgentTurn:
        """The agent's view of the current turn. Use `edit_turn` to change it."""
        progress = self.progress(state)
        return AgentTurn(
            self.name,
            progress.iteration,
            self.instruction if progress.instruction is None else progress.instruction,
            self.history(state),
            list(self.tools if progress.tools is None else progress.tools),
            list(self.return_directly if progress.return_directly is None else progress.return_directly),
        )

    @contextmanager
    def edit_turn(self, state: AgentState, copy_state: Callable[[], AgentState]) -> Iterator[AgentTurn]:
        """Yield the `AgentTurn` for hooks to change, and then write their changes to the state.

        A parallel agent's hooks get the messages of `copy_state()`, so that `rewrite` can tell what changed.
        """
        turn = self.read(state)
        if self.in_parallel:
            turn.messages = self.history(copy_state())
        yield turn
        if unknown := [name for name in (*turn.tools, *turn.return_directly) if name not in self.tools]:
            raise ToolError(
                f"A hook named {unknown[0]!r:.80}, which is not the name of a tool of {self.name!r}. "
                "Give it to the agent, or list it in the middleware's `tools`."
            )
        progress = self.progress(state)
        for field in ("instruction", "tools", "return_directly"):
            value = getattr(turn, field)
            setattr(progress, field, None if value == getattr(self, field) else value)
        self.rewrite(state, as_messages(turn.messages))


def fill_session_values(template: str, values: Mapping[str, Any]) -> str:
    """Replace each `{name}` that names a session value. All other braces stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), template)
