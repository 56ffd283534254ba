"""Records each unit of an agent's run, such as a model request or a tool call, with `ctx.aonce`.

A later attempt of the task runs the agent from its start, and a unit that has a record gives that at once.
"""

from __future__ import annotations

import asyncio
import copy
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from itertools import count
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CapabilityOperationId,
    DurableOperationId,
    ModelCompactMessagesId,
    ModelRequestId,
    ToolsetCallToolId,
    record_durable_unit,
    replay_scope,
)
from pydantic_ai.usage import RunUsage
from pydantic_core import to_jsonable_python

from orchestrator import Context, Meter

from .usage import RUN_USAGE, count_delegated, metered_request

Body = Callable[[], Awaitable[Any]]
Record = dict[str, Any]
"""A unit's `result` and perhaps the usage that it `delegated`, or else its `error`."""

current: ContextVar[Journal | None] = ContextVar("journal", default=None)


class Journal:
    """The units of one attempt."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        """For units that have all else in common, the numbers of those that have succeeded or are running."""
        self._failures: dict[str, tuple[int, Record]] = {}
        """The failures that are not recorded yet, by key, each with its step."""
        self._running: set[asyncio.Future[None]] = set()
        self._counted = RunUsage()
        """While tools are running, how much of the agent's usage has been counted."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Record the units of the agent that the block runs."""
        token = current.set(self)
        try:
            with replay_scope():
                yield
        finally:
            current.reset(token)

    async def unit(
        self, operation: DurableOperationId, name: str, body: Body, inputs: tuple[Any, ...]
    ) -> Any:
        """The result of `body`, from its record if it has one."""
        run = next((each for each in inputs if isinstance(each, RunContext)), None)
        step = run.run_step if run else 0
        await self._record_failures_before(step)
        group = _group(operation, name, run, inputs)
        number = next(each for each in count() if each not in self._taken[group])
        key, executed = f"{group}#{number}", False

        async def execute() -> Record:
            nonlocal executed
            executed = True
            return await self._execute(operation, key, body, run)

        self._taken[group].add(number)
        try:
            with self._running_beside_others(run):
                record = await self.ctx.aonce(key, execute)
            if "error" in record:
                raise _rebuilt(**record["error"])
        except Exception as error:
            # Whatever takes the failed unit's place, such as a fallback model's request, takes its key too.
            self._taken[group].remove(number)
            if executed:
                self._failures[key] = step, {"error": _described(error)}
            # Pydantic AI is about to cancel the other tool calls, which would then be made twice.
            if self._running and isinstance(operation, ToolsetCallToolId):
                await asyncio.wait(self._running)
            raise
        self._failures.pop(key, None)
        record_durable_unit(executed=executed)
        if run and not executed and "delegated" in record:
            for usage in (run.usage, self._counted):
                usage.incr(RUN_USAGE.validate_python(record["delegated"]))
        return record["result"]

    async def _execute(
        self, operation: DurableOperationId, key: str, body: Body, run: RunContext[Any] | None
    ) -> Record:
        if isinstance(operation, ModelRequestId | ModelCompactMessagesId):
            return {"result": await metered_request(self.ctx, operation.model_name, body)}
        is_call = isinstance(operation, ToolsetCallToolId)
        if is_call and (meter := Meter.of(self.ctx)).has_budget:
            await asyncio.to_thread(meter.count_tool_call, key)
        try:
            record = {"result": await body()}
        finally:
            used = self._newly_used(run)
            await count_delegated(self.ctx, used)
        # Pydantic AI itself records what a capability's operation has used.
        if is_call and used.requests:
            record["delegated"] = RUN_USAGE.dump_python(used, mode="json")
        return record

    def _newly_used(self, run: RunContext[Any] | None) -> RunUsage:
        if run is None:
            return RunUsage()
        used, self._counted = run.usage - self._counted, copy.copy(run.usage)
        used.tool_calls = 0
        return used

    @contextmanager
    def _running_beside_others(self, run: RunContext[Any] | None) -> Iterator[None]:
        if run and not self._running:
            self._counted = copy.copy(run.usage)
        self._running.add(ended := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._running.remove(ended)
            ended.set_result(None)

    async def _record_failures_before(self, step: int) -> None:
        """A failure that the agent has got past was handled by a hook, and a replay must meet it again.

        Any other failure ends the attempt. It gets no record, so that the next attempt tries again.
        """

        async def given(record: Record) -> Record:
            return record

        for key in [key for key, (its_step, _) in self._failures.items() if its_step < step]:
            if failure := self._failures.pop(key, None):
                await self.ctx.aonce(key, partial(given, failure[1]))


def _group(
    operation: DurableOperationId, name: str, run: RunContext[Any] | None, inputs: tuple[Any, ...]
) -> str:
    """What names a unit in every attempt, in whatever order the units that run side by side begin."""
    if isinstance(operation, ModelRequestId):
        name = "model"
    elif isinstance(operation, ToolsetCallToolId):
        name = f"call {inputs[0]}"  # The tool's name. A deploy may move the tool to another toolset.
    parts = [name]
    if run:
        parts += [str(run.run_step), run.tool_call_id or ""]
    if isinstance(operation, CapabilityOperationId):  # A hook's operation is not told which call it is for.
        given = to_jsonable_python(
            [each for each in inputs if each is not run], bytes_mode="hex", fallback=str
        )
        parts.append(hashlib.sha256(json.dumps(_timeless(given)).encode()).hexdigest())
    return "/".join(parts)


def _timeless(tree: Any) -> Any:
    """Each attempt stamps the messages that it makes with its own time."""
    if isinstance(tree, dict):
        return {key: _timeless(value) for key, value in tree.items() if key != "timestamp"}
    return [_timeless(item) for item in tree] if isinstance(tree, list) else tree


def _described(error: Exception) -> dict[str, Any]:
    plain = str | int | float | None
    return {
        "classes": [[cls.__module__, cls.__qualname__] for cls in type(error).__mro__],
        "args": [each if isinstance(each, plain) else str(each) for each in error.args],
        "fields": {name: value for name, value in vars(error).items() if isinstance(value, plain)},
    }


def _rebuilt(classes: list[list[str]], args: list[Any], fields: dict[str, Any]) -> Exception:
    """An exception of the first of `classes` that this process has imported. No constructor is called."""
    found = (
        reduce(lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), module)
        for module, name in ((sys.modules.get(module), name) for module, name in classes)
    )
    cls: Any = next(each for each in found if _can_rebuild(each))
    error: Exception = cls.__new__(cls)
    error.args = tuple(args)
    vars(error).update(fields)
    return error


def _can_rebuild(cls: Any) -> bool:
    try:
        return issubclass(cls, Exception) and isinstance(cls.__new__(cls), cls)
    except TypeError:  # It is no class, or it cannot be made without arguments, as an ExceptionGroup cannot.
        return False
