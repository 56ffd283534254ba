"""`Desk`: one agent's part of the run's state."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import ToolError
from ..messages import Message, as_messages
from .middleware import AgentTurn
from .state import AgentState, Progress


@dataclass(frozen=True)
class AgentStateView:
    """Holds what the agent was built with. The state keeps only what hooks have made different."""

    name: str
    instruction: str
    tools: list[str]
    return_directly: list[str]
    in_parallel: bool
    """Other agents add to the conversation meanwhile, so only additions to it can be merged."""

    def progress(self, state: AgentState) -> Progress:
        return state.progress.setdefault(self.name, Progress())

    def history(self, state: AgentState) -> list[Message]:
        own = self.progress(state).history
        return state.messages if own is None else own

    def rewrite(self, state: AgentState, messages: list[Message]) -> None:
        progress = self.progress(state)
        shared = progress.history is None and (
            not self.in_parallel or messages[: len(state.messages)] == state.messages
        )
        if shared:
            state.messages = messages
        else:
            progress.history = messages

    def read(self, state: AgentState) -> AgentTurn:
        progress, history = self.progress(state), self.history(state)
        return AgentTurn(
            self.name,
            progress.iteration,
            self.instruction if progress.instruction is None else progress.instruction,
            copy.deepcopy(history) if self.in_parallel else history,
            list(self.tools if progress.tools is None else progress.tools),
            list(self.return_directly if progress.return_directly is None else progress.return_directly),
        )

    @contextmanager
    def edit_turn(self, state: AgentState) -> Iterator[AgentTurn]:
        """The turn, to change. Its changes are then written to the state."""
        yield (turn := self.read(state))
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
    """Each `{name}` of a session value replaced. All other braces stay."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), template)
