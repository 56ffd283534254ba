"""The text of users' exceptions, whose methods may raise and whose messages may be of any size."""

from __future__ import annotations

import re
import traceback

MAX_MESSAGE_CHARS = 16_000
MAX_TRACEBACK_CHARS = 64_000

_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|(password=)[^\s&'\"]+")
_TRACEBACK = re.compile(r"\s{0,9}(\+ Exception Group )?Traceback \(most recent call last\):.*", re.DOTALL)


def message_of(error: object) -> str:
    """`str(error)`, shortened. Never raises."""
    try:
        return shortened(str.__str__(str(error)), MAX_MESSAGE_CHARS)
    except BaseException as fault:
        return f"<no message: str() raised {type(fault).__name__}>"


def traceback_of(error: BaseException) -> str:
    """The traceback as Python prints it, with causes, notes and groups, shortened. Never raises."""
    try:
        # Each part is shortened by itself, so that a long message does not push out the frames.
        parts = [
            shortened(part, MAX_MESSAGE_CHARS)
            for part in traceback.TracebackException.from_exception(error, compact=True).format()
        ]
    except BaseException:
        frames = traceback.format_tb(BaseException.__dict__["__traceback__"].__get__(error))
        parts = [
            "Traceback (most recent call last):\n",
            *frames,
            f"{type(error).__name__}: {message_of(error)}\n",
        ]
    return shortened("".join(parts), MAX_TRACEBACK_CHARS)


def prints_well(error: BaseException) -> bool:
    """Whether Python can print the error's traceback, at a size that suits a log."""
    try:
        return sum(map(len, traceback.format_exception(error))) <= MAX_TRACEBACK_CHARS
    except BaseException:
        return False


def shortened(text: str, most: int) -> str:
    """The text, or its start and end if it has more than `most` characters."""
    if len(text) <= most:
        return text
    kept = most // 2 - 25
    return f"{text[:kept]} [{len(text) - 2 * kept:,} characters left out] {text[-kept:]}"


def without_passwords(text: str) -> str:
    """The text, with the password of any URL in it masked."""
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", text)


def without_traceback(text: str) -> str:
    return _TRACEBACK.sub("", text)
