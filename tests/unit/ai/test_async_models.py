"""Models whose `generate` is async, and async `wrap_model` hooks around them."""

import asyncio
import functools
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from orchestrator import Budget, Chain, Client, Interrupted, NodeFailed
from orchestrator.ai import (
    Agent,
    ChatModel,
    Message,
    RateLimited,
    Summarization,
    Usage,
    concat_messages,
    tool,
)
from orchestrator.ai.testing import ScriptedModel

USAGE = Usage(input_tokens=2, output_tokens=3, total_tokens=5)


class Counter(ChatModel):
    """Says its words, after raising each of `errors` in a request of its own."""

    def __init__(self, *errors, words=("one ", "two")):
        super().__init__()
        self.errors, self.words, self.loops, self.closed = list(errors), words, [], 0

    async def generate(self, messages, options, stream):
        self.loops.append(asyncio.get_running_loop())
        try:
            if self.errors:
                raise self.errors.pop(0)
            for word in self.words:
                await asyncio.sleep(0)
                yield Message(role="assistant", blocks=[word], usage=USAGE)
        finally:
            await asyncio.sleep(0)
            self.closed += 1


def wrapped(model, *hooks):
    return Agent("a", model, middleware=[SimpleNamespace(wrap_model=hook) for hook in hooks])


def test_an_async_model_answers_every_way_of_calling():
    async def on_loop():
        chunks = [chunk async for chunk in model.astream("Hi")]
        return [await model.ainvoke("Hi"), concat_messages(chunks), model.invoke("Hi")]

    model = Counter(RateLimited("Wait.", retry_after=0))
    replies = [model.invoke("Hi"), concat_messages(model.stream("Hi")), *asyncio.run(on_loop())]
    assert [reply.text for reply in replies] == ["one two"] * 5
    assert len(set(model.loops[:3])) == 1  # Sync calls can share a connection.


def test_sync_and_async_nodes_call_it_on_the_same_loop():
    model = Counter()
    wrapped(model).invoke("Hi")
    wrapped(model, lambda request, ctx, proceed: proceed(request)).invoke("Hi")
    assert len(model.loops) == 2 and model.loops[0] is model.loops[1]


def test_a_reader_that_stops_closes_the_request():
    chunks = (model := Counter()).stream("Hi")
    next(chunks)
    chunks.close()
    assert model.closed == 1


def test_an_async_generate_that_returns_is_told_to_yield():
    class Returning(ChatModel):
        async def generate(self, messages, options, stream):
            return Message.assistant("Hi")

    with pytest.raises(NodeFailed, match=r"Returning\.generate must yield"):
        Agent("a", Returning()).invoke("Hi")


def test_a_request_that_an_async_model_passes_on_counts_once():
    class Passing(ChatModel):
        async def generate(self, messages, options, stream):
            yield await Counter().ainvoke(messages)

    agent = Agent("a", Passing(), budget=Budget(model_calls=1))
    with Client.local(agent) as client:
        (run := client.submit(agent, "Hi")).result()
        assert (run.usage().calls, run.usage().total_tokens) == (1, 5)


async def first_chunk(request, ctx, proceed):
    return await anext(proceed(request))


async def read_without_awaiting(request, ctx, proceed):
    return concat_messages(proceed(request))


async def mapped(request, ctx, proceed):
    return proceed(request).map(lambda chunk: Message.assistant(chunk.text.upper()))


async def as_generator(request, ctx, proceed):
    return (Message.assistant(chunk.text.title()) for chunk in proceed(request))


async def with_sync_model(request, ctx, proceed):
    request.model = ScriptedModel(["other"])
    return proceed(request)


async def twice(request, ctx, proceed):
    return [chunk for _ in range(2) async for chunk in proceed(request)]


@pytest.mark.parametrize(
    ("hooks", "text", "requests"),
    [
        ([first_chunk], "one ", 1),
        ([read_without_awaiting], "one two", 1),
        ([mapped], "ONE TWO", 1),
        ([as_generator], "One Two", 1),
        ([with_sync_model], "other", 1),
        ([twice, mapped], "ONE TWOONE TWO", 2),
    ],
)
def test_an_async_hook_may_read_the_reply_in_any_way_and_no_request_stays_open(hooks, text, requests):
    agent = wrapped(model := Counter(), *hooks)
    with Client.local(agent) as client:
        run = client.submit(agent, "Hi", stream=True)
        assert (run.result().text, model.closed, run.usage().calls) == (text, len(model.loops), requests)


def test_an_async_hook_can_ask_a_person():
    async def ask(request, ctx, proceed):
        return proceed(request) if ctx.interrupt("Go on?") else "No."

    agent = wrapped(Counter(), mapped, ask)
    with Client.local(agent) as client:
        with pytest.raises(Interrupted):
            (run := client.submit(agent, "Hi")).result()
        run.resume(True)
        assert run.result().text == "ONE TWO"


def test_structured_is_the_same_function_for_any_model():
    class Place(BaseModel):
        city: str

    seen = []
    handler = SimpleNamespace(on_start=lambda info, _: seen.append((info.name, info.type)))
    for model in (Counter(words=['{"city": "Oslo"}']), ScriptedModel(lambda *_: '{"city": "Oslo"}')):
        locate = model.structured(Place)
        graph = Chain(str, Place).append(locate).compile("locate", handlers=[handler])
        assert locate("Where?") == graph.invoke("Where?") == Place(city="Oslo")
        seen.append(tool(locate, description="Locate.").spec)
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_a_decorated_hook_of_summarization_is_not_skipped():
    class Noting(Summarization):
        @functools.wraps(Summarization.before_model)
        def before_model(self, turn, ctx):
            seen.append(turn.iteration)
            super().before_model(turn, ctx)

    seen = []
    Agent("a", Counter(), middleware=[Noting(Counter())]).invoke("Hi")
    assert seen == [1]
