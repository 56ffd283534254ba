"""Threads: runs that share a state, one turn at a time."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated

import pytest
from pydantic import AliasPath, BaseModel, Field, model_validator
from support import probe
from support.asking import answered, paused
from support.sketch import both_modes, sketch

from orchestrator import (
    START,
    AsyncClient,
    Client,
    Context,
    InvalidInput,
    NodeFailed,
    Replace,
    RunCancelled,
    RunConflict,
    Schedule,
    StateGraph,
    Status,
    ThreadBusy,
    UnknownRun,
)


class Chat(BaseModel):
    messages: list[str] = []
    attachments: Annotated[list[str], Replace] = []
    tone: str = "plain"
    heard: int = 0


def hear(chat: Chat) -> None:
    chat.heard += 1


def reply(chat: Chat, ctx: Context) -> None:
    said = chat.messages[-1]
    count = probe.record(said, ctx.thread)
    if said == "slow":
        probe.wait("go")
    elif said == "fail" and count == 1:
        raise ValueError
    chat.messages.append(ctx.interrupt(default="unanswered") if said == "ask" else said.upper())


builder = StateGraph(Chat).add_node("hear", hear).add_node("reply", reply)
builder.add_edge(START, "hear").add_edge("hear", "reply")
chat, twin, listed = (builder.compile(f"threads.{name}") for name in ("chat", "twin", "listed"))
careful = builder.compile("threads.careful", interrupt_before=["reply"])


@pytest.fixture
def say(backend, namespace):
    return lambda text, **options: backend.submit(chat, Chat(messages=[text]), thread=namespace, **options)


@pytest.fixture
def thread(backend, namespace):
    return backend.client.thread(chat, namespace)


def messages(run):
    return run.result(timeout=30).messages


def test_a_turn_sets_fields_extends_lists_and_carries_the_rest(backend, thread):
    assert thread.state() is None
    backend.invoke(chat, Chat(messages=["a"], attachments=["1"], tone="curt"), thread=thread.id)
    second = backend.invoke(chat, Chat(messages=["b"], attachments=["2"]), thread=thread.id)
    assert second == Chat(messages=["a", "A", "b", "B"], attachments=["2"], tone="curt", heard=2)
    backend.invoke("threads.chat", {"messages": ["c"], "tone": "plain"}, thread=thread.id)
    assert thread.state() == Chat(messages=list("aAbBcC"), attachments=["2"], heard=3)
    assert probe.values("c") == [thread.id]


def test_a_thread_belongs_to_one_graph(backend, say, thread):
    messages(say("a"))
    assert backend.invoke(twin, Chat(messages=["b"]), thread=thread.id).messages == ["b", "B"]
    assert thread.state().messages == ["a", "A"]


def test_any_string_is_an_id_and_threads_are_listed_and_deleted(backend):
    client, ids = backend.client, ["", "../up", "a b:é\n*", "x" * 2000]
    runs = [backend.submit(listed, Chat(messages=[str(n)]), thread=id) for n, id in enumerate(ids)]
    assert [messages(run) for run in runs] == [[str(n)] * 2 for n in range(4)]
    assert client.threads(listed) == ids == [client.run(run.id).thread for run in runs]
    for run, id in zip(runs, ids, strict=True):
        assert [summary.id for summary in client.thread(listed, id).runs()] == [run.id]
        client.thread(listed, id).delete()
        assert client.thread(listed, id).state() is None
        with pytest.raises(UnknownRun):
            run.status()
    assert client.threads(listed) == []
    assert backend.invoke(listed, Chat(messages=["a"]), thread="") == Chat(messages=["a", "A"], heard=1)
    client.thread(listed, "").delete()


def test_turns_queue_in_order_behind_a_running_one(say, thread):
    runs = [say(text) for text in ("slow", "b", "c")]
    probe.wait("slow")
    assert [run.status() for run in runs] == [Status.RUNNING, Status.PENDING, Status.PENDING]
    probe.open_gate("go")
    assert messages(runs[2]) == ["slow", "SLOW", "b", "B", "c", "C"]
    assert [summary.id for summary in thread.runs()] == [run.id for run in reversed(runs)]


def test_no_input_is_lost_when_turns_race(say, thread):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: messages(say(text)), "abcdefgh"))
    said = thread.state().messages
    assert sorted(said[::2]) == list("abcdefgh") and said[1::2] == [text.upper() for text in said[::2]]


def test_reject_names_the_turn_that_holds_the_thread(say, thread):
    run = say("slow")
    for refused in (lambda: say("b", if_busy="reject"), thread.delete):
        with pytest.raises(ThreadBusy) as caught:
            refused()
        assert caught.value.run.id == run.id
    probe.open_gate("go")
    messages(run)
    assert messages(say("c", if_busy="reject")) == ["slow", "SLOW", "c", "C"]


def test_a_paused_turn_refuses_the_next_unless_that_asks_to_queue(say, thread):
    run = say("ask")
    paused(run)
    with pytest.raises(ThreadBusy):
        thread.update({"tone": "curt"})
    with pytest.raises(ThreadBusy) as caught:
        say("b")
    queued = say("c", if_busy="enqueue")
    caught.value.run.resume("yes")
    assert messages(queued) == ["ask", "yes", "c", "C"]


@pytest.mark.parametrize("delay", [None, 0.05])
def test_dismiss_gives_open_and_later_questions_their_defaults(say, delay):
    paused(first := say("ask"))
    say("ask", if_busy="enqueue")
    paused(last := say("ask", if_busy="dismiss", delay=delay))
    assert messages(last.resume("yes")) == ["ask", "unanswered", "ask", "unanswered", "ask", "yes"]
    assert [event.data["expired"] for event in first.events(kinds="interrupt_answered")] == [True]


def test_a_schedules_run_can_dismiss(backend, say, namespace):
    paused(say("ask"))
    options = {"every": 3600, "input": {"messages": ["b"]}, "thread": namespace}
    schedule = backend.client.put_schedule(Schedule("dismissing", chat, if_busy="dismiss", **options))
    assert messages(backend.client.run(schedule.trigger().id, graph=chat)) == ["ask", "unanswered", "b", "B"]
    schedule.delete()
    with pytest.raises(InvalidInput, match="if_busy"):
        Schedule("rejecting", chat, if_busy="reject", **options)


def test_dismiss_passes_no_breakpoint(backend, namespace):
    paused(first := backend.submit(careful, Chat(messages=["ask"]), thread=namespace))
    second = backend.submit(careful, Chat(messages=["b"]), thread=namespace, if_busy="dismiss")
    first.signal("so that the coordinator has seen the dismissal")
    assert (first.status(), second.status()) == (Status.PAUSED, Status.PENDING)
    assert messages(first.resume()) == ["ask", "unanswered"]
    second.cancel()


@pytest.mark.parametrize("first", ["slow", "ask"])
def test_cancel_supersedes_earlier_turns_and_keeps_their_input(say, first):
    earlier = [say(first), say("b", if_busy="enqueue")]
    probe.wait(first)
    assert messages(say("c", if_busy="cancel")) == [first, "b", "c", "C"]
    for run in earlier:
        with pytest.raises(RunCancelled, match="superseded"):
            run.result()
        with pytest.raises(RunConflict, match="superseded"):
            run.retry()


def test_a_burst_of_turns_that_cancel_each_other_loses_no_input(say):
    runs = [say(text, if_busy="cancel") for text in "abcdefgh"]
    assert [text for text in messages(runs[-1]) if text.islower()] == list("abcdefgh")


def test_the_input_of_a_turn_that_was_cancelled_in_the_queue_counts(say):
    _, dropped, last = say("slow"), say("b"), say("c")
    dropped.cancel()
    probe.open_gate("go")
    assert messages(last) == ["slow", "SLOW", "b", "c", "C"]
    assert probe.values("b") == [] and list(dropped.events())[-1].kind == "run_cancelled"


def test_a_turn_starts_from_what_a_failed_one_committed_and_then_it_cannot_be_retried(say):
    failed = say("fail")
    with pytest.raises(NodeFailed):
        failed.result(timeout=30)
    assert say("b").result(timeout=30) == Chat(messages=["fail", "b", "B"], heard=2)
    with pytest.raises(RunConflict, match="superseded"):
        failed.retry()


def test_the_last_turn_can_be_retried(say):
    failed = say("fail")
    with pytest.raises(NodeFailed):
        failed.result(timeout=30)
    failed.retry()
    assert messages(say("b")) == ["fail", "FAIL", "b", "B"]


def test_invalid_input_fails_its_turn_and_leaves_the_state(backend, say, thread):
    before = say("a").result(timeout=30)
    with pytest.raises(InvalidInput, match="heard"):
        backend.invoke("threads.chat", {"messages": ["b"], "heard": "much"}, thread=thread.id)
    with pytest.raises(InvalidInput, match="heard"):
        thread.update({"heard": "much"})
    assert thread.state() == before and messages(say("c")) == list("aAcC")


def test_a_misspelt_field_is_refused_and_not_dropped(backend, say, thread):
    for _ in ("the first turn", "a later one"):
        with pytest.raises(InvalidInput, match="no field 'message'"):
            backend.invoke("threads.chat", {"message": ["lost"]}, thread=thread.id)
        messages(say("a"))
    for replace in (False, True):
        with pytest.raises(InvalidInput, match="no field 'tones'"):
            thread.update({"tones": "curt"}, replace=replace)
    assert thread.state().messages == list("aAaA")


class Lenient(Chat, extra="ignore"):
    pass


class Parsing(Chat):
    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"tone": data.get("style", "plain")}


class Aliased(Chat):
    tone: str = Field("plain", alias="style")


class Nested(Chat):
    tone: str = Field("plain", validation_alias=AliasPath("style"))


@pytest.mark.parametrize(
    ("state", "tone"), [(Lenient, "plain"), (Parsing, "curt"), (Aliased, "curt"), (Nested, "curt")]
)
def test_a_model_may_have_its_own_use_for_other_keys(state, tone):
    graph = StateGraph(state).add_node("idle", lambda chat: None).add_edge(START, "idle").compile("own")
    with Client.local(graph) as client:
        assert client.submit(graph, {"style": "curt"}, thread="t").result(timeout=30).tone == tone


def test_a_list_needs_a_sensible_limit():
    with Client.local(chat) as client:
        for listing in (client.runs, client.interrupts, partial(client.threads, chat)):
            with pytest.raises(InvalidInput, match="limit"):
                listing(limit=-1)


def test_repeating_a_submit_adds_no_turn(say, namespace):
    assert messages(say("a", run_id=namespace)) == messages(say("a", run_id=namespace))
    assert messages(say("b")) == list("aAbB")


def test_an_update_is_a_turn_that_runs_no_node(say, thread):
    assert thread.update({"messages": ["system"]}) == Chat(messages=["system"])
    messages(say("a"))
    assert thread.update(Chat(tone="curt")) == Chat(messages=["system", "a", "A"], tone="curt", heard=1)
    assert (
        thread.update(Chat(messages=["summary"]), replace=True)
        == thread.state()
        == Chat(messages=["summary"])
    )
    assert messages(say("b")) == ["summary", "b", "B"]


def test_a_state_given_at_a_resume_becomes_the_thread_s(say, thread):
    answered(say("ask"), "yes", state=Chat(messages=["edited", "ask"]))
    assert thread.state().messages == ["edited", "ask", "yes"]


def test_deleting_a_turn_keeps_the_state_and_a_fork_leaves_the_thread(say, thread):
    first = say("a")
    messages(first)
    first.delete()
    second = say("ask")
    answered(second, "yes")
    fork = second.fork(1)
    assert answered(fork.fork(1), "no").messages == ["a", "A", "ask", "no"]
    assert fork.thread is None and thread.state().messages == ["a", "A", "ask", "yes"]
    thread.delete()
    assert answered(fork, "maybe").messages == ["a", "A", "ask", "maybe"]


def remember(text: str, ctx: Context) -> str:
    ctx.state.messages.append(text)
    return "".join(ctx.state.messages)


memory = both_modes(sketch("S>a>E", state=Chat, a=remember), "threads.memory")
forgetful = sketch("S>a>E").compile("threads.forgetful")


def test_a_graph_with_state_carries_it_beside_its_input(backend, trigger, namespace):
    assert [backend.invoke(memory[trigger], text, thread=namespace) for text in "ab"] == ["a", "ab"]
    backend.client.thread(memory[trigger], namespace).update({"messages": ["!"]})
    assert backend.invoke(memory[trigger], "c", thread=namespace, stream=True) == "ab!c"


def test_a_graph_without_state_only_takes_turns(backend, namespace):
    assert [backend.invoke(forgetful, text, thread=namespace) for text in "xy"] == ["xa", "ya"]
    with pytest.raises(InvalidInput, match="no state"):
        backend.client.thread(forgetful, namespace).update({})


def test_the_async_client_has_threads_too(backend, namespace):
    async def talk():
        cluster = backend.cluster
        client = AsyncClient(cluster.url, namespace=cluster.namespace) if cluster else AsyncClient.local(chat)
        async with client:
            thread = client.thread(chat, namespace)
            await thread.update({"messages": ["system"]})
            run = await client.submit(chat, Chat(messages=["a"]), thread=namespace)
            await run.result(timeout=30)
            assert (await thread.state()).messages == ["system", "a", "A"]
            assert len(await thread.runs()) == 2 and namespace in await client.threads(chat)
            await thread.delete()
            assert await thread.state() is None

    asyncio.run(talk())
