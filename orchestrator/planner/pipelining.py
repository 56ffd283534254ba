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
from ..protocol.messages import INPUT_TASK, Spec
from ..protocol.records import Commit
from . import moves, output, provisional, scopes, tasks
from .checkpoint import Result
from .transition import Turn, Unsettled

T = TypeVar("T")


class _Preview(Turn):
    preview = True

    def __init__(self, real: Turn) -> None:
        vars(self).update(vars(real))
        self._real = real
        self.commit, self.agenda, self.notices = Commit(real.status), deque(), []
        self.wanted, self.output, self._records = {}, None, {}

    def record(self, kind: type[T], name: str) -> T | None:
        if name not in self._records:
            self._records[name] = copy.deepcopy(self._real.record(kind, name))
        return super().record(kind, name)

    def call(self, culprit: str, path: Sequence[str], thunk: Callable[[], T]) -> NoReturn:
        raise Unsettled

    def whole(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsettled

    def _store(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsettled


def look_ahead(turn: Turn) -> None:
    """Bring the provisional tasks and the output up to date, in each domain that this turn touched."""
    while turn.stirred:
        domain, _ = turn.stirred.popitem()
        pipes = turn.pipes(domain)
        preview = _play(turn, {task: name for task, name in pipes.open.items() if task not in pipes.early})
        for task, spec in preview.wanted.items():
            if task in pipes.early and pipes.early[task]["input"] != spec.input:
                provisional.discard(turn, pipes, task)
            if task not in pipes.early:
                spec.provisional = True
                spec.attempt += pipes.attempts.pop(task, 0)
                tasks.dispatch(turn, spec, urgent=True)
                pipes.early[task] = as_json(spec)
        for task, fields in pipes.early.items():
            spec = Spec(**fields)
            if spec.stranded == (task in preview.wanted) and task not in pipes.outcomes:
                spec.stranded = not spec.stranded
                pipes.early[task] = as_json(spec)
                tasks.amend(turn, spec)
        if preview.output is not None and domain not in turn.stirred:
            output.bind(turn, preview.output)


def _play(turn: Turn, streams: dict[str, str]) -> Turn:
    preview = _Preview(turn)
    for task, stream in streams.items():
        flow = ["chunks", stream]
        scopes.deliver(preview, task, Result(["given", flow] if task == INPUT_TASK else flow))
    for _ in range(10_000):
        if not preview.agenda:
            break
        # An error here will be met again, and reported, by the real move.
        with suppress(Unsettled, OrchestratorError):
            moves.make(preview, preview.agenda.popleft())
    return preview
