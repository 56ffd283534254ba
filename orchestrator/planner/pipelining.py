"""Starts the consumers of open streams early.

A preview plays the ordinary moves on a scratch copy of the checkpoint, pretending that each open stream's
task has finished. Whatever it would start on such a stream starts now, provisionally. The real moves later
come to the same task with the same input and confirm it, so pipelining cannot change a run's outcome.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from ..errors import OrchestratorError
from ..protocol.format import as_json
from ..protocol.messages import INPUT_TASK, TaskSpec
from ..protocol.records import Commit
from . import moves, output, provisional, scopes, tasks
from .checkpoint import Result
from .transition import NeedsCommit, Transition

T = TypeVar("T")


class _Preview(Transition):
    preview = True

    def __init__(self, real: Transition) -> None:
        vars(self).update(vars(real))
        self._real = real
        self.commit, self.agenda, self.graph_events = Commit(real.status), deque(), []
        self.wanted, self.output, self._records = {}, None, {}

    def record(self, kind: type[T], name: str) -> T | None:
        if name not in self._records:
            self._records[name] = copy.deepcopy(self._real.record(kind, name))
        return super().record(kind, name)

    def call(self, label: str, path: Sequence[str], thunk: Callable[[], T]) -> NoReturn:
        raise NeedsCommit

    def whole(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsCommit

    def _store(self, *_: Any, **__: Any) -> NoReturn:
        raise NeedsCommit


def look_ahead(transition: Transition) -> None:
    """Bring the provisional tasks and the output up to date, in each domain that this turn touched."""
    while transition.stirred:
        domain, _ = transition.stirred.popitem()
        pipes = transition.pipes(domain)
        preview = _play(
            transition, {task: name for task, name in pipes.open.items() if task not in pipes.early}
        )
        for task, spec in preview.wanted.items():
            if task in pipes.early and pipes.early[task]["input"] != spec.input:
                provisional.discard(transition, pipes, task)
            if task not in pipes.early:
                spec.provisional = True
                spec.attempt += pipes.attempts.pop(task, 0)
                tasks.dispatch(transition, spec, urgent=True)
                pipes.early[task] = as_json(spec)
        for task, fields in pipes.early.items():
            spec = TaskSpec(**fields)
            if spec.stranded == (task in preview.wanted) and task not in pipes.outcomes:
                spec.stranded = not spec.stranded
                pipes.early[task] = as_json(spec)
                tasks.amend(transition, spec)
        if preview.output is not None and domain not in transition.stirred:
            output.bind(transition, preview.output)


def _play(transition: Transition, streams: dict[str, str]) -> Transition:
    preview = _Preview(transition)
    for task, stream in streams.items():
        flow = ["chunks", stream]
        scopes.deliver(preview, task, Result(["given", flow] if task == INPUT_TASK else flow))
    for _ in range(10_000):
        if not preview.agenda:
            break
        # An error here will be met again, and reported, by the real move.
        with suppress(NeedsCommit, OrchestratorError):
            moves.make(preview, preview.agenda.popleft())
    return preview
