"""What was made before `os.fork` works in the child, and the child leaves its parent's work alone."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
import warnings

import pytest

from orchestrator import AsyncClient, Chain, Client, Context, FileStore, Interrupted, MemoryStore, UnknownRun
from orchestrator.protocol.records import Status

FORK = multiprocessing.get_context("fork")


def in_child(call):
    """What `call` returns in a forked child."""
    receiver, sender = FORK.Pipe(False)
    child = FORK.Process(target=lambda: sender.send(call()))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), receiver, sender:
        child.start()
        try:
            sender.close()
            assert receiver.poll(30), "The child hangs"
            return receiver.recv()
        finally:
            child.kill()
            child.join()


async def where(_: str, ctx: Context) -> int:
    ctx.options, ctx.idempotency_key  # noqa: B018  Python 3.11 takes a lock for each of these.
    return os.getpid()


located = Chain(str, int).append(where, timeout=20).compile(name="located")


@pytest.fixture(params=["memory", "file"])
def store(request, tmp_path):
    return MemoryStore() if request.param == "memory" else FileStore(tmp_path)


def test_a_child_that_is_forked_while_other_threads_work_can_run_graphs(store):
    over = threading.Event()

    def work(call):
        while not over.is_set():
            call("")

    with Client.local(located, store=store) as client:
        calls = [located.invoke, client.runnable(located).invoke]
        threads = [threading.Thread(target=work, args=[call]) for call in calls * 2]
        for thread in threads:
            thread.start()
        try:
            for _ in range(8):
                # On a folder, the parent may well take the child's task.
                own, shared = in_child(lambda: [call("") == os.getpid() for call in calls])
                assert own and (shared or isinstance(store, FileStore))
        finally:
            over.set()
            for thread in threads:
                thread.join()


def test_a_child_neither_repeats_nor_ends_a_run_that_its_parent_is_running(store, tmp_path):
    started, go, calls = threading.Event(), threading.Event(), tmp_path / "calls"

    def charge(text: str) -> str:
        with calls.open("a") as file:
            file.write(text)
        started.set()
        return text if text == "child" else go.wait(30) and text

    graph = Chain(str, str).append(charge).compile(name="charge")
    with Client.local(graph, store=store, slots=1 if type(store) is MemoryStore else 2) as client:
        runs = [client.submit(graph, "parent") for _ in range(2)]
        started.wait()

        def child():
            with client:
                result = client.submit(graph, "child").result(20)
                if type(store) is MemoryStore:
                    with pytest.raises(UnknownRun):
                        runs[1].result(20)
            return result

        if isinstance(store, FileStore):
            while calls.read_text() != "parent" * 2:
                go.wait(0.01)
        assert in_child(child) == "child"
        go.set()
        assert [run.result(30) for run in runs] == ["parent"] * 2
    assert calls.read_text().count("parent") == 2


def test_a_child_can_resume_a_run_that_was_paused_before_the_fork():
    graph = Chain(str, str).append(lambda _, ctx: ctx.interrupt("Name?")).compile()
    with pytest.raises(Interrupted) as paused:
        graph.invoke("")
    run = paused.value.run
    assert in_child(lambda: (run.resume("child"), run.result(20))[1]) == "child"
    assert run.status() is Status.PAUSED


def test_an_async_client_that_the_parent_has_used_works_in_the_child(redis_url, namespace):
    client = AsyncClient(redis_url, namespace=namespace)

    async def use():
        return await asyncio.gather(*(client.runs() for _ in range(8)))

    assert asyncio.run(use()) == in_child(lambda: asyncio.run(use())) == [[]] * 8
    asyncio.run(client.close())


def test_an_async_local_client_does_not_use_its_parents_event_loop():
    async def main():
        async with AsyncClient.local(located) as client:

            async def use():
                return await client.runnable(located).ainvoke("") == os.getpid()

            return await asyncio.to_thread(in_child, lambda: asyncio.run(use()))

    assert asyncio.run(main())


RESOURCES = """
import os
from orchestrator import Chain, resource

def say(text):
    print(text, "in", "parent" if os.getpid() == parent else "child", flush=True)

@resource
def connection():
    owner = "parent's" if os.getpid() == parent else "child's"
    try:
        yield owner
    finally:
        say(f"closed {owner}")

parent = os.getpid()
graph = Chain(str, str).append(lambda _, ctx: ctx.resource(connection)).compile()
say(graph.invoke(""))
if os.fork():
    os.wait()
say(graph.invoke(""))
"""


def test_a_child_opens_its_own_resources_and_never_closes_its_parents():
    done = subprocess.run([sys.executable, "-c", RESOURCES], capture_output=True, text=True, timeout=100)
    assert done.stdout.splitlines() == [
        "parent's in parent",
        "child's in child",
        "closed child's in child",
        "parent's in parent",
        "closed parent's in parent",
    ]
