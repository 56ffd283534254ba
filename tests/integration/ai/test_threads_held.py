"""How many threads are held by model calls that wait for their provider."""

import sys
import threading
import traceback
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from support.cluster import wait_until

from orchestrator import Chain, Client
from orchestrator.ai import (
    Agent,
    ChatModel,
    ContextOverflow,
    Failover,
    Message,
    ModelRetry,
    OpenAIChat,
    OpenAIEmbedder,
    Summarization,
    ToolApproval,
)
from orchestrator.ai.testing import ScriptedModel, tool_call

CALLS = 4
CONVERSATION = [Message.user("One " * 50), Message.user("Two " * 50), Message.user("Three")]


class Answer(BaseModel):
    ok: bool


class Relaying(ChatModel):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    async def generate(self, messages, options, stream):
        async for chunk in self.inner.astream(messages):
            yield chunk


class Quick(ChatModel):
    """Answers at once. With an `error`, it refuses the conversation until something has changed it."""

    def __init__(self, error=None):
        super().__init__()
        self.error = error

    async def generate(self, messages, options, stream):
        if self.error and messages == CONVERSATION:
            raise self.error
        yield Message.assistant("Fine.")


async def yielding(request, ctx, proceed):
    async for chunk in proceed(request):
        yield chunk


async def returning(request, ctx, proceed):
    return proceed(request)


def node(work):
    return Chain(list[Message], object).append(work).compile("node")


def hooked(model, **hooks):
    return Agent("a", model, middleware=[SimpleNamespace(**{name: hook}) for name, hook in hooks.items()])


def asking(slow):
    async def ask(*_):
        await slow.ainvoke("Is that fine?")

    return ask


def embedding(slow):
    embedder = OpenAIEmbedder("m", base_url=slow._endpoint.base_url, batch_size=1)
    return Chain(list[Message], object).append(lambda _: ["a", "b"]).append(embedder).compile("embed")


def failing_over(slow, quick):
    async def rewrite(attempt):
        return [await slow.ainvoke("Say it in other words.")]

    return Agent("a", Quick(ValueError()), failover=Failover([quick], rewrite=rewrite))


def using_tool(slow, *middleware):
    async def ask() -> str:
        """Ask another model."""
        return (await slow.ainvoke("Well?")).text

    return Agent("a", ScriptedModel([tool_call("ask"), "Done."], by="turn"), [ask], middleware=middleware)


def passing(*_):
    return None


WITHOUT_THREAD = {
    "tool": lambda slow, quick: using_tool(slow),
    "tool with sync hooks": lambda slow, quick: using_tool(
        slow, SimpleNamespace(before_tool=passing, after_tool=passing)
    ),
    "tool with approval": lambda slow, quick: using_tool(slow, ToolApproval(when=passing)),
    "approval's when": lambda slow, quick: using_tool(quick, ToolApproval(when=asking(slow))),
    "agent": lambda slow, quick: Agent("a", slow, retry=ModelRetry()),
    "structured": lambda slow, quick: node(slow.structured(Answer)),
    "embedder": lambda slow, quick: embedding(slow),
    "async model as a node": lambda slow, quick: node(Relaying(slow)),
    "async model in an agent": lambda slow, quick: Agent("a", Relaying(slow)),
    "wrap_model that yields": lambda slow, quick: hooked(slow, wrap_model=yielding),
    "wrap_model that returns": lambda slow, quick: hooked(slow, wrap_model=returning),
    "before_agent": lambda slow, quick: hooked(quick, before_agent=asking(slow)),
    "before_model": lambda slow, quick: hooked(quick, before_model=asking(slow)),
    "after_model": lambda slow, quick: hooked(quick, after_model=asking(slow)),
    "after_agent": lambda slow, quick: hooked(quick, after_agent=asking(slow)),
    "decide": lambda slow, quick: Agent("a", quick, retry=ModelRetry(decide=asking(slow))),
    "rewrite": failing_over,
    "summary": lambda slow, quick: Agent("a", quick, middleware=[Summarization(slow, max_tokens=20, keep=1)]),
    "summary with a count": lambda slow, quick: Agent(
        "a", quick, middleware=[Summarization(slow, max_tokens=2, keep=1, count=len)]
    ),
    "summary after an overflow": lambda slow, quick: Agent(
        "a", Quick(ContextOverflow("Too long.")), middleware=[Summarization(slow, keep=1)]
    ),
}


def threads_in_tasks():
    """A frame for each thread that is in a task, or in something that the `ai` package has called."""
    packages, found = ("orchestrator.ai", "orchestrator.execution"), set()
    for top in sys._current_frames().values():
        stack = [frame for frame, _ in traceback.walk_stack(top)]
        found.update(
            [frame for frame in stack if frame.f_globals.get("__name__", "").startswith(packages)][-1:]
        )
    return found


def check_threads(provider, build, expected, stream):
    waiting, go, take = [], threading.Event(), provider._take

    def held(request):
        waiting.append(request)
        go.wait(30)
        return take(request)

    provider.script(lambda _body: '{"ok": true}')._take = held
    graph = build(OpenAIChat("m", base_url=provider.url), Quick())
    before = threads_in_tasks()
    with Client.local(graph, slots=CALLS) as client:
        runs = [client.submit(graph, CONVERSATION, stream=stream) for _ in range(CALLS)]
        try:
            wait_until(lambda: len(waiting) == CALLS, 20, "the requests")
            wait_until(lambda: len(threads_in_tasks() - before) == expected, 10, f"{expected} threads")
        finally:
            go.set()
        assert all(run.result(timeout=20) for run in runs)


@pytest.mark.parametrize("case", WITHOUT_THREAD)
def test_a_waiting_call_holds_no_thread(provider, case):
    check_threads(provider, WITHOUT_THREAD[case], 0, stream=False)


@pytest.mark.parametrize("case", ["async model in an agent", "wrap_model that yields"])
def test_nor_does_a_streamed_call(provider, case):
    check_threads(provider, WITHOUT_THREAD[case], 0, stream=True)


def test_a_sync_hook_keeps_its_thread(provider):
    def build(slow, quick):
        return hooked(slow, wrap_model=lambda request, ctx, proceed: proceed(request))

    check_threads(provider, build, CALLS, stream=False)
