"""`Omissions`: what an agent leaves out of its requests, once its model has refused it.

A conversation only grows, so whatever a model refuses in one turn would fail every later turn of the thread.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from pydantic import BaseModel

from ..blocks import Block, Media, Text, ToolResult
from ..errors import ContextOverflow, ModelError
from ..messages import Message
from ..shortening import SHORTEST, media_in, shortened, with_blocks, with_notes, with_short_results


class Omissions(BaseModel):
    """What is left out for one model, for the rest of a run. The conversation itself keeps everything.

    A reply has these fields in `extra["omissions"]`, where the run's next call finds them.
    """

    earlier_chars: int | None = None
    """The length to which each text and tool result of earlier turns is cut."""
    media: list[str] = []
    """The digests of the media that become notes."""

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """The messages as the model is to get them."""
        sent = list(messages)
        if self.media:
            sent = [with_notes(message, lambda media: _digest(media) in self.media) for message in sent]
        if limit := self.earlier_chars:
            for place in _earlier_turns(sent):
                sent[place] = with_blocks(
                    with_short_results(sent[place], limit),
                    lambda block: shortened(block, limit) if isinstance(block, Text) else block,
                )
        return sent

    def after(self, error: Exception, messages: Sequence[Message]) -> tuple[Omissions, str] | None:
        """What more to leave out after this error, and a sentence that says so. None if nothing helps."""
        sent = self.apply(messages)
        if isinstance(error, ContextOverflow):
            blocks = [block for place in _earlier_turns(sent) for block in sent[place].blocks]
            if (longest := max(map(_length, blocks), default=0)) > SHORTEST:
                limit = max(longest // 2, SHORTEST)
                reason = f"Texts of earlier turns are cut to {limit:,} characters."
                return self.model_copy(update={"earlier_chars": limit}), reason
        elif not _may_be_about_media(error):
            return None
        # The newest media goes last, so that one bad file does not hide all later ones from the model.
        groups = [digests for message in sent if (digests := {*map(_digest, media_in(message))})]
        if not groups:
            return None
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


def _length(block: Block) -> int:
    return len(block.text) if isinstance(block, Text | ToolResult) else 0


def _digest(media: Media) -> str:
    return hashlib.sha256((media.url or media.data).encode(errors="replace")).hexdigest()[:16]
