"""The nodes of a Pydantic AI agent's graph.

The graph is `begin -> agent -> review`, and from there on to `finish`, or through `ask` back to `agent`. One
task of `agent` runs the agent until it has its output or defers tool calls. So an answer from a person starts
a new task on the saved conversation, and replays nothing.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field
from pydantic_ai import DeferredToolRequests, UsageLimits
from pydantic_ai.agent import AbstractAgent, AgentRunResult
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import ModelMessage, ModelRequest
from pydantic_ai.run import AgentRun

from orchestrator import Context
from orchestrator.ai import AgentState, Message
from orchestrator.ai.agents.history import with_pending_results
from orchestrator.ai.agents.progress_events import emit_progress

from . import deferred
from .durability import Durability
from .history import ORIGINAL, from_state, split_prompt, to_state
from .journal import Journal
from .reporting import Report, Reporter, unsaved_messages
from .usage import RUN_USAGE

_UNFINISHED = "unfinished_run"
"""The key in the last message's `extra` of the id of a turn that has not finished."""


class PydanticAIState(AgentState):
    """The state of a Pydantic AI agent's run or thread."""

    outcome: dict[str, Any] = Field(default_factory=dict, repr=False)
    """What the node `agent` came to: its `output`, or the deferred `requests` and the `usage` so far."""


@dataclass(frozen=True)
class AgentNode:
    """Runs the agent. It takes the answers about the deferred calls, and gives the replies' text."""

    agent: AbstractAgent[Any, Any]
    name: str
    deps: Callable[[Context], Awaitable[Any]]
    usage_limits: UsageLimits | None

    async def invoke(self, answers: list[Any], ctx: Context) -> Message:
        await self._run(answers, ctx, lambda report: callable(report) and report(), stream=False)
        return Message.assistant()

    async def stream(self, answers: list[Any], ctx: Context) -> AsyncIterator[Message]:
        reports: asyncio.Queue[Report | None] = asyncio.Queue()
        work = asyncio.ensure_future(self._run(answers, ctx, reports.put_nowait, stream=True))
        work.add_done_callback(lambda _: reports.put_nowait(None))
        silent = True
        try:
            while (report := await reports.get()) is not None:
                if isinstance(report, Message):
                    silent = False
                    yield report
                else:
                    report()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        work.result()
        if silent:  # A stream without a chunk has no value to pass on.
            yield Message.assistant()

    async def _run(
        self, answers: list[Any], ctx: Context, put: Callable[[Report], object], stream: bool
    ) -> None:
        state: PydanticAIState = ctx.state
        arguments: dict[str, Any] = {"usage_limits": self.usage_limits, "deps": await self.deps(ctx)}
        if answers:
            earlier = _without_pending_results(state.messages)
            requests = deferred.REQUESTS.validate_python(state.outcome["requests"])
            arguments["deferred_tool_results"], prompt = deferred.results(requests, answers)
            arguments["usage"] = RUN_USAGE.validate_python(state.outcome["usage"])
        else:
            earlier, prompt = split_prompt(state.messages)
        reporter = Reporter(ctx, self.name, earlier, put)
        capabilities: list[AbstractCapability[Any]] = [
            deferred.EndAtDeferredCalls(),
            Durability(name=self.name, event_stream_handler=reporter.stream if stream else None),
        ]
        if earlier and not earlier[0].extra.get(ORIGINAL):
            # Pydantic AI takes any conversation that it is given to begin with the system prompt.
            capabilities.append(ReinjectSystemPrompt(id="orchestrator_system_prompt"))
        arguments |= {"message_history": from_state(earlier), "capabilities": capabilities}
        with Journal(ctx).active():
            async with self.agent.iter(prompt, infer_name=False, **arguments) as run:
                await self._drive(run, reporter)
        assert run.result
        self._save(run.result, ctx, reporter)

    async def _drive(self, run: AgentRun[Any, Any], reporter: Reporter) -> None:
        node: Any = run.next_node
        requested = False  # A run that goes on after an answer begins at a reply that has been reported.
        while run.result is None and not self.agent.is_end_node(node):
            if self.agent.is_model_request_node(node):
                reporter.report(node.request)
                requested = True
            elif self.agent.is_call_tools_node(node) and requested:
                reporter.report(node.model_response)
            node = await run.next(node)

    def _save(self, result: AgentRunResult[Any], ctx: Context, reporter: Reporter) -> None:
        state: PydanticAIState = ctx.state
        history: list[ModelMessage] = list(result.all_messages())
        if history and isinstance(last := history[-1], ModelRequest):
            reporter.report(last)
            # `EndAtDeferredCalls` leaves it marked as interrupted, which would close the deferred calls.
            history[-1:] = [replace(last, state="complete")] if last.parts else []
        state.messages = with_pending_results(to_state(history, self.name))
        if isinstance(result.output, DeferredToolRequests):
            state.messages[-1].extra[_UNFINISHED] = ctx.run_id
            state.outcome = {
                "requests": deferred.REQUESTS.dump_python(result.output, mode="json"),
                "usage": RUN_USAGE.dump_python(result.usage, mode="json"),
            }
        else:
            state.outcome = {"output": result.output}


def begin(name: str, ctx: Context) -> list[Any]:
    """Add to the conversation what an earlier turn did before it failed or was cancelled."""
    emit_progress(ctx, "started", [name])
    state: PydanticAIState = ctx.state
    for place, message in enumerate(messages := state.messages, 1):
        if run_id := message.extra.pop(_UNFINISHED, None):
            unsaved = unsaved_messages(ctx, run_id, name)
            whole = [*_without_pending_results(messages[:place]), *unsaved, *messages[place:]]
            state.messages = with_pending_results(whole)
    if state.messages and ctx.thread is not None:
        state.messages[-1].extra[_UNFINISHED] = ctx.run_id
    state.outcome = {}
    return []


def review(_: Message, ctx: Context) -> dict[str, Any]:
    """Give the `output`, or the `questions` about the deferred calls."""
    outcome: dict[str, Any] = ctx.state.outcome
    if "output" in outcome:
        ctx.state.outcome = {}
        return outcome
    return {"questions": deferred.questions(deferred.REQUESTS.validate_python(outcome["requests"]))}


def _without_pending_results(messages: list[Message]) -> list[Message]:
    """Only those at the end are left out. The calls of earlier turns will never get other results."""
    end = len(messages)
    while end and messages[end - 1].extra.get("pending"):
        end -= 1
    return messages[:end]
