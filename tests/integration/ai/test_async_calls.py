"""Hosted models wait on the event loop, unless users' sync code must run during the request."""

import asyncio
import gc
import json
import threading
import warnings
from types import SimpleNamespace

import pytest
from support.cluster import wait_until
from support.provider import Reply, Status
from support.provider_wire import chat_completion

from orchestrator import Chain, Client
from orchestrator.ai import Agent, Message, ModelRetry, OpenAIChat
from orchestrator.ai.providers import async_clients
from orchestrator.ai.providers.endpoint import Endpoint
from orchestrator.streams.iterators import running_loop


@pytest.fixture
def model(provider):
    return OpenAIChat("m", base_url=provider.url)


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_as_a_node_and_in_an_agent_makes_no_blocking_request(provider, model, monkeypatch, stream):
    monkeypatch.delattr(Endpoint, "post")
    for graph in (Chain(str, Message).append(model).compile("ask"), Agent("agent", model)):
        provider.script("Hello.")
        with Client.local(graph) as client:
            assert client.submit(graph, "Hi", stream=stream).result().text == "Hello."


def test_more_calls_than_one_client_takes_wait_together(provider, model, monkeypatch):
    monkeypatch.setattr(async_clients, "REQUESTS_PER_CLIENT", 2)
    together = threading.Barrier(5, timeout=30)

    def answer(_body):
        together.wait()
        return "Hello."

    async def ask():
        return await asyncio.gather(*(model.ainvoke("Hi") for _ in range(5)))

    provider.script(answer)
    for _ in range(2):  # The second loop gets clients of its own.
        assert [reply.text for reply in asyncio.run(ask())] == ["Hello."] * 5
        [[clients]] = [each._requests.values() for each in model._endpoint._async_clients.values()]
        assert [client.is_closed() for client in clients] == [True] * 3


def test_a_model_that_is_garbage_collected_closes_its_idle_connection():
    body = json.dumps(chat_completion(Reply("Hello."), {"model": "m"}, 1)).encode()

    async def main():
        hung_up = asyncio.Event()

        async def keep_alive(reader, writer):
            """The `provider` fixture hangs up after each reply, so it leaves no idle connection."""
            await reader.readuntil(b"\r\n\r\n")
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
            await reader.read()
            writer.close()
            hung_up.set()

        async with await asyncio.start_server(keep_alive, "127.0.0.1", 0) as server:
            cycle = [OpenAIChat("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")]
            cycle.append(cycle)
            assert (await cycle[0].ainvoke("Hi")).text == "Hello."
            del cycle
            async with asyncio.timeout(30):
                while not hung_up.is_set():
                    await asyncio.to_thread(gc.collect)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        asyncio.run(main())
    assert [str(each.message) for each in caught] == []


def test_a_cancelled_run_hangs_up_on_a_silent_provider(provider, model):
    cancelled = threading.Event()
    provider.script(Reply("one two", on_event=lambda event: "two" in str(event) and cancelled.wait(30)))
    agent = Agent("agent", model)
    with Client.local(agent, slots=1) as client:
        run = client.submit(agent, "Hi", stream=True)
        wait_until(lambda: provider.requests)
        run.cancel()
        provider.script("Hello.")
        assert client.submit(agent, "Hi").result(timeout=20).text == "Hello."  # The one slot is free.
    cancelled.set()


def test_users_sync_code_around_a_call_stays_off_the_event_loop(provider, model):
    on_loop = {}

    class Custom(OpenAIChat):
        def generate(self, *arguments):
            on_loop["generate"] = bool(running_loop())
            return super().generate(*arguments)

    def wrap_model(request, ctx, proceed):
        on_loop["wrap_model"] = bool(running_loop())
        return proceed(request)

    def decide(attempt):
        on_loop["decide"] = bool(running_loop())
        return attempt.error is not None

    provider.script("One.", "Two.", Status(400), "Three.")
    agents = [
        Agent("a", Custom("m", base_url=provider.url)),
        Agent("b", model, middleware=[SimpleNamespace(wrap_model=wrap_model)]),
        Agent("c", model, retry=ModelRetry(1, decide, delay=0)),
    ]
    assert [agent.invoke("Hi").text for agent in agents] == ["One.", "Two.", "Three."]
    assert on_loop == {"generate": False, "wrap_model": False, "decide": False}
