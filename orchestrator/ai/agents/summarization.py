"""`Summarization`: keeps a long conversation within a model's context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from orchestrator import Context, GraphError

from ..errors import InvalidOutput
from ..messages import Message
from ..models import ChatModel, run_options
from .base import check_count
from .history import as_plain_text
from .middleware import AgentTurn
from .progress_events import emit_progress

_PROMPT = (
    "Summarise this conversation for an agent that must go on with it and will see nothing else. Keep the "
    "user's requests and constraints, the decisions, the facts found with their sources, the names of files, "
    "and what is still to do. Reply with the summary alone."
)


def estimate_tokens(messages: Sequence[Message]) -> int:
    """Estimate one token for every four bytes. Counting bytes also suits non-Latin alphabets."""
    return sum(len(as_plain_text(message).encode(errors="replace")) for message in messages) // 4


class Summarization:
    """Middleware that replaces the older messages of a long conversation with a summary.

    Before each model call, `count(messages)` measures the conversation, by default as one token for every
    four bytes. If the result is above `max_tokens`, `model` writes the summary, with `prompt` as its
    instruction.

    Leading system messages stay. So do the last `keep` messages, as far as they fit in half of `max_tokens`.
    A tool call is never parted from its results.
    """

    def __init__(
        self,
        model: ChatModel,
        *,
        max_tokens: int = 160_000,
        keep: int = 6,
        prompt: str = _PROMPT,
        count: Callable[[Sequence[Message]], int] = estimate_tokens,
    ) -> None:
        if not isinstance(model, ChatModel):
            raise GraphError(f"Summarization needs a chat model, such as OpenAIChat(...), not {model!r}.")
        self._model, self._prompt, self._count = model, prompt, count
        self._max_tokens, self._keep = check_count(max_tokens, "max_tokens"), check_count(keep, "keep")

    def before_model(self, turn: AgentTurn, ctx: Context) -> None:
        """Summarize the older messages of `turn` if the conversation is too long."""
        messages = turn.messages
        if self._count(messages) <= self._max_tokens:
            return
        first = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
        cuts = [n for n in range(first, len(messages)) if messages[n].role != "tool"]
        near = [n for n in cuts if n >= len(messages) - self._keep]
        fitting = [n for n in near if self._count(messages[n:]) <= self._max_tokens // 2]
        cut = fitting[0] if fitting else max(cuts, default=first)
        older = messages[first:cut]
        if all(message.extra.get("summary") for message in older):
            return
        # If a later hook interrupts, this hook runs again on resuming. `once` saves a second summary.
        summary = Message.user(ctx.once(f"summary {first} {cut}", lambda: self._summarize(older, ctx)))
        summary.extra["summary"] = True
        turn.messages = [*messages[:first], summary, *messages[cut:]]

    def _summarize(self, messages: list[Message], ctx: Context) -> str:
        request = [Message.system(self._prompt), Message.user("\n".join(map(as_plain_text, messages)))]
        # The run's options are meant for the agent's model. Here they could select another model, or cut the
        # summary short.
        unset = dict.fromkeys(run_options(ctx))
        options: Any = {**unset, **self._model.options, "tools": None, "tool_choice": None}
        reply = self._model.invoke(request, ctx, **options)
        if reply.usage:
            emit_progress(ctx, "usage", reply.usage)
        if reply.truncated or not reply.text.strip():
            raise InvalidOutput(
                "The summary of the conversation was empty or cut off, so the history is unchanged. "
                "Give the summarizing model a higher max_tokens."
            )
        return f"A summary of the conversation so far:\n{reply.text}"
