"""`Omissions`: what an agent leaves out of its requests, once its model has refused it.

A conversation only grows, so whatever a model refuses in one turn would fail every later turn of the thread.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from ..blocks import Block, Media, Text, ToolCall, ToolResult
from ..errors import ContextOverflow, ModelError
from ..messages import Message
from ..providers.failures import is_filtered
from ..shortening import SHORTEST, media_in, shortened, with_blocks, with_notes, with_short_results

_FEWEST_TURNS = 3
"""The user's question may be followed by two corrections of an invalid answer, which look like turns."""


class Omissions(BaseModel):
    """What is left out for one model, for the rest of a run. The conversation itself keeps everything.

    A reply has these fields in `extra["omissions"]`, where the run's next call finds them.
    """

    earlier_chars: int | None = None
    """The length to which each text, tool call and tool result of earlier turns is cut."""
    turns: int | None = None
    """How many of the latest turns are sent. Each message from the user counts as beginning one."""
    unanswered: bool = False
    """Whether notes replace the inputs and tool results on which earlier turns ended."""
    media: list[str] = []
    """The digests of the media that become notes."""

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """The messages as the model is to get them."""
        sent = list(messages)
        if self.media:
            sent = [with_notes(message, lambda media: _digest(media) in self.media) for message in sent]
        for place in _unanswered(sent) if self.unanswered else ():
            sent[place] = _withheld(sent[place])
        if limit := self.earlier_chars:
            for place in _earlier_turns(sent):
                sent[place] = with_blocks(with_short_results(sent[place], limit), partial(_cut, limit))
        if self.turns and len(starts := _turn_starts(sent)) > self.turns:
            note = Message.user("[The earlier messages are left out, since the conversation is too long.]")
            older = slice(starts[0], starts[-self.turns])
            sent[older] = [*(each for each in sent[older] if each.role == "system"), note]
        return sent

    def after(
        self, error: Exception, messages: Sequence[Message], on_thread: bool
    ) -> tuple[Omissions, str] | None:
        """What more to leave out after this error, and a sentence that says so. None if nothing helps."""
        sent = self.apply(messages)
        if isinstance(error, ContextOverflow):
            blocks = [block for place in _earlier_turns(sent) for block in sent[place].blocks]
            longest = max(map(_length, blocks), default=0)
            # Arguments that were cut grow again when they are quoted as JSON.
            if (longest := min(longest, self.earlier_chars or longest)) > SHORTEST:
                limit = max(longest // 2, SHORTEST)
                reason = f"Texts of earlier turns are cut to {limit:,} characters."
                return self.model_copy(update={"earlier_chars": limit}), reason
        elif on_thread and is_filtered(error) and not self.unanswered and _unanswered(sent):
            return self.model_copy(update={"unanswered": True}), "Notes replace what was never answered."
        elif not _may_be_about_media(error):
            return None
        # The newest media goes last, so that one bad file does not hide all later ones from the model.
        groups = [digests for message in sent if (digests := {*map(_digest, media_in(message))})]
        if not groups:
            turns = self.turns or len(_turn_starts(sent))
            if not (on_thread and isinstance(error, ContextOverflow)) or turns <= _FEWEST_TURNS:
                return None
            turns = max(turns // 2, _FEWEST_TURNS)
            return self.model_copy(update={"turns": turns}), f"Only the latest {turns:,} turns are sent."
        refused = set().union(*groups) - groups[-1] or groups[-1]
        return self.model_copy(update={"media": [*self.media, *sorted(refused)]}), "Notes replace media."


def _may_be_about_media(error: Exception) -> bool:
    """Servers word such a refusal in many ways, so any refusal of the request's content counts."""
    return isinstance(error, ModelError) and (
        error.status in (400, 415, 422) or error.code == "unsupported_media"
    )


def _earlier_turns(messages: Sequence[Message]) -> list[int]:
    """The places of the messages before the user's latest, other than system messages."""
    latest = max((place for place, message in enumerate(messages) if message.role == "user"), default=0)
    return [place for place in range(latest) if messages[place].role != "system"]


def _turn_starts(messages: Sequence[Message]) -> list[int]:
    return [n for n, each in enumerate(messages) if each.role == "user" and not each.extra.get("summary")]


def _unanswered(messages: Sequence[Message]) -> list[int]:
    """The places of the inputs and tool results after which a turn ended, and which no model has accepted."""
    places: list[int] = []
    waiting: list[int] = []
    for place, message in enumerate(messages):
        if message.role in ("user", "assistant"):
            places += waiting if message.role == "user" else []
            waiting = []
        if message.role in ("user", "tool") and not message.extra.get("summary"):
            waiting.append(place)
    return places


def _withheld(message: Message) -> Message:
    note = [Text(text="[This is left out, since the provider's content filter refused the conversation.]")]
    results = [result.model_copy(update={"content": note}) for result in message.tool_results]
    return message.model_copy(update={"blocks": results or note})


def _cut(limit: int, block: Block) -> Block:
    if isinstance(block, ToolCall) and len(block.arguments) > limit:
        # Servers parse past calls, so the arguments must stay a JSON object.
        arguments = {"cut_arguments": shortened(Text(text=block.arguments), limit).text}
        return block.model_copy(update={"arguments": json.dumps(arguments, ensure_ascii=False)})
    return shortened(block, limit) if isinstance(block, Text) else block


def _length(block: Block) -> int:
    if isinstance(block, ToolCall):
        return len(block.arguments)
    return len(block.text) if isinstance(block, Text | ToolResult) else 0


def _digest(media: Media) -> str:
    return hashlib.sha256((media.url or media.data).encode(errors="replace")).hexdigest()[:16]
