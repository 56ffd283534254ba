"""Sees that an answer reaches the question that it was given to.

An answer is either a dict by the ids of interrupts, or else *bare*: LangGraph gives it to whoever asks next.
"""

from __future__ import annotations

import re
from typing import Any, cast

from langgraph.errors import UnknownInterruptError

from .archive import NO_TASK, Addition

_ID = re.compile("[0-9a-f]{32}")
"""An interrupt's id."""


def is_bare(answer: Any) -> bool:
    return not (isinstance(answer, dict) and all(_ID.fullmatch(str(key)) for key in answer))


def check_strictly(answer: Any, asked: list[str]) -> None:
    """For `strict_resume`. `asked` has the ids of the open interrupts."""
    bare = is_bare(answer)
    named = set(asked[:1] if bare else answer)
    if (len(asked) > 1 if bare else not named) or named - set(asked):
        raise UnknownInterruptError(
            f"The answer does not name an open interrupt. Those are: {', '.join(asked) or 'none'}.",
            reason=cast(Any, "ambiguous" if bare else "not_pending" if named else "empty_map"),
            interrupt_ids=sorted(named - set(asked)),
            pending_ids=sorted(asked),
        )


def without_stale(addition: Addition) -> Addition:
    """Leave out of a task's stored writes the answers that would misdirect a new one.

    - LangGraph keeps a bare answer, and gives it to any later question of the step.
    - A task that failed after its answer still shows that question, but would use a new answer for its next.
    """
    task_id, path, writes = addition.data
    if task_id != NO_TASK and all(channel != "__error__" for channel, _ in writes):
        return addition
    return addition._replace(data=[task_id, path, [each for each in writes if each[0] != "__resume__"]])
