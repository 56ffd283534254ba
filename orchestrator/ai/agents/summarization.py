"""`Summarization`: keeps a long conversation within a model's context."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from orchestrator import Context, GraphError

from ..blocks import Text
from ..errors import ContextOverflow, InvalidOutput, ModelError
from ..messages import Message
from ..models import ChatModel, invoking, own_options
from ..providers.failures import is_filtered
from ..routines import Routine, mirrored, once, run_sync
from ..shortening import MAX_RESULT_CHARS, SHORTEST, shortened, with_short_results
from .base import check_count
from .history import as_plain_text, plain_text_bytes
from .middleware import AgentTurn
from .progress_events import emit_progress
from .state import Latest

_PROMPT = (
    "Summarise this conversation for an agent that must go on with it and will see nothing else. Keep the "
    "user's requests and constraints, the decisions, the facts found with their sources, the names of files, "
    "and what is still to do. Reply with the summary alone."
)


def estimate_tokens(messages: Sequence[Message]) -> int:
    """Estimate one token for every four bytes. Counting bytes also suits non-Latin alphabets."""
    return plain_text_bytes(messages) // 4


class Summarization:
    """Middleware that replaces the older messages of a long conversation with a summary.

    Before each model call, `count(messages)` measures the conversation, by default as one token for every
    four bytes. If the result is above `max_tokens`, `model` writes the summary, with `prompt` as its
    instruction.

    Leading system messages stay. So do the last `keep` messages, as far as they fit in half of `max_tokens`.
    A tool call is never parted from its results.

    If the model refuses a conversation as too long all the same, it is summarized then, or its latest tool
    results are cut.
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

    @mirrored
    def before_model(self, turn: AgentTurn, ctx: Context) -> None:
        """Summarize the older messages of `turn` if the conversation is too long."""
        run_sync(self._before_model(turn, ctx), ctx)

    @mirrored
    def on_overflow(self, turn: AgentTurn, ctx: Context) -> None:
        """Shorten a conversation that the model has refused as too long, whatever `count` makes of it."""
        run_sync(self._on_overflow(turn, ctx), ctx)

    @property
    def _needs_thread(self) -> bool:
        return self._model._needs_thread

    def _is_idle(self, hook: Callable[..., None], ctx: Context) -> bool:
        """Whether `estimate_tokens` is within the limit, found without reading the earlier messages again."""
        if hook != self.before_model or self._count is not estimate_tokens:
            return False
        messages = (latest := Latest(0)).read(ctx.copy_state).messages
        return (latest.measure_rest(plain_text_bytes) + plain_text_bytes(messages)) // 4 <= self._max_tokens

    def _tokens(self, messages: Sequence[Message]) -> Routine[int]:
        if self._count is estimate_tokens:
            return estimate_tokens(messages)
        tokens: int = yield partial(self._count, messages)
        return tokens

    def _before_model(self, turn: AgentTurn, ctx: Context) -> Routine[None]:
        if (yield from self._tokens(turn.messages)) > self._max_tokens:
            yield from self._replace_older(turn, self._max_tokens // 2, "summary", ctx)

    def _on_overflow(self, turn: AgentTurn, ctx: Context) -> Routine[None]:
        messages, total = turn.messages, (yield from self._tokens(turn.messages))
        latest = max((n for n, message in enumerate(messages) if message.role != "tool"), default=0)
        results = [result for message in messages[latest:] for result in message.tool_results]
        longest = max((len(result.text) for result in results), default=0)
        mostly_results = longest > SHORTEST and (yield from self._tokens(messages[latest:])) > total // 2
        if mostly_results or not (yield from self._replace_older(turn, total // 4, f"overflow {total}", ctx)):
            limit = max(min(longest, MAX_RESULT_CHARS) // 2, SHORTEST)
            turn.messages = [with_short_results(message, limit) for message in messages]

    def _replace_older(self, turn: AgentTurn, room: int, key: str, ctx: Context) -> Routine[bool]:
        """Summarize all but the last messages that fit in `room` tokens. False if nothing has changed."""
        messages = turn.messages
        first = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
        cuts = [n for n in range(first, len(messages)) if messages[n].role != "tool"]
        for cut in (n for n in cuts if n >= len(messages) - self._keep):
            if (yield from self._tokens(messages[cut:])) <= room:
                break
        else:
            cut = max(cuts, default=first)
        older = messages[first:cut]
        if all(message.extra.get("summary") for message in older):
            return False
        texts = [shortened(Text(text=as_plain_text(message)), MAX_RESULT_CHARS) for message in older]
        # If a later hook interrupts, this hook runs again on resuming. `once` saves a second summary.
        try:
            text = yield from once(f"{key} {first} {cut}", partial(self._summarize, texts, ctx), ctx)
        except ModelError as error:
            # These would come again in every later turn, and the whole conversation may still fit.
            if not isinstance(error, InvalidOutput) and not is_filtered(error):
                raise
            emit_progress(ctx, "retry", f"The conversation goes on without a summary. {error}")
            return False
        summary = Message.user(text)
        summary.extra["summary"] = True
        turn.messages = [*messages[:first], summary, *messages[cut:]]
        return True

    def _summarize(self, texts: list[Text], ctx: Context) -> Routine[str]:
        """The summary. If the texts overflow the model, a dominant one is cut, or else they go in halves."""
        while True:
            try:
                return (yield from self._ask("\n".join(each.text for each in texts), ctx))
            except ContextOverflow:
                lengths = [len(each.text) for each in texts]
                if max(lengths) > SHORTEST and 2 * max(lengths) >= sum(lengths):
                    texts = [shortened(each, max(max(lengths) // 2, SHORTEST)) for each in texts]
                    continue
                if len(texts) < 3:
                    raise
            middle = (len(texts) + 1) // 2
            # A rate limit makes the task run again, and a half that is done should not be paid for twice.
            key = hashlib.sha256(repr(texts[:middle]).encode()).hexdigest()
            summary = yield from once(f"part {key}", partial(self._summarize, texts[:middle], ctx), ctx)
            texts = [Text(text=summary), *texts[middle:]]

    def _ask(self, conversation: str, ctx: Context) -> Routine[str]:
        reply = yield from self._reply(self._prompt, conversation, ctx)
        if reply.truncated and (words := len(reply.text.split())):
            # Text without spaces has few words, so the characters are limited too.
            limit = f"Use at most {words // 2 + 1} words and {len(reply.text) // 2 + 1} characters."
            shorter = yield from self._reply(f"{self._prompt}\n\n{limit}", conversation, ctx)
            reply = shorter if shorter.text.strip() else reply
        if not reply.text.strip():
            raise InvalidOutput("The summary was empty. The summarizing model may need a higher max_tokens.")
        ending = "\n[The summary was cut off here, and the rest is lost.]" if reply.truncated else ""
        return f"A summary of the conversation so far:\n{reply.text}{ending}"

    def _reply(self, prompt: str, conversation: str, ctx: Context) -> Routine[Message]:
        request = [Message.system(prompt), Message.user(conversation)]
        # The run's options are meant for the agent's model. Here they could select another model, or cut the
        # summary short.
        options: Any = {**own_options(self._model, ctx), "tools": None, "tool_choice": None}
        reply: Message = yield invoking(self._model, request, ctx, options)
        if reply.usage:
            emit_progress(ctx, "usage", reply.usage)
        return reply
