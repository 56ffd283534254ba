"""`memory_tools`: lets a model keep notes in `ctx.memory`. The tools' docstrings are for the model."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field

from orchestrator import Context, GraphError

from .blocks import Text
from .errors import ToolError
from .json_text import json_text
from .shortening import shortened
from .tools import Tool, tool

MAX_KEY_CHARS = 200
MAX_NOTE_CHARS = 2000
MAX_RECALLED = 20
"""The notes that one call returns."""
MAX_SEARCHED = 1000
"""The notes that one search reads."""

Key = Annotated[str, Field(min_length=1, max_length=MAX_KEY_CHARS)]
Note = Annotated[str, Field(min_length=1, max_length=MAX_NOTE_CHARS)]
Short = Annotated[str, Field(max_length=MAX_KEY_CHARS)] | None
"""Models often send null for an argument that they do not need."""


def memory_tools(
    prefix: str | Callable[[Context], str], *, ttl: float | timedelta | None = None
) -> list[Tool]:
    """Make the tools `remember`, `recall` and `forget`, with which a model keeps notes from run to run.

    A note is a text in `ctx.memory` under the key `PREFIX#KEY`, and the model chooses only KEY. For one set
    of notes per user, `prefix` is a plain function of the tool's `Context`. A `%` or a `#` in the prefix is
    stored as `%25` or `%23`, so no prefix reaches the notes of another.

    A note expires `ttl` seconds after it was last written. Without a `ttl` it stays.
    """
    if not callable(prefix):
        _checked_prefix(prefix)
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise GraphError(f"memory_tools needs a ttl of more than 0 seconds, or None, not {ttl!r:.80}.")
    notes = _Notes(prefix, seconds)
    return [tool(notes.remember), tool(notes.recall), tool(notes.forget)]


@dataclass(frozen=True)
class _Notes:
    prefix: str | Callable[[Context], str]
    ttl: float | None

    async def remember(self, ctx: Context, key: Key, text: Note) -> str:
        """Save a note for later conversations. It replaces any note that has the same key.

        Args:
            key: A short name for the note, such as "preferences/coffee".
            text: What to remember, in words that make sense without this conversation.
        """
        await ctx.memory.aput(self._root(ctx) + key, text, self.ttl)
        return "Saved."

    async def recall(
        self, ctx: Context, key: Short = None, words: Short = None, prefix: Short = None, after: Short = None
    ) -> dict[str, Any]:
        """Read saved notes. With no arguments, this lists them in the order of their keys.

        Args:
            key: Read only the note that has this key. The other arguments are then ignored.
            words: Find the notes that contain any of these words, best first.
            prefix: Look only at the notes whose keys start with this.
            after: Look only at the keys after this one, to go on from an earlier call.
        """
        root = self._root(ctx)
        if key:
            if (note := await ctx.memory.aget(root + key)) is None:
                raise ToolError(f"No note has the key {key!r}. Leave out the key to list or search them.")
            return {"notes": {key: _as_text(note)}}

        terms = set(re.findall(r"\w+", _folded(words or "")))
        most = MAX_SEARCHED if terms else MAX_RECALLED
        start = root + after if after else None
        found = await ctx.memory.alist(root + (prefix or ""), after=start, limit=most + 1)
        keys = [stored.removeprefix(root) for stored in found]
        notes = {name: _as_text(found[root + name]) for name in keys[:most]}
        matches = _ranked(notes, terms) if terms else list(notes)
        result: dict[str, Any] = {"notes": {name: notes[name] for name in matches[:MAX_RECALLED]}}
        if len(matches) > MAX_RECALLED:
            result["weaker_matches_left_out"] = len(matches) - MAX_RECALLED
        if len(keys) > most:
            result["more_notes_after"] = keys[most - 1]
        return result

    async def forget(self, ctx: Context, key: Key) -> str:
        """Delete the note that has this key."""
        stored = self._root(ctx) + key
        # Not an error, because a call that is repeated after a crash finds its own work done.
        if await ctx.memory.aget(stored) is None:
            return f"No note has the key {key!r}."
        await ctx.memory.adelete(stored)
        return "Deleted."

    def _root(self, ctx: Context) -> str:
        """What all stored keys start with. Its only `#` is at its end, so no root starts with another."""
        prefix = _checked_prefix(self.prefix(ctx) if callable(self.prefix) else self.prefix)
        return prefix.replace("%", "%25").replace("#", "%23") + "#"


def _checked_prefix(prefix: object) -> str:
    if not (isinstance(prefix, str) and 0 < len(prefix) <= MAX_KEY_CHARS):
        raise GraphError(
            f"The prefix of memory_tools is a text of 1 to {MAX_KEY_CHARS} characters, or a plain function "
            f"of ctx that returns one. It came to {prefix!r:.80}."
        )
    return prefix


def _as_text(note: Any) -> str:
    """Other code can put any value among the notes."""
    return shortened(Text(text=note if isinstance(note, str) else json_text(note)), MAX_NOTE_CHARS).text


def _ranked(notes: dict[str, str], terms: set[str]) -> list[str]:
    """The keys of the notes that contain a term, best first. Long terms count for more, being rarer."""
    texts = {key: _folded(f"{key} {text}") for key, text in notes.items()}
    scores = {key: sum(len(term) for term in terms if term in text) for key, text in texts.items()}
    return sorted((key for key in scores if scores[key]), key=lambda key: -scores[key])


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
