"""Where a task's answers are kept: the first few in its spec, and any more in a value of their own.

A spec is read and written several times for each attempt. The value grows by one patch for each answer, and a
process that has an earlier version in its cache reads only what is new.
"""

from __future__ import annotations

from typing import NamedTuple

from ..values.codec import Tree
from .evaluation import Values
from .format import from_json, to_json
from .messages import TaskSpec, WaitPoint

MAX_IN_SPEC = 4


class Given(NamedTuple):
    """Like `TaskSpec.answers` and `TaskSpec.points`, and of equal length."""

    answers: list[Tree]
    points: list[WaitPoint | None]


def in_spec(spec: TaskSpec) -> Given:
    return Given(spec.answers, [*spec.points, *[None] * (len(spec.answers) - len(spec.points))])


def given_to(spec: TaskSpec, values: Values) -> Given:
    """All the task's answers, wherever they are kept."""
    if spec.stored_answers is None:
        return in_spec(spec)
    stored = values.tree(spec.stored_answers)
    pairs = [stored[str(ordinal)] for ordinal in range(len(stored))]
    return Given([answer for answer, _ in pairs], from_json(list[WaitPoint | None], [p for _, p in pairs]))


def entry(answer: Tree, point: WaitPoint | None) -> Tree:
    """What `TaskSpec.stored_answers` holds for one ordinal."""
    return [answer, to_json(WaitPoint | None, point)]
